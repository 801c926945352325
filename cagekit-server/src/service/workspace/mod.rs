//! A tenant's persistent workspace: the lock on it here, and the cap on its size in `cap`.

mod cap;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) use self::cap::{CapApprover, IncomingBytes, WorkspaceCap};
use super::failure::{Failure, FailureKind, Result};

/// Exclusive use of a tenant's persistent workspace, also against other servers.
///
/// Only one sandbox may use the workspace at a time. The host scans the folder when a sandbox
/// starts, and a sandbox that was already running could swap a folder for a symlink during the
/// scan.
pub(super) struct WorkspaceLock {
    pub(super) folder: PathBuf,
    pub(super) cap: Arc<WorkspaceCap>,
    lock_file: File,
}

impl WorkspaceLock {
    /// Creates the workspace if need be, and locks it. Fails at once if it is already locked.
    pub(super) fn acquire(tenant_folder: &Path, max_bytes: u64) -> Result<Self> {
        let folder = tenant_folder.join("workspace");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Failure::internal)?;
        let cap = Arc::new(WorkspaceCap::new(&folder, max_bytes).map_err(Failure::internal)?);

        let lock_file =
            File::create(tenant_folder.join("workspace.lock")).map_err(Failure::internal)?;
        match lock_file.try_lock() {
            Ok(()) => Ok(Self { folder, cap, lock_file }),
            Err(TryLockError::Error(error)) => Err(Failure::internal(error)),
            Err(TryLockError::WouldBlock) => Err(Failure::new(
                FailureKind::Conflict,
                "WorkspaceInUse",
                "another sandbox has the persistent workspace; use that one, fork it or delete it",
            )),
        }
    }
}

impl Drop for WorkspaceLock {
    fn drop(&mut self) {
        // Closing the file is not enough. A child process that is being spawned has a copy of the
        // file descriptor, which would keep the lock held.
        let _ = self.lock_file.unlock();
    }
}
