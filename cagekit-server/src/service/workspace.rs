//! A tenant's persistent workspace.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use axum::http::StatusCode;

use crate::service::failure::Failure;

/// The right to use it. One sandbox has it at a time, among all servers: another could swap a
/// folder for a link while the host looks through it for the next.
pub(crate) struct Workspace {
    pub(crate) folder: PathBuf,
    lock: File,
}

impl Workspace {
    pub(crate) fn claim(home: &Path) -> Result<Self, Failure> {
        let folder = home.join("workspace");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let lock = made.and_then(|()| File::create(home.join("workspace.lock")));
        let lock = lock.map_err(Failure::internal)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { folder, lock }),
            Err(TryLockError::Error(error)) => Err(Failure::internal(error)),
            Err(TryLockError::WouldBlock) => Err(Failure::new(
                StatusCode::CONFLICT,
                "WorkspaceInUse",
                "another sandbox has the persistent workspace; use that one, fork it or delete it",
            )),
        }
    }
}

impl Drop for Workspace {
    /// Closing the file would not release it while a child that is starting has a copy.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}
