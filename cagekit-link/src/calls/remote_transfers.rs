//! Uploads and downloads between this machine and a sandbox on a server.
//!
//! They run the same code as a local sandbox's, so the same guards protect this machine's files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Result, Sandbox};

use super::transfer::Transfer;
use super::{download, upload};
use crate::paths::SandboxPaths;

/// Moves files through a sandbox that has `stat`, `read_file`, `pack` and `unpack`.
pub struct RemoteTransfers {
    policy: Arc<ResolvedPolicy>,
    paths: SandboxPaths,
    max_download_bytes: u64,
}

impl RemoteTransfers {
    /// `workdir` is the workspace's real path in the sandbox.
    pub fn new(policy: Arc<ResolvedPolicy>, workdir: &str, max_download_bytes: u64) -> Self {
        let paths = SandboxPaths::of_remote(&policy, workdir);
        Self { policy, paths, max_download_bytes }
    }

    /// Does the work of [`Sandbox::upload`].
    pub async fn upload(&self, sandbox: &dyn Sandbox, source: &Path, path: &str) -> Result<()> {
        upload::upload(self.with(sandbox), source, path).await
    }

    /// Does the work of [`Sandbox::download_guarded`].
    pub async fn download(
        &self,
        sandbox: &dyn Sandbox,
        path: &str,
        destination: &Path,
    ) -> Result<Vec<PathBuf>> {
        download::download(self.with(sandbox), path, destination).await
    }

    fn with<'a>(&'a self, sandbox: &'a dyn Sandbox) -> Transfer<'a> {
        let Self { policy, paths, max_download_bytes } = self;
        Transfer { sandbox, policy, paths, max_download_bytes: *max_download_bytes }
    }
}

impl fmt::Debug for RemoteTransfers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteTransfers").finish_non_exhaustive()
    }
}
