//! Tells a sandbox on a server from a local one, by where its snapshots are.

use cagekit::{SandboxHandle, SnapshotStore};

/// Returns the store of a sandbox's server, or `None` for a local sandbox.
pub(crate) fn store_on_server(sandbox: &SandboxHandle) -> Option<SnapshotStore> {
    sandbox.snapshot_store().ok().filter(SnapshotStore::is_remote)
}
