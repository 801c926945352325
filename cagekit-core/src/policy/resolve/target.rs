//! Checks a mount's target, which is its path in the sandbox.

use std::path::{Component, Path, PathBuf};

use super::checks::check_text;
use super::workdir::follow_link;
use crate::text::{quoted, shown};
use crate::{Error, Result};

pub(super) const WORKSPACE: &str = "/workspace";
pub(super) const KERNEL_FOLDERS: &[&str] = &["/proc", "/sys", "/dev"];

/// Returns the absolute, normalised target. If none was written, the target is `source`, which must
/// be absolute, with its symlinks not resolved.
pub(super) fn resolve(written: Option<&str>, source: &Path, workdir: &str) -> Result<String> {
    let path = match written {
        Some(written) => normalised(&absolute(written, workdir)?),
        None => normalised(source),
    };
    let invalid = |why: &str, cure: &str| {
        Error::config(format!("the mount target {} {why}", shown(&path)), cure)
    };
    let real = follow_link(workdir, &path);
    if path == Path::new(WORKSPACE) && real == Path::new(workdir) {
        return Err(invalid("is the workspace", "use the `workspace` key instead"));
    }
    match real.to_str() {
        None => Err(invalid("is not UTF-8", "give the mount a `target`")),
        Some("/") => Err(invalid("would hide the sandbox's system", "choose another `target`")),
        Some(_) if KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) => {
            Err(invalid("is in /proc, /sys or /dev", "choose another `target`"))
        }
        Some(target) => Ok(target.to_owned()),
    }
}

/// Checks a written target, and makes it absolute by starting at the workspace.
fn absolute(written: &str, workdir: &str) -> Result<PathBuf> {
    check_text("a mount's `target`", written)?;
    let path = Path::new(written);
    let why = if path.components().any(|part| part == Component::ParentDir) {
        "has `..` in it"
    } else if ["~", "$HOME", "${HOME}"].iter().any(|home| path.starts_with(home)) {
        "starts with the home folder, which expands only in host paths"
    } else {
        return Ok(Path::new(workdir).join(path));
    };
    let cause = format!("the mount target {} {why}", quoted(written));
    Err(Error::config(cause, "write the path in the sandbox in full"))
}

/// Drops `.` and repeated slashes, and applies each `..`, without looking at the file system.
pub(in crate::policy) fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}
