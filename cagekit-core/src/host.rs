//! Facts about the machine that several crates need.

use std::io;
use std::path::PathBuf;

/// Whether the process or the machine has run out of descriptors or memory. That passes, so it must
/// never be taken to mean that a file is absent or a protection unavailable.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Sets a [shortage](is_shortage) apart, as the outer error.
pub fn unless_short<T>(result: io::Result<T>) -> io::Result<io::Result<T>> {
    match result {
        Err(error) if is_shortage(&error) => Err(error),
        other => Ok(other),
    }
}

/// Where cagekit keeps what it cannot make again.
pub fn data_folder() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let usual = std::env::home_dir().map(|home| home.join(".local/share"));
    Some([named, usual].into_iter().flatten().find(|folder| folder.is_absolute())?.join("cagekit"))
}
