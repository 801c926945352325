//! Buffers the frames that go to the guest.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use cagekit_guest::wire::{self, Lane, ToGuest};
use tokio::io::AsyncWrite;

/// New requests and data wait while this many bytes are unsent.
const HIGH_WATER_MARK: usize = 1 << 20;

/// The hard limit on unsent bytes. Control messages cannot wait, so they may pass
/// [`HIGH_WATER_MARK`]. A guest that lets this much pile up has stopped reading.
const MAX_UNSENT_BYTES: usize = 32 << 20;

/// The buffer's capacity while the sandbox is idle.
const IDLE_CAPACITY: usize = 4096;

/// The writing half of the stream, with its buffer.
///
/// The task that adds a frame also tries to write it at once, which saves a switch to another task.
/// The driver later writes whatever the stream could not take.
pub(crate) struct Outbox {
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` have been written.
    sent_bytes: usize,
    /// `writer` is always polled with this waker, so it wakes the driver whichever task polled it.
    pub(crate) driver_waker: Waker,
    /// The streams, by id, that wait for the buffer to drain below [`HIGH_WATER_MARK`].
    blocked_streams: HashMap<u32, Waker>,
}

impl Outbox {
    pub(crate) fn new(writer: Box<dyn AsyncWrite + Send + Unpin>) -> Self {
        Self {
            writer,
            buffer: Vec::new(),
            sent_bytes: 0,
            driver_waker: Waker::noop().clone(),
            blocked_streams: HashMap::new(),
        }
    }

    fn unsent_bytes(&self) -> usize {
        self.buffer.len() - self.sent_bytes
    }

    /// Is ready when the buffer can take another request or more data.
    pub(crate) fn poll_capacity(&mut self, stream_id: u32, cx: &Context<'_>) -> Poll<()> {
        if self.unsent_bytes() < HIGH_WATER_MARK {
            return Poll::Ready(());
        }
        self.blocked_streams.insert(stream_id, cx.waker().clone());
        Poll::Pending
    }

    pub(crate) fn send(&mut self, stream_id: u32, message: &ToGuest) -> io::Result<()> {
        wire::append_message(&mut self.buffer, stream_id, message);
        if self.unsent_bytes() > MAX_UNSENT_BYTES {
            return Err(io::Error::other("the guest has stopped reading"));
        }
        self.flush()
    }

    /// Sends bytes on a stream's input lane. Where it can, it writes them without a copy.
    pub(crate) fn send_input(&mut self, stream_id: u32, bytes: &[u8]) -> io::Result<()> {
        let writer = &mut self.writer;
        let mut cx = Context::from_waker(&self.driver_waker);
        wire::write_or_append_data(&mut self.buffer, (stream_id, Lane::Input), bytes, |parts| {
            if !writer.is_write_vectored() {
                return 0;
            }
            match Pin::new(&mut *writer).poll_write_vectored(&mut cx, parts) {
                Poll::Ready(Ok(count)) => count,
                // An error can be ignored here, because the flush below fails too.
                _ => 0,
            }
        });
        self.flush()
    }

    /// Writes as much as the stream takes without blocking.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let driver_waker = self.driver_waker.clone();
        let written = self.poll_write(&mut Context::from_waker(&driver_waker));

        if self.sent_bytes * 2 >= self.buffer.len() {
            self.buffer.drain(..self.sent_bytes);
            self.sent_bytes = 0;
        }
        if self.unsent_bytes() < HIGH_WATER_MARK {
            self.wake_blocked_streams();
        }

        match written {
            // The guest has gone. The driver is about to see the end of the stream, and will ask
            // the boundary for the reason.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent_bytes < self.buffer.len() {
            let unsent = &self.buffer[self.sent_bytes..];
            let count = ready!(Pin::new(&mut self.writer).poll_write(cx, unsent))?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.sent_bytes += count;
        }
        Pin::new(&mut self.writer).poll_flush(cx)
    }

    fn wake_blocked_streams(&mut self) {
        for (_, waker) in self.blocked_streams.drain() {
            waker.wake();
        }
    }

    /// Frees the memory that a burst of traffic took.
    pub(crate) fn shrink(&mut self) {
        self.buffer.shrink_to(IDLE_CAPACITY);
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        // Closing the stream is not enough, because a forked child of the host may hold it open.
        let _ = Pin::new(&mut self.writer).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        self.wake_blocked_streams();
        self.driver_waker.wake_by_ref();
    }
}
