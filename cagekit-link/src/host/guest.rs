//! The guest: a static Linux executable for the architecture that this crate was built for.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

/// The executable. Start it as the first process of a PID namespace, with no arguments, and with
/// the stream as its standard input and output.
pub static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));

/// A short hash of [`BYTES`], to name what is made from them.
pub fn hash() -> &'static str {
    static HASH: LazyLock<String> = LazyLock::new(|| blake3::hash(BYTES).to_hex()[..32].to_owned());
    &HASH
}

/// The executable as a file in the caller's cache folder, written if it is not there yet.
pub fn file() -> io::Result<PathBuf> {
    let path = crate::cache::folder()?.join(format!("guest-{}", hash()));
    let has_its_mode = fs::metadata(&path).is_ok_and(|found| found.mode() & 0o7777 == 0o555);
    if has_its_mode && fs::read(&path).is_ok_and(|found| found == BYTES) {
        return Ok(path);
    }
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(BYTES)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
    draft.into_temp_path().persist(&path)?;
    Ok(path)
}
