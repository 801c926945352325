//! Paths inside a sandbox. The SDKs expect every path in a response to be absolute.

use cagekit::SandboxHandle;

use super::users::ActingUser;
use crate::service::failure::Result;

/// Makes a path absolute. Expands `~`, starts a relative path at the workspace, and drops empty and
/// `.` components.
pub(super) fn absolute(sandbox: &SandboxHandle, user: &ActingUser, path: &str) -> String {
    let path = cagekit_core::expand_home(path, user.home());
    let path = if path.starts_with('/') { path } else { format!("{}/{path}", sandbox.workdir()) };
    let components: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    format!("/{}", components.join("/"))
}

/// Like [`absolute`], but first refuses an empty or invalid path.
///
/// Every call that changes something must use this one, because an empty path would mean the whole
/// workspace.
pub(super) fn checked_absolute(
    sandbox: &SandboxHandle,
    user: &ActingUser,
    path: &str,
) -> Result<String> {
    cagekit_core::check_path(path)?;
    Ok(absolute(sandbox, user, path))
}

/// Returns the absolute path of a file that a listing of `folder` has.
pub(super) fn join(folder: &str, relative: &str) -> String {
    format!("{}/{relative}", folder.trim_end_matches('/'))
}

/// Returns the folder that contains an absolute path.
pub(super) fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) | None => "/",
        Some((folder, _)) => folder,
    }
}

/// Returns a path's last component.
pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
