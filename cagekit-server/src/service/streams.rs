//! Turns work that writes to a channel into a stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use cagekit_proto::CHUNK_BYTES;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::failure::Result;

/// How many items the work may be ahead of the stream's reader.
const QUEUED_ITEMS: usize = 2;

/// Streams what `work` sends, and then its error if it fails.
///
/// The work runs only while the stream is read, and is cancelled if the stream is dropped.
pub(crate) fn produced_by<T, Work>(
    work: impl FnOnce(mpsc::Sender<T>) -> Work,
) -> BoxStream<'static, Result<T>>
where
    T: Send + 'static,
    Work: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, mut items) = mpsc::channel(QUEUED_ITEMS);
    let mut running = Some(Box::pin(work(sender)));
    let mut failure = None;
    let next = move |cx: &mut Context<'_>| {
        if let Some(work) = &mut running
            && let Poll::Ready(result) = work.as_mut().poll(cx)
        {
            failure = result.err();
            running = None;
        }
        match ready!(items.poll_recv(cx)) {
            Some(item) => Poll::Ready(Some(Ok(item))),
            None if running.is_some() => Poll::Pending,
            None => Poll::Ready(failure.take().map(Err)),
        }
    };
    stream::poll_fn(next).boxed()
}

/// Sends what is written to it as chunks.
pub(crate) struct ChunkWriter(PollSender<Bytes>);

impl ChunkWriter {
    pub(crate) fn new(chunks: mpsc::Sender<Bytes>) -> Self {
        Self(PollSender::new(chunks))
    }
}

impl AsyncWrite for ChunkWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let closed = |_| io::Error::from(io::ErrorKind::BrokenPipe);
        ready!(self.0.poll_reserve(cx)).map_err(closed)?;
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.send_item(Bytes::copy_from_slice(chunk)).map_err(closed)?;
        Poll::Ready(Ok(chunk.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
