//! Follows one sandbox's state over a `Watch` call.
//!
//! A handle has calls that cannot wait, such as `is_paused` and `keep_busy`. They read what the server
//! last reported, or change what the client wants of it. Each change has a *revision*, which the server
//! repeats once it has acted on it. Other calls wait for that, so everything happens in the order in
//! which the program asked for it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cagekit_core::sync::lock;
use cagekit_core::{Denial, Error, Result};
use cagekit_egress::{DenialFeed, DenialWatch};
use cagekit_proto::convert::time_from_proto;
use cagekit_proto::v1;
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tonic::{Response, Status, Streaming};

use crate::errors::{cut_short, from_status};
use crate::server::{Client, Server};

const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// What the client wants of the server.
#[derive(Debug, Clone, Copy, Default)]
struct Wanted {
    revision: u64,
    busy_guards: usize,
}

/// What the server has last reported.
#[derive(Debug, Default)]
struct Known {
    revision: u64,
    state: v1::State,
    /// Why the sandbox can no longer be used.
    end: Option<Error>,
}

/// One sandbox on a server, and what is known of it.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) server: Server,
    pub(crate) id: String,
    wanted: watch::Sender<Wanted>,
    known: watch::Sender<Known>,
    /// Each watch of denials, with the revision after which it collects them.
    feeds: Mutex<Vec<(u64, DenialFeed)>>,
}

/// Holds off a remote sandbox's idle timeout until it is dropped.
#[derive(Debug)]
pub struct BusyGuard(Arc<Session>);

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.revise(|wanted| wanted.busy_guards -= 1);
    }
}

impl Session {
    /// Starts to follow a sandbox, until [`end`](Self::end) is called or the sandbox ends.
    pub(crate) fn start(server: Server, id: String, state: v1::State) -> Arc<Self> {
        let session = Arc::new(Self {
            server,
            id,
            wanted: watch::Sender::default(),
            known: watch::Sender::new(Known { state, ..Known::default() }),
            feeds: Mutex::default(),
        });
        let following = Arc::clone(&session);
        session.spawn_until_ended(async move { following.follow().await });
        session
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.known.borrow().state.paused
    }

    pub(crate) fn closes_at(&self) -> Option<SystemTime> {
        let known = self.known.borrow();
        known.state.closes.filter(|_| known.end.is_none()).map(time_from_proto)
    }

    pub(crate) fn end_reason(&self) -> Option<Error> {
        self.known.borrow().end.clone()
    }

    /// Makes every later call fail with `reason`, unless there is a reason already.
    pub(crate) fn end(&self, reason: Error) {
        self.known.send_modify(|known| {
            known.end.get_or_insert(reason);
        });
    }

    pub(crate) fn spawn_until_ended(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut known = self.known.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = task => {}
                _ = known.wait_for(|known| known.end.is_some()) => {}
            }
        });
    }

    pub(crate) fn keep_busy(self: &Arc<Self>) -> BusyGuard {
        self.revise(|wanted| wanted.busy_guards += 1);
        BusyGuard(Arc::clone(self))
    }

    pub(crate) fn watch_denials(&self) -> DenialWatch {
        let (feed, watch) = DenialFeed::with_watch();
        let mut feeds = lock(&self.feeds);
        feeds.retain(|(_, feed)| feed.is_watched());
        feeds.push((self.revise(|_| {}), feed));
        watch
    }

    /// Makes a call on the sandbox, for [`call!`](crate::call).
    pub(crate) async fn call<Message: Clone, Reply, Sending>(
        &self,
        request: Message,
        send: impl Fn(Client, Message) -> Sending,
    ) -> Result<Reply>
    where
        Sending: Future<Output = Result<Response<Reply>, Status>>,
    {
        self.before_call().await?;
        let result = self.server.call(request, send).await;
        self.fetch_denials().await;
        result.map_err(|error| self.note(error))
    }

    /// Like [`call`](Self::call), for requests that cannot be sent again.
    pub(crate) async fn call_once<Reply, Sending>(
        &self,
        send: impl FnOnce(Client) -> Sending,
    ) -> Result<Reply>
    where
        Sending: Future<Output = Result<Response<Reply>, Status>>,
    {
        self.before_call().await?;
        self.server.call_once(send).await.map_err(|error| self.note(error))
    }

    /// Reads the next message of a call's answer.
    pub(crate) async fn next<T>(&self, replies: &mut Streaming<T>) -> Result<Option<T>> {
        replies.message().await.map_err(|status| self.note(from_status(&status)))
    }

    /// Waits until what is known is at least as new as this moment, or the server cannot be reached.
    pub(crate) async fn refresh(&self) {
        self.revise(|_| {});
        self.wait_for_revision().await;
    }

    /// Brings the watches of denials up to date, if there are any.
    pub(crate) async fn fetch_denials(&self) {
        if lock(&self.feeds).iter().any(|(_, feed)| feed.is_watched()) {
            self.refresh().await;
        }
    }

    async fn before_call(&self) -> Result<()> {
        self.wait_for_revision().await;
        match self.end_reason() {
            Some(reason) => Err(reason),
            None => Ok(()),
        }
    }

    async fn wait_for_revision(&self) {
        let revision = self.wanted.borrow().revision;
        let is_known = |known: &Known| known.revision >= revision || known.end.is_some();
        let _ = self.known.subscribe().wait_for(is_known).await;
    }

    /// Changes what is wanted, and returns the new revision.
    fn revise(&self, change: impl FnOnce(&mut Wanted)) -> u64 {
        let mut revision = 0;
        self.wanted.send_modify(|wanted| {
            change(wanted);
            wanted.revision += 1;
            revision = wanted.revision;
        });
        revision
    }

    /// Takes note of an error that shows that the sandbox has ended. Returns the error that a local
    /// sandbox would give.
    fn note(&self, error: Error) -> Error {
        let reason = match error.code() {
            "SandboxNotFound" | "SandboxClosed" => Error::SandboxClosed,
            "SandboxLost" => error,
            _ => return error,
        };
        self.end(reason.clone());
        reason
    }

    /// Keeps a `Watch` call open. That call runs nothing in the sandbox, so it is safe to repeat.
    async fn follow(&self) {
        loop {
            let mut wanted = self.wanted.subscribe();
            let attempted = wanted.borrow_and_update().revision;
            if let Err(error) = self.watch().await {
                self.note(error);
            }
            // A call that waits for its revision goes on, and meets the same failure itself.
            self.known.send_modify(|known| known.revision = known.revision.max(attempted));
            let _ = tokio::time::timeout(RECONNECT_DELAY, wanted.changed()).await;
        }
    }

    async fn watch(&self) -> Result<()> {
        let open = |mut client: Client, sandbox: String| {
            let to_request = move |wanted: Wanted| v1::WatchRequest {
                sandbox: sandbox.clone(),
                revision: wanted.revision,
                keep_busy: wanted.busy_guards > 0,
            };
            let requests = WatchStream::new(self.wanted.subscribe()).map(to_request);
            async move { client.watch(requests).await }
        };
        let mut events = self.server.call(self.id.clone(), open).await?;
        while let Some(event) = self.next(&mut events).await? {
            self.apply(event);
        }
        Err(cut_short())
    }

    fn apply(&self, event: v1::WatchEvent) {
        // These denials happened after the previous event, so a watch that is newer gets none.
        let previous_revision = self.known.borrow().revision;
        for denial in event.denials.into_iter().map(Denial::from) {
            for (since, feed) in lock(&self.feeds).iter() {
                if *since <= previous_revision {
                    feed.add(&denial);
                }
            }
        }
        self.known.send_modify(|known| {
            known.revision = known.revision.max(event.revision);
            known.state = event.state.unwrap_or_default();
        });
    }
}
