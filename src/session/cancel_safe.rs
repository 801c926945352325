//! Work that must not stop half way when its caller is cancelled.

use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs where it is awaited. Dropped early, it leaves the rest to the runtime, if there is one.
pub(crate) struct Finish<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = T> + Send>>>);

pub(crate) fn finish<T: Send>(work: impl Future<Output = T> + Send + 'static) -> Finish<T> {
    Finish(Some(Box::pin(work)))
}

impl<T: Send> Future for Finish<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // It is taken out while it runs, so that work that panics is not run again.
        let Some(mut work) = self.0.take() else { return Poll::Pending };
        let progress = work.as_mut().poll(cx);
        self.0 = progress.is_pending().then_some(work);
        progress
    }
}

impl<T: Send> Drop for Finish<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
