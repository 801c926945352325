//! Runs work to its end, even when the future that awaits it is dropped.

use std::pin::Pin;
use std::task::{Context, Poll};

/// Wraps work that must not stop half way, such as closing a sandbox or writing an audit record.
pub(crate) fn cancel_safe<T: Send>(
    work: impl Future<Output = T> + Send + 'static,
) -> CancelSafe<T> {
    CancelSafe { work: Some(Box::pin(work)) }
}

/// A future that runs its work in the task that awaits it, which saves spawning one. If it is
/// dropped early, the rest of the work is spawned on the current runtime, if there is one.
pub(crate) struct CancelSafe<T: Send + 'static> {
    work: Option<Pin<Box<dyn Future<Output = T> + Send>>>,
}

impl<T: Send> Future for CancelSafe<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // The work is taken out while it is polled, so that `drop` does not resume it after a panic.
        let Some(mut work) = self.work.take() else {
            return Poll::Pending;
        };
        let progress = work.as_mut().poll(cx);
        if progress.is_pending() {
            self.work = Some(work);
        }
        progress
    }
}

impl<T: Send> Drop for CancelSafe<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
