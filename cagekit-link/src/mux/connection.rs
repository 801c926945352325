//! The connection to one guest: its open streams, and how it ends.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cagekit_core::sync::lock;
use cagekit_core::{Error, Result, deadline};
use cagekit_guest::wire::{Frame, Request, SETUP_STREAM, ToGuest};
use tokio::io::AsyncWrite;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::outbox::Outbox;
use super::protocol_violation;
use super::stream::Stream;
use crate::boundary::{Boundary, Ending, query_ending};
use crate::calls::pause::Pauses;
use crate::paths::SandboxPaths;

/// How many calls may be in progress in one sandbox. A further call waits until one finishes.
pub const MAX_CALLS: usize = 1024;

/// How long the guest has to confirm a cancellation or a kill. After that the whole sandbox is
/// ended, because nothing else can guarantee that the call has stopped.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(15);

/// With more calls than this in progress, the guest may take a long time to reach a new one.
const BUSY_CALL_COUNT: usize = 16;

/// How many streams the gateway keeps open in an idle sandbox: one for DNS, and one for the next
/// connection.
const GATEWAY_STREAMS: usize = 2;

/// The host's end of the stream to one guest. All calls and the driver task share it.
pub(crate) struct Link {
    /// The open connection or, once the link has ended, the error that every call gets.
    state: Mutex<Result<Connection>>,
    /// Limits the open streams to [`MAX_CALLS`].
    permits: Arc<Semaphore>,
    /// `None` once the boundary has been removed, so that a closed sandbox holds no file
    /// descriptor.
    boundary: Mutex<Option<Arc<dyn Boundary>>>,
    /// The result of removing the boundary, which is done only once.
    removal: OnceCell<Result<()>>,
    /// The process that made the link. A forked child shares the stream, and must touch neither
    /// the stream nor the sandbox.
    host_pid: u32,
    /// How long a call waits for a silent guest.
    pub(crate) stall_timeout: Duration,
    pub(crate) paths: SandboxPaths,
    pub(crate) pauses: Pauses,
}

/// The state of a link that has not ended.
struct Connection {
    outbox: Outbox,
    streams: HashMap<u32, OpenStream>,
    last_stream_id: u32,
    /// Oldest first.
    cancellations: VecDeque<Cancellation>,
}

struct OpenStream {
    stream: Arc<Stream>,
    _permit: OwnedSemaphorePermit,
}

/// A cancelled stream whose outcome the guest must send by a deadline.
struct Cancellation {
    stream_id: u32,
    deadline: Instant,
    /// Whether the deadline has had its one extension. The extension lets the host read an outcome
    /// that arrived while the host's process was stopped.
    was_extended: bool,
}

/// The result of [`Link::maintain`].
pub(crate) struct LinkStatus {
    /// Whether no call is in progress, apart from the gateway's waiting sockets.
    pub(crate) is_idle: bool,
    /// When `maintain` must be called again at the latest.
    pub(crate) next_deadline: Option<Instant>,
}

impl Link {
    pub(crate) fn new(
        writer: Box<dyn AsyncWrite + Send + Unpin>,
        boundary: Arc<dyn Boundary>,
        stall_timeout: Duration,
        paths: SandboxPaths,
    ) -> Self {
        let connection = Connection {
            outbox: Outbox::new(writer),
            streams: HashMap::new(),
            last_stream_id: SETUP_STREAM,
            cancellations: VecDeque::new(),
        };
        Self {
            state: Mutex::new(Ok(connection)),
            permits: Arc::new(Semaphore::new(MAX_CALLS)),
            boundary: Mutex::new(Some(boundary)),
            removal: OnceCell::new(),
            host_pid: std::process::id(),
            stall_timeout,
            paths,
            pauses: Pauses::default(),
        }
    }

    fn boundary(&self) -> Option<Arc<dyn Boundary>> {
        lock(&self.boundary).clone()
    }

    fn is_in_forked_child(&self) -> bool {
        self.host_pid != std::process::id()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.with_connection(|_| ()).is_err()
    }

    /// The error that every call gets once the link has ended.
    pub(crate) fn end_reason(&self) -> Option<Error> {
        self.with_connection(|_| ()).err()
    }

    /// Whether so many calls are in progress that a new one may start late.
    pub(crate) fn is_busy(&self) -> bool {
        MAX_CALLS - self.permits.available_permits() > BUSY_CALL_COUNT
    }

    /// Runs `action` under the lock, or fails with the reason that the link ended.
    fn with_connection<T>(&self, action: impl FnOnce(&mut Connection) -> T) -> Result<T> {
        if self.is_in_forked_child() {
            return Err(Error::SandboxClosed);
        }
        match &mut *lock(&self.state) {
            Ok(connection) => Ok(action(connection)),
            Err(reason) => Err(reason.clone()),
        }
    }

    /// Opens a stream and sends its request.
    pub(crate) async fn open(&self, request: Request) -> Result<Arc<Stream>> {
        let opening = async {
            let permit = Arc::clone(&self.permits).acquire_owned().await;
            // The link's state is checked before the permit, because its error gives the reason.
            let id = self.with_connection(Connection::next_stream_id)?;
            let permit = permit.map_err(|_| Error::SandboxClosed)?;
            poll_fn(|cx| self.poll_capacity(id, cx)).await?;

            let stream = Arc::new(Stream::new(id, &request));
            let entry = OpenStream { stream: Arc::clone(&stream), _permit: permit };
            self.with_connection(|connection| connection.streams.insert(id, entry))?;
            self.send(id, &ToGuest::Open(request));
            Ok(stream)
        };
        deadline::within(self.stall_timeout, opening).await.unwrap_or_else(|| {
            let cause = format!("the sandbox took no new call for {:?}", self.stall_timeout);
            Err(Error::exhausted(cause, format!("keep to {MAX_CALLS} calls and processes at once")))
        })
    }

    /// Is ready when the outbox can take another request or more data.
    pub(crate) fn poll_capacity(&self, stream_id: u32, cx: &Context<'_>) -> Poll<Result<()>> {
        ready!(self.with_connection(|connection| connection.outbox.poll_capacity(stream_id, cx))?);
        Poll::Ready(Ok(()))
    }

    /// Sends a message. A failure ends the link, so the caller learns of it through its stream.
    pub(crate) fn send(&self, stream_id: u32, message: &ToGuest) {
        self.write_or_end(|outbox| outbox.send(stream_id, message));
    }

    /// Sends bytes on a stream's input lane. A failure ends the link.
    pub(crate) fn send_input(&self, stream_id: u32, bytes: &[u8]) {
        self.write_or_end(|outbox| outbox.send_input(stream_id, bytes));
    }

    fn write_or_end(&self, write: impl FnOnce(&mut Outbox) -> std::io::Result<()>) {
        if let Ok(Err(error)) = self.with_connection(|connection| write(&mut connection.outbox)) {
            self.end(write_error(&error));
        }
    }

    /// Cancels a file call or kills a command. The guest has [`CANCEL_TIMEOUT`] to confirm.
    pub(crate) fn cancel(&self, stream: &Stream) {
        if stream.begin_cancelling() {
            let _ = self.with_connection(|connection| {
                connection.cancellations.push_back(Cancellation {
                    stream_id: stream.id,
                    deadline: Instant::now() + CANCEL_TIMEOUT,
                    was_extended: false,
                });
                connection.outbox.driver_waker.wake_by_ref();
            });
        }
        self.send(stream.id, &ToGuest::Cancel);
    }

    /// Refuses new calls, cancels those that have changes to undo, and waits for their outcomes.
    ///
    /// Killing the guest in the middle of such a call would leave a host folder half changed.
    pub(crate) async fn roll_back_unfinished_calls(&self) {
        self.permits.close();
        let unfinished = self.with_connection(|connection| {
            connection.streams().filter(|stream| stream.needs_rollback).cloned().collect()
        });
        let unfinished: Vec<Arc<Stream>> = unfinished.unwrap_or_default();

        for stream in &unfinished {
            self.cancel(stream);
        }
        for stream in unfinished {
            let _ = stream.outcome().await;
        }
    }

    /// Passes a frame to its stream. Fails if the frame breaks the protocol.
    pub(crate) fn receive(&self, frame: Frame<'_>) -> Result<()> {
        let stream = self.with_connection(|connection| connection.stream(frame.stream).cloned())?;
        let stream = stream.ok_or_else(|| protocol_violation("a frame that nobody asked for"))?;

        let was_last_frame = stream.receive(frame.body)?;
        if was_last_frame {
            self.with_connection(|connection| connection.streams.remove(&frame.stream))?;
        }
        Ok(())
    }

    /// Flushes the outbox and checks the deadlines of cancelled calls. Only the driver calls this.
    pub(crate) fn maintain(&self, cx: &Context<'_>) -> Result<LinkStatus> {
        self.with_connection(|connection| {
            connection.outbox.driver_waker.clone_from(cx.waker());
            connection.outbox.flush().map_err(|error| write_error(&error))?;

            let is_idle = connection.streams.len() <= GATEWAY_STREAMS
                && connection.streams().all(|stream| stream.is_idle());
            if is_idle {
                connection.outbox.shrink();
            }
            Ok(LinkStatus { is_idle, next_deadline: connection.next_deadline()? })
        })?
    }

    /// Ends the link and kills the sandbox. Calls fail with the first `reason` that is given.
    pub(crate) fn end(&self, reason: Error) {
        if self.is_in_forked_child() {
            return;
        }
        let previous_state = {
            let mut state = lock(&self.state);
            if state.is_err() {
                return;
            }
            std::mem::replace(&mut *state, Err(reason.clone()))
        };

        if let Some(boundary) = self.boundary() {
            boundary.kill();
        }
        self.permits.close();
        if let Ok(connection) = &previous_state {
            for stream in connection.streams() {
                stream.fail(reason.clone());
            }
        }
    }

    /// Ends the link after the guest has closed the stream, and asks the boundary for the reason.
    pub(crate) async fn end_after_disconnect(&self) {
        let Some(boundary) = self.boundary() else { return };
        if self.has_ended() {
            return;
        }
        let cause = match query_ending(&*boundary).await {
            Ending::Unknown => "its guest ended".to_owned(),
            Ending::Because(reason) => format!("its guest ended ({reason})"),
            Ending::OutOfMemory => {
                let _ = self.with_connection(|connection| {
                    for stream in connection.streams() {
                        stream.end_out_of_memory();
                    }
                });
                "its memory limit ended all of it".to_owned()
            }
        };
        self.end(Error::sandbox_lost(cause));
    }

    /// Waits until the sandbox is gone. Call [`end`](Self::end) first.
    pub(crate) async fn remove_boundary(&self) -> Result<()> {
        let remove = async || {
            let Some(boundary) = self.boundary() else { return Ok(()) };
            let result = boundary.remove().await;
            *lock(&self.boundary) = None;
            result
        };
        self.removal.get_or_init(remove).await.clone()
    }
}

impl Connection {
    fn stream(&self, id: u32) -> Option<&Arc<Stream>> {
        self.streams.get(&id).map(|entry| &entry.stream)
    }

    fn streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.streams.values().map(|entry| &entry.stream)
    }

    fn next_stream_id(&mut self) -> u32 {
        loop {
            let id = self.last_stream_id.wrapping_add(1);
            self.last_stream_id = id;
            if id != SETUP_STREAM && !self.streams.contains_key(&id) {
                return id;
            }
        }
    }

    /// The deadline of the oldest unconfirmed cancellation. Fails if the guest has missed it.
    fn next_deadline(&mut self) -> Result<Option<Instant>> {
        while let Some(oldest) = self.cancellations.front_mut() {
            let entry = self.streams.get(&oldest.stream_id);
            let is_confirmed = entry.is_none_or(|entry| entry.stream.has_outcome());
            if is_confirmed {
                self.cancellations.pop_front();
            } else if oldest.deadline > Instant::now() {
                return Ok(Some(oldest.deadline));
            } else if !oldest.was_extended {
                oldest.was_extended = true;
                oldest.deadline = Instant::now() + deadline::LONGEST_CATCH_UP;
            } else {
                return Err(Error::sandbox_lost(format!(
                    "the guest did not end a cancelled call within {CANCEL_TIMEOUT:?}"
                )));
            }
        }
        Ok(None)
    }
}

fn write_error(error: &std::io::Error) -> Error {
    Error::sandbox_lost(format!("the stream to the guest failed ({error})"))
}
