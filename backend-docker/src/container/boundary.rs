//! A running container as the link sees it: the guest's output, its end, and the reason for it.

use std::collections::HashMap;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bollard::query_parameters::EventsOptionsBuilder;
use bytes::Bytes;
use cagekit_core::sync::lock;
use cagekit_core::{Error, Result};
use cagekit_link::{Boundary, Ending};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::io::{AsyncRead, ReadBuf};

use crate::container::Container;
use crate::errors::words;

const KEPT_STDERR: usize = 1500;

/// Less than the link waits, so that what is known by then still counts.
const INQUEST_TIME: Duration = Duration::from_secs(4);

/// An older memory kill took only a command, which the sandbox outlived.
const OOM_NANOSECONDS: i64 = 2_000_000_000;

type Frames = BoxStream<'static, Result<LogOutput, ApiError>>;

pub(crate) fn new(container: Container, frames: Frames) -> (GuestOutput, Running) {
    let stderr = Arc::default();
    let output = GuestOutput { frames, unread: Bytes::new(), stderr: Arc::clone(&stderr) };
    (output, Running { container, stderr })
}

/// The container's standard output. The end of its standard error is kept aside.
pub(crate) struct GuestOutput {
    frames: Frames,
    unread: Bytes,
    stderr: Arc<Mutex<Vec<u8>>>,
}

impl AsyncRead for GuestOutput {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.frames.poll_next_unpin(cx)).transpose().map_err(io::Error::other)? {
                None => return Poll::Ready(Ok(())),
                Some(LogOutput::StdOut { message }) => self.unread = message,
                Some(other) => {
                    let mut stderr = lock(&self.stderr);
                    stderr.extend_from_slice(other.as_ref());
                    let excess = stderr.len().saturating_sub(KEPT_STDERR);
                    stderr.drain(..excess);
                }
            }
        }
        let count = self.unread.len().min(space.remaining());
        space.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

pub(crate) struct Running {
    container: Container,
    stderr: Arc<Mutex<Vec<u8>>>,
}

/// What the daemon has recorded of a container's end.
#[derive(Default)]
struct History {
    last_oom: Option<i64>,
    was_stopped: bool,
    exit: Option<(String, i64)>,
}

impl History {
    fn is_out_of_memory(&self) -> bool {
        let (Some(oom), Some((status, died))) = (self.last_oom, &self.exit) else { return false };
        status == "137" && !self.was_stopped && died.saturating_sub(oom) < OOM_NANOSECONDS
    }
}

impl Running {
    /// The container removes itself, so there may be nothing to inspect. Recent events stay.
    async fn read_events(&self, history: &mut History) -> Result<(), ApiError> {
        let filters = HashMap::from([("container", vec![&*self.container.name])]);
        let options = EventsOptionsBuilder::new().since("1").filters(&filters).build();
        let mut events = pin!(self.container.api.events(Some(options)));
        while let Some(event) = events.next().await.transpose()? {
            let time = event.time_nano.unwrap_or_default();
            match event.action.as_deref() {
                Some("oom") => history.last_oom = Some(time),
                Some("kill") => history.was_stopped = true,
                Some("die") => {
                    let status = event.actor.and_then(|actor| actor.attributes?.remove("exitCode"));
                    history.exit = Some((status.unwrap_or_default(), time));
                }
                // News of a memory kill can come after that of the death. Podman says `remove`.
                Some("destroy" | "remove") => return Ok(()),
                _ => {}
            }
        }
        Err(io::Error::other("it hung up").into())
    }
}

#[async_trait]
impl Boundary for Running {
    fn kill(&self) {
        self.container.begin_removal();
    }

    async fn remove(&self) -> Result<()> {
        self.container.remove().await.map_err(|why| {
            let name = &self.container.name;
            Error::sandbox_lost(format!("its container {name} may be left on the daemon ({why})"))
        })
    }

    async fn ending(&self) -> Ending {
        let mut history = History::default();
        let read = tokio::time::timeout(INQUEST_TIME, self.read_events(&mut history)).await;
        let cause = match (&history.exit, read) {
            _ if history.is_out_of_memory() => return Ending::OutOfMemory,
            _ if history.was_stopped => "its container was stopped through the daemon".to_owned(),
            // Podman's events do not tell of memory kills.
            (Some((status, _)), _) if status == "137" => {
                "its container was killed, by the memory limit or from the host".to_owned()
            }
            (Some((status, _)), _) => format!("its container exited with status {status}"),
            (None, Ok(Err(error))) => format!("the Docker daemon went away: {}", words(&error)),
            (None, _) => "the Docker daemon closed the stream".to_owned(),
        };
        let stderr = lock(&self.stderr);
        Ending::Because(match String::from_utf8_lossy(&stderr).trim() {
            "" => cause,
            last_words => format!("{cause}: {last_words}"),
        })
    }
}
