//! Counts a connection's bytes, and reports them when it ends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Takes a connection's outcome.
pub(crate) type Report = Box<dyn FnOnce(Value) + Send + Sync>;

pub(crate) struct Metered {
    socket: TcpStream,
    sent: u64,
    received: u64,
    report: Option<Report>,
}

impl Metered {
    pub(crate) fn new(socket: TcpStream, report: Report) -> Self {
        Self { socket, sent: 0, received: 0, report: Some(report) }
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            report(json!({ "bytes_sent": self.sent, "bytes_received": self.received }));
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, into))?;
        self.received += (into.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.socket).poll_write(cx, bytes))?;
        self.sent += count as u64;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
