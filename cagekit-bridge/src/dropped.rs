//! Closes the remote sandboxes that the garbage collector drops, in a way that an exit can wait for.
//!
//! The library would close them in the background too. But a program often exits just after it drops
//! a sandbox, before the server has been told, and that sandbox would run on until it was idle.

use cagekit::SandboxHandle;
use cagekit_core::sync::PerProcess;
use tokio::runtime::Runtime;
use tokio::sync::RwLock;

use crate::server_store::store_on_server;

/// Each close holds this lock for reading, so taking it for writing waits for them all.
static CLOSES_UNDER_WAY: PerProcess<RwLock<()>> = PerProcess::new();

/// Begins to close a sandbox that is on a server, unless a drop is to leave it running.
pub(crate) fn close_if_remote(runtime: &Runtime, sandbox: &SandboxHandle) {
    if !sandbox.closes_on_drop() || store_on_server(sandbox).is_none() {
        return;
    }
    let sandbox = sandbox.clone();
    // This fails only once an exit is waiting, and the close then goes ahead without the lock.
    let under_way = CLOSES_UNDER_WAY.get().try_read().ok();
    runtime.spawn(async move {
        // There is nobody to report a failure to. The server's idle timeout closes the sandbox.
        let _ = sandbox.close().await;
        drop(under_way);
    });
}

/// Waits for the closes that [`close_if_remote`] has begun.
pub(crate) async fn wait_until_closed() {
    drop(CLOSES_UNDER_WAY.get().write().await);
}
