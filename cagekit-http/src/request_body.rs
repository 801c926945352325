//! A request's body that remembers whether it was read to its end.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

/// The body of a request that [`Connections`](crate::Connections) passes to its service.
#[derive(Debug)]
pub struct RequestBody {
    incoming: Incoming,
    is_fully_read: Arc<AtomicBool>,
}

impl RequestBody {
    /// Wraps a body, and keeps `is_fully_read` up to date as it is read.
    pub(crate) fn new(incoming: Incoming, is_fully_read: Arc<AtomicBool>) -> Self {
        is_fully_read.store(incoming.is_end_stream(), Ordering::Relaxed);
        Self { incoming, is_fully_read }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.incoming).poll_frame(cx));
        if frame.is_none() || self.incoming.is_end_stream() {
            self.is_fully_read.store(true, Ordering::Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
