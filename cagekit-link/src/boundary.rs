//! The trait through which the link kills and removes whatever a backend has started.

use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::text::{inert, shorten};

/// How long [`Boundary::ending`] may take.
const ENDING_TIMEOUT: Duration = Duration::from_secs(5);

/// The text of an [`Ending::Because`] is shortened to this length.
const MAX_REASON_LENGTH: usize = 600;

/// The isolation that a guest runs in, such as a container or a set of namespaces.
///
/// A backend passes its boundary to [`connect`](crate::connect()). The link calls
/// [`kill`](Self::kill) and then [`remove`](Self::remove) when the sandbox is closed, dropped or
/// lost. Dropping a boundary must have the same effect as those two methods.
///
/// # Example
///
/// A boundary that is one child process, whose death ends everything inside:
///
/// ```
/// use std::process::Child;
/// use std::sync::Mutex;
///
/// use async_trait::async_trait;
/// use cagekit_core::Result;
/// use cagekit_link::Boundary;
///
/// struct ChildBoundary {
///     child: Mutex<Option<Child>>,
/// }
///
/// #[async_trait]
/// impl Boundary for ChildBoundary {
///     fn kill(&self) {
///         if let Some(child) = self.child.lock().unwrap().as_mut() {
///             let _ = child.kill();
///         }
///     }
///
///     async fn remove(&self) -> Result<()> {
///         let child = self.child.lock().unwrap().take();
///         if let Some(mut child) = child {
///             let _ = tokio::task::spawn_blocking(move || child.wait()).await;
///         }
///         Ok(())
///     }
/// }
///
/// impl Drop for ChildBoundary {
///     fn drop(&mut self) {
///         if let Some(mut child) = self.child.lock().unwrap().take() {
///             let _ = child.kill();
///             let _ = child.wait();
///         }
///     }
/// }
/// ```
#[async_trait]
pub trait Boundary: Send + Sync + 'static {
    /// Starts killing everything inside, without relying on the guest. This method must not block.
    fn kill(&self);

    /// Waits until nothing runs inside, and removes what is left. It is called after
    /// [`kill`](Self::kill).
    async fn remove(&self) -> Result<()>;

    /// Says why the stream has ended, if the boundary knows. The link waits five seconds for the
    /// answer.
    async fn ending(&self) -> Ending {
        Ending::Unknown
    }
}

/// The reason that a guest ended unexpectedly.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The boundary does not know the reason.
    Unknown,
    /// The memory limit killed the whole sandbox. Commands that were running report the memory
    /// limit as their `limit`.
    OutOfMemory,
    /// A description of the cause, such as the container runtime's last error message.
    Because(String),
}

/// Calls [`Boundary::ending`] with a timeout, and makes its text short and safe to print.
pub(crate) async fn query_ending(boundary: &dyn Boundary) -> Ending {
    match tokio::time::timeout(ENDING_TIMEOUT, boundary.ending()).await {
        Ok(Ending::Because(reason)) => {
            Ending::Because(inert(&shorten(reason.trim(), MAX_REASON_LENGTH)))
        }
        Ok(ending) => ending,
        Err(_) => Ending::Unknown,
    }
}
