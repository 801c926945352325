//! The host's files, as cagekit's own code meets them.
//!
//! Whatever a sandbox could have written is hostile when the host meets it later. One type,
//! [`WritableGrants`], says which paths those are, and all host-side code that may touch one goes
//! through it. It follows a path to a [`HostPath`], which remembers every link on the way. A
//! [`Folder`] then opens that path without following any link that has been planted since.

mod draft;
mod folder;
pub mod installation;
pub mod mountinfo;
mod path;
mod shortage;
pub mod system;
mod writable;

use std::io;
use std::path::{Path, PathBuf};

pub use draft::Draft;
pub use folder::{Entry, EntryKind, Folder};
pub use path::{HostPath, Link};
pub use shortage::{blame_shortage, is_shortage, unless_short};
pub use writable::WritableGrants;

use crate::Error;
use crate::text::shown;

/// The error that refuses a start because `path` could not be looked at. `what` names the path.
pub fn cannot_read(what: &str, path: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot read {what} {}: {}", shown(path), error.to_string().to_lowercase());
    if is_shortage(error) {
        blame_shortage(Error::exhausted(cause, "try again when the host has more memory free"))
    } else {
        Error::config(cause, "check the path and its permissions")
    }
}

/// The path in an environment variable, unless the variable is unset or empty.
pub fn path_in_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folder that an XDG variable names, or else its usual place in the home folder.
pub fn xdg_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let usual = std::env::home_dir().map(|home| home.join(in_home));
    [path_in_variable(variable), usual].into_iter().flatten().find(|folder| folder.is_absolute())
}

/// Where cagekit keeps what it cannot make again.
pub fn data_folder() -> Option<PathBuf> {
    Some(xdg_folder("XDG_DATA_HOME", ".local/share")?.join("cagekit"))
}

/// Where cagekit prefers to keep what it can make again.
pub fn cache_folder() -> Option<PathBuf> {
    Some(xdg_folder("XDG_CACHE_HOME", ".cache")?.join("cagekit"))
}
