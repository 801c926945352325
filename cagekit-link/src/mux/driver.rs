//! The task that reads from the guest and keeps the link's deadlines.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use cagekit_core::{Error, Result};
use cagekit_guest::wire::Decoder;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Instant, Sleep};

use crate::mux::connection::{Link, violation};

/// Ends the link if the runtime drops the task, so that no call waits for a driver that is gone.
struct Driver<R> {
    link: Arc<Link>,
    from_guest: R,
    decoder: Decoder,
}

pub(crate) fn spawn(
    link: Arc<Link>,
    from_guest: impl AsyncRead + Send + Unpin + 'static,
    decoder: Decoder,
) {
    let mut driver = Driver { link, from_guest, decoder };
    tokio::spawn(async move {
        let mut timer = pin!(tokio::time::sleep_until(Instant::now()));
        match poll_fn(|cx| driver.poll(cx, timer.as_mut())).await {
            Ok(()) => driver.link.end_without_guest().await,
            Err(reason) => driver.link.end(reason),
        }
        // Whoever closes the sandbox gets this result too.
        let _ = driver.link.remove_boundary().await;
    });
}

impl<R: AsyncRead + Unpin> Driver<R> {
    /// Ready with `Ok` when the stream has ended.
    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<Result<()>> {
        // It always reads: each lane's window, not the stream, is what holds the guest back.
        while let Poll::Ready(is_open) = self.poll_receive(cx)? {
            if !is_open {
                return Poll::Ready(Ok(()));
            }
        }
        let (is_idle, deadline) = self.link.tend(cx)?;
        if is_idle {
            self.decoder.shrink();
        }
        if let Some(deadline) = deadline {
            timer.as_mut().reset(deadline);
            ready!(timer.poll(cx));
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        // A guest that never pauses must not keep this thread from the runtime's other tasks.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        while let Some(frame) = self.decoder.next_frame().map_err(violation)? {
            self.link.receive(frame)?;
        }
        let mut space = ReadBuf::new(self.decoder.space());
        let read = ready!(Pin::new(&mut self.from_guest).poll_read(cx, &mut space));
        budget.made_progress();
        match (read, space.filled().len()) {
            (Ok(()), count @ 1..) => self.decoder.filled(count),
            _ => return Poll::Ready(Ok(false)),
        }
        Poll::Ready(Ok(true))
    }
}

impl<R> Drop for Driver<R> {
    fn drop(&mut self) {
        self.link.end(Error::sandbox_lost("the tokio runtime that started it was shut down"));
    }
}
