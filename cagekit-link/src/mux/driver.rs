//! The task that reads frames from the guest and enforces the link's deadlines.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cagekit_core::{Error, Result};
use cagekit_guest::wire::Decoder;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::connection::Link;
use super::protocol_violation;

/// How long the driver keeps a timer after the guest has sent something.
///
/// tokio wakes its I/O thread for each new timer that is due before all the others. With this one
/// pending, the timeouts of the next calls cost no such wake-up.
const LINGER_TIME: Duration = Duration::from_secs(1);

/// The task's state. Dropping it ends the link, so that no call is left waiting if the tokio
/// runtime drops the task.
struct Driver<R> {
    link: Arc<Link>,
    from_guest: R,
    decoder: Decoder,
    /// See [`LINGER_TIME`].
    linger_until: Instant,
}

/// Starts the task. It runs until the link ends, and then removes the boundary.
pub(crate) fn spawn(
    link: Arc<Link>,
    from_guest: impl AsyncRead + Send + Unpin + 'static,
    decoder: Decoder,
) {
    let mut driver = Driver { link, from_guest, decoder, linger_until: Instant::now() };
    tokio::spawn(async move {
        let mut timer = pin!(tokio::time::sleep_until(Instant::now()));
        match poll_fn(|cx| driver.poll(cx, timer.as_mut())).await {
            Ok(()) => driver.link.end_after_disconnect().await,
            Err(reason) => driver.link.end(reason),
        }
        // The link keeps this result, and `close` returns it.
        let _ = driver.link.remove_boundary().await;
    });
}

impl<R: AsyncRead + Unpin> Driver<R> {
    /// Is ready with `Ok` when the guest has closed the stream, or with the reason to end the link.
    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<Result<()>> {
        // The driver never stops reading. Back pressure comes from each lane's window instead.
        while let Poll::Ready(is_open) = self.poll_receive(cx)? {
            if !is_open {
                return Poll::Ready(Ok(()));
            }
        }

        let status = self.link.maintain(cx)?;
        if status.is_idle {
            self.decoder.shrink();
        }
        let linger_until = (self.linger_until > Instant::now()).then_some(self.linger_until);
        if let Some(deadline) = status.next_deadline.or(linger_until) {
            timer.as_mut().reset(deadline);
            ready!(timer.poll(cx));
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Dispatches the buffered frames and reads once. Returns whether the stream is still open.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        // Yield to the runtime now and then, so that a guest that never pauses cannot starve the
        // other tasks on this thread.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        while let Some(frame) = self.decoder.next_frame().map_err(protocol_violation)? {
            self.link.receive(frame)?;
        }

        let mut buffer = ReadBuf::new(self.decoder.unfilled());
        let result = ready!(Pin::new(&mut self.from_guest).poll_read(cx, &mut buffer));
        budget.made_progress();
        let count = buffer.filled().len();
        if result.is_err() || count == 0 {
            return Poll::Ready(Ok(false));
        }
        self.decoder.advance(count);

        let now = Instant::now();
        if self.linger_until <= now {
            self.linger_until = now + LINGER_TIME;
        }
        Poll::Ready(Ok(true))
    }
}

impl<R> Drop for Driver<R> {
    fn drop(&mut self) {
        self.link.end(Error::sandbox_lost("the tokio runtime that started it was shut down"));
    }
}
