//! One connection to a guest: its streams, and its end.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cagekit_core::{Error, Result, deadline};
use cagekit_guest::wire::{Frame, Request, SETUP_STREAM, ToGuest};
use tokio::io::AsyncWrite;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::paths::Paths;
use crate::connect::ask_ending;
use crate::mux::outbox::Outbox;
use crate::mux::stream::Stream;
use crate::{Boundary, Ending, lock};

/// How many calls may be under way in one sandbox. Further ones wait for a place.
pub const MAX_CALLS: usize = 1024;

/// How long the guest has to confirm a kill. After that the whole sandbox is ended, since nothing
/// else would make sure of it.
const KILL_TIME: Duration = Duration::from_secs(15);

/// With more calls than this under way, a new one may wait long for the guest to reach it.
const FEW_CALLS: usize = 16;

/// The gateway keeps one stream open for DNS, and one for the next connection.
const STANDING_STREAMS: usize = 2;

pub(crate) struct Link {
    /// Once the link has ended, the error that every call gets.
    state: Mutex<Result<Live>>,
    places: Arc<Semaphore>,
    /// It goes once it is removed, so that a closed sandbox holds no descriptor.
    boundary: Mutex<Option<Arc<dyn Boundary>>>,
    removed: OnceCell<Result<()>>,
    /// A forked copy of the host shares the stream, and must leave it and the sandbox alone.
    host: u32,
    /// How long a call waits on a silent guest.
    pub(crate) patience: Duration,
    pub(crate) paths: Paths,
}

struct Live {
    outbox: Outbox,
    streams: HashMap<u32, (Arc<Stream>, OwnedSemaphorePermit)>,
    last_stream: u32,
    cancelled: VecDeque<Cancelled>,
}

/// A cancelled stream, and when its outcome is due.
struct Cancelled {
    stream: u32,
    due: Instant,
    /// Whether the host has had a last look, for an outcome that came while it was stopped.
    has_caught_up: bool,
}

impl Link {
    pub(crate) fn new(
        writer: Box<dyn AsyncWrite + Send + Unpin>,
        boundary: Arc<dyn Boundary>,
        patience: Duration,
        paths: Paths,
    ) -> Self {
        let live = Live {
            outbox: Outbox::new(writer),
            streams: HashMap::new(),
            last_stream: SETUP_STREAM,
            cancelled: VecDeque::new(),
        };
        let places = Arc::new(Semaphore::new(MAX_CALLS));
        let boundary = Mutex::new(Some(boundary));
        let (removed, host) = (OnceCell::new(), std::process::id());
        Self { state: Mutex::new(Ok(live)), places, boundary, removed, host, patience, paths }
    }

    fn boundary(&self) -> Option<Arc<dyn Boundary>> {
        lock(&self.boundary).clone()
    }

    fn is_forked(&self) -> bool {
        self.host != std::process::id()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.with_live(|_| ()).is_err()
    }

    pub(crate) fn is_crowded(&self) -> bool {
        MAX_CALLS - self.places.available_permits() > FEW_CALLS
    }

    fn with_live<T>(&self, act: impl FnOnce(&mut Live) -> T) -> Result<T> {
        if self.is_forked() {
            return Err(Error::SandboxClosed);
        }
        lock(&self.state).as_mut().map(act).map_err(|error| error.clone())
    }

    /// Opens a stream with a request.
    pub(crate) async fn open(&self, request: Request) -> Result<Arc<Stream>> {
        let opening = async {
            let place = Arc::clone(&self.places).acquire_owned().await;
            let id = self.with_live(Live::next_stream_id)?;
            let place = place.map_err(|_| Error::SandboxClosed)?;
            poll_fn(|cx| self.poll_room(id, cx)).await?;
            let stream = Arc::new(Stream::new(id, &request));
            self.with_live(|live| live.streams.insert(id, (Arc::clone(&stream), place)))?;
            self.send(id, &ToGuest::Open(request));
            Ok(stream)
        };
        deadline::within(self.patience, opening).await.unwrap_or_else(|| {
            let cause = format!("the sandbox took no new call for {:?}", self.patience);
            Err(Error::exhausted(cause, format!("keep to {MAX_CALLS} calls and processes at once")))
        })
    }

    /// Ready when the stream to the guest can take bulk bytes.
    pub(crate) fn poll_room(&self, stream: u32, cx: &Context<'_>) -> Poll<Result<()>> {
        ready!(self.with_live(|live| live.outbox.poll_room(stream, cx))?);
        Poll::Ready(Ok(()))
    }

    /// A failure to send ends the link, and so reaches the caller through its stream.
    pub(crate) fn send(&self, stream: u32, message: &ToGuest) {
        self.post(|outbox| outbox.send(stream, message));
    }

    pub(crate) fn send_input(&self, stream: u32, bytes: &[u8]) {
        self.post(|outbox| outbox.send_input(stream, bytes));
    }

    fn post(&self, send: impl FnOnce(&mut Outbox) -> std::io::Result<()>) {
        if let Ok(Err(error)) = self.with_live(|live| send(&mut live.outbox)) {
            self.end(unwritable(&error));
        }
    }

    /// Cancels a file call or kills a command, and holds the guest to it.
    pub(crate) fn cancel(&self, stream: &Stream) {
        if stream.begin_cancelling() {
            let _ = self.with_live(|live| {
                let due = Instant::now() + KILL_TIME;
                live.cancelled.push_back(Cancelled {
                    stream: stream.id,
                    due,
                    has_caught_up: false,
                });
                live.outbox.driver.wake_by_ref();
            });
        }
        self.send(stream.id, &ToGuest::Cancel);
    }

    /// A guest that is killed in the middle of a folder call would leave a host folder half changed.
    pub(crate) async fn undo_folder_calls(&self) {
        self.places.close();
        let unfinished = self.with_live(|live| {
            let streams = live.streams.values().map(|(stream, _)| stream);
            Vec::from_iter(streams.filter(|stream| stream.must_be_undone).cloned())
        });
        let unfinished = unfinished.unwrap_or_default();
        unfinished.iter().for_each(|stream| self.cancel(stream));
        for stream in unfinished {
            let _ = stream.outcome().await;
        }
    }

    /// Hands a frame to its stream, or says how it breaks the protocol.
    pub(crate) fn receive(&self, frame: Frame<'_>) -> Result<()> {
        let stream =
            self.with_live(|live| Some(Arc::clone(&live.streams.get(&frame.stream)?.0)))?;
        let stream = stream.ok_or_else(|| violation("a frame that nobody asked for"))?;
        if stream.receive(frame.body)? {
            self.with_live(|live| live.streams.remove(&frame.stream))?;
        }
        Ok(())
    }

    /// The driver's share of the work. Returns whether no call is under way, and when it must be
    /// called again.
    pub(crate) fn tend(&self, cx: &Context<'_>) -> Result<(bool, Option<Instant>)> {
        self.with_live(|live| {
            live.outbox.driver.clone_from(cx.waker());
            live.outbox.flush().map_err(|error| unwritable(&error))?;
            let is_idle = live.streams.len() <= STANDING_STREAMS
                && live.streams.values().all(|(stream, _)| stream.is_standing_by());
            if is_idle {
                live.outbox.shrink();
            }
            Ok((is_idle, live.next_deadline()?))
        })?
    }

    /// Ends the link and kills the sandbox. The first reason given is the one that calls get.
    pub(crate) fn end(&self, reason: Error) {
        if self.is_forked() {
            return;
        }
        let live = {
            let mut state = lock(&self.state);
            if state.is_err() {
                return;
            }
            std::mem::replace(&mut *state, Err(reason.clone()))
        };
        self.boundary().inspect(|boundary| boundary.kill());
        self.places.close();
        for (stream, _) in live.iter().flat_map(|live| live.streams.values()) {
            stream.fail(reason.clone());
        }
    }

    /// Ends the link after its stream has, with the best reason that can be found.
    pub(crate) async fn end_without_guest(&self) {
        let Some(boundary) = self.boundary().filter(|_| !self.has_ended()) else { return };
        self.end(Error::sandbox_lost(match ask_ending(&*boundary).await {
            Ending::Unknown => "its guest ended".to_owned(),
            Ending::Because(why) => format!("its guest ended ({why})"),
            Ending::OutOfMemory => {
                let _ = self.with_live(|live| {
                    live.streams.values().for_each(|(stream, _)| stream.end_out_of_memory());
                });
                "its memory limit ended all of it".to_owned()
            }
        }));
    }

    /// After [`end`](Self::end), waits until the sandbox is gone.
    pub(crate) async fn remove_boundary(&self) -> Result<()> {
        let remove = async || {
            let Some(boundary) = self.boundary() else { return Ok(()) };
            let removed = boundary.remove().await;
            *lock(&self.boundary) = None;
            removed
        };
        self.removed.get_or_init(remove).await.clone()
    }
}

impl Live {
    fn next_stream_id(&mut self) -> u32 {
        loop {
            self.last_stream = self.last_stream.wrapping_add(1);
            if self.last_stream != SETUP_STREAM && !self.streams.contains_key(&self.last_stream) {
                return self.last_stream;
            }
        }
    }

    fn next_deadline(&mut self) -> Result<Option<Instant>> {
        while let Some(first) = self.cancelled.front_mut() {
            if self.streams.get(&first.stream).is_none_or(|(stream, _)| stream.has_outcome()) {
                self.cancelled.pop_front();
            } else if first.due > Instant::now() {
                return Ok(Some(first.due));
            } else if !first.has_caught_up {
                first.has_caught_up = true;
                first.due = Instant::now() + deadline::LONGEST_CATCH_UP;
            } else {
                let cause = format!("the guest did not end a cancelled call within {KILL_TIME:?}");
                return Err(Error::sandbox_lost(cause));
            }
        }
        Ok(None)
    }
}

/// The error for a guest that sent something that it must not.
pub(crate) fn violation(what: impl std::fmt::Display) -> Error {
    Error::sandbox_lost(format!("the guest sent {what}"))
}

fn unwritable(error: &std::io::Error) -> Error {
    Error::sandbox_lost(format!("the stream to the guest failed ({error})"))
}
