//! What an upload and a download need to know of a sandbox, whether it is local or on a server.

use std::sync::Arc;

use cagekit_core::Sandbox;
use cagekit_core::policy::ResolvedPolicy;

use crate::paths::SandboxPaths;

/// The sandbox's side of a transfer.
#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a> {
    pub(crate) sandbox: &'a dyn Sandbox,
    /// Its `hide` and its guards apply to the host's side.
    pub(crate) policy: &'a Arc<ResolvedPolicy>,
    pub(crate) paths: &'a SandboxPaths,
    pub(crate) max_download_bytes: u64,
}
