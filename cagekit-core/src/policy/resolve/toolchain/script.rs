//! Reads which interpreter the first line of a script names.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::PATH_LABEL;
use crate::Result;
use crate::host::{HostPath, WritableGrants};

/// Linux reads no more of a script's first line than this.
const MAX_LINE_BYTES: u64 = 256;

/// Returns the interpreter of a script: a full path, or the bare name that it passes to `env`.
pub(super) fn interpreter(script: &HostPath, writable: &WritableGrants) -> Result<Option<PathBuf>> {
    let mut start = Vec::new();
    let read =
        writable.open(script).and_then(|file| file.take(MAX_LINE_BYTES).read_to_end(&mut start));
    writable.none_if_absent(PATH_LABEL, &script.real, read)?;

    let start = String::from_utf8_lossy(&start);
    let Some(line) = start.lines().next().and_then(|line| line.strip_prefix("#!")) else {
        return Ok(None);
    };
    let mut words = line.split_whitespace();
    let Some(first) = words.next().map(Path::new).filter(|path| path.is_absolute()) else {
        return Ok(None);
    };
    if first.ends_with("env") {
        let name = words.find(|word| !word.starts_with('-') && !word.contains('='));
        Ok(name.filter(|name| !name.contains('/')).map(PathBuf::from))
    } else {
        Ok(Some(first.to_owned()))
    }
}
