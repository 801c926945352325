//! Where a mount appears in the sandbox.

use std::path::{Component, Path, PathBuf};

use super::check_text;
use crate::text::{quoted, shown};
use crate::{Error, Result};

pub(in crate::policy) const WORKSPACE: &str = "/workspace";
const KERNEL_FOLDERS: &[&str] = &["/proc", "/sys", "/dev"];

/// The absolute, normalised target. `source` is absolute, and otherwise as the user wrote it.
pub(super) fn resolve(written: Option<&str>, source: &Path) -> Result<String> {
    let path = match written {
        Some(written) => normalised(&absolute(written)?),
        None => normalised(source),
    };
    let refusal = |why: &str, cure: &str| {
        Error::config(format!("the mount target {} {why}", shown(&path)), cure)
    };
    match path.to_str() {
        None => Err(refusal("is not UTF-8", "give the mount a `target`")),
        Some("/") => Err(refusal("would hide the sandbox's system", "choose another `target`")),
        Some(WORKSPACE) => Err(refusal("is the workspace", "use the `workspace` key instead")),
        Some(_) if KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) => {
            Err(refusal("is in /proc, /sys or /dev", "choose another `target`"))
        }
        Some(target) => Ok(target.to_owned()),
    }
}

fn absolute(written: &str) -> Result<PathBuf> {
    check_text("a mount's `target`", written)?;
    let path = Path::new(written);
    let why = if path.components().any(|part| part == Component::ParentDir) {
        "has `..` in it"
    } else if ["~", "$HOME", "${HOME}"].iter().any(|home| path.starts_with(home)) {
        "starts with the home folder, which expands only in host paths"
    } else {
        return Ok(Path::new(WORKSPACE).join(path));
    };
    let cause = format!("the mount target {} {why}", quoted(written));
    Err(Error::config(cause, "write the path in the sandbox in full"))
}

/// Drops `.` and spare slashes, and applies the `..` that a source such as `../data` has.
fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}
