//! A client for the DevTools protocol: it matches answers to commands, and passes events on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::sync::lock;
use cagekit_core::{InputStream, OutputStream, ProcessControl, deadline};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::events::{self, Command};
use super::failure::{Failure, Step};
use super::messages::{Message, MessageReader};
use super::state::{State, brief};

const MAX_QUEUED_COMMANDS: usize = 64;

/// The host's end of the debugging pipe. Dropping it kills the browser.
pub(super) struct Connection {
    shared: Arc<Shared>,
    pub(super) process: Arc<dyn ProcessControl>,
}

struct Shared {
    outgoing: mpsc::Sender<Vec<u8>>,
    next_id: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Step<Value>>>>,
    state: watch::Sender<State>,
}

impl Shared {
    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    async fn send(&self, id: u64, command: Command) {
        let mut message = json!({ "id": id, "method": command.method, "params": command.params });
        if let Some(session) = command.session {
            message["sessionId"] = session.into();
        }
        let mut bytes = message.to_string().into_bytes();
        bytes.push(0);
        // The queue closes when the browser exits, which the state then shows.
        let _ = self.outgoing.send(bytes).await;
    }
}

impl Connection {
    pub(super) fn new(
        input: InputStream,
        output: OutputStream,
        process: Arc<dyn ProcessControl>,
        state: State,
    ) -> Self {
        let (outgoing, queue) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let shared = Arc::new(Shared {
            outgoing,
            next_id: AtomicU64::new(1),
            waiting: Mutex::default(),
            state: watch::Sender::new(state),
        });
        tokio::spawn(write_commands(queue, input));
        tokio::spawn(read_messages(MessageReader::new(output), Arc::clone(&shared)));
        Self { shared, process }
    }

    pub(super) fn state(&self) -> &watch::Sender<State> {
        &self.shared.state
    }

    /// Sends a command, and waits up to `limit` for its answer. The wait ends early if `obstacle`
    /// finds a reason in the state why no answer will come.
    pub(super) async fn call(
        &self,
        command: Command,
        limit: Duration,
        obstacle: impl Fn(&State) -> Option<Failure> + Sync,
    ) -> Step<Value> {
        let id = self.shared.new_id();
        let (sender, answer) = oneshot::channel();
        {
            let mut waiting = lock(&self.shared.waiting);
            waiting.retain(|_, abandoned| !abandoned.is_closed());
            waiting.insert(id, sender);
        }

        let exchange = async {
            self.shared.send(id, command).await;
            answer.await.unwrap_or(Err(Failure::BrowserExited))
        };
        let outcome = async {
            tokio::select! {
                biased;
                result = exchange => result,
                failure = self.wait_for(|state| exited(state).or_else(|| obstacle(state))) => Err(failure),
            }
        };
        self.within(limit, outcome).await.unwrap_or(Err(Failure::NoAnswer))
    }

    /// Sends a command to the browser itself, which answers whatever its pages are doing.
    pub(super) async fn call_browser(&self, method: &'static str, params: Value) -> Step<Value> {
        const LIMIT: Duration = Duration::from_secs(60);
        self.call(Command { session: None, method, params }, LIMIT, |_| None).await
    }

    /// Sends a command, and ignores its answer.
    pub(super) async fn notify(&self, command: Command) {
        self.shared.send(self.shared.new_id(), command).await;
    }

    /// Waits until `find` finds something in the state.
    pub(super) async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        let mut state = self.shared.state.subscribe();
        loop {
            if let Some(found) = find(&state.borrow_and_update()) {
                return found;
            }
            // This cannot fail, because `self` holds the sender.
            let _ = state.changed().await;
        }
    }

    /// Gives `work` this much time, not counting any time for which the sandbox is paused.
    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        deadline::within_running_time(limit, &*self.process, work).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.process.kill();
    }
}

pub(super) fn exited(state: &State) -> Option<Failure> {
    state.has_exited.then_some(Failure::BrowserExited)
}

async fn write_commands(mut queue: mpsc::Receiver<Vec<u8>>, mut input: InputStream) {
    while let Some(bytes) = queue.recv().await {
        if input.write_all(&bytes).await.is_err() {
            return;
        }
    }
}

async fn read_messages(mut reader: MessageReader, shared: Arc<Shared>) {
    let answer = |id: Option<u64>, result: Step<Value>| {
        if let Some(caller) = id.and_then(|id| lock(&shared.waiting).remove(&id)) {
            let _ = caller.send(result);
        }
    };

    while let Some(message) = reader.next().await {
        match message {
            Message::Unreadable(id) => {
                let cause = "the browser's answer is too large";
                answer(id, Err(Failure::explained(cause, "ask for less at a time")));
            }
            Message::Json(mut message) if message["id"].is_u64() => {
                let result = match message.get("error") {
                    Some(error) => Err(Failure::Refused(brief(&error["message"]))),
                    None => Ok(message["result"].take()),
                };
                answer(message["id"].as_u64(), result);
            }
            Message::Json(event) => {
                let mut replies = Vec::new();
                shared.state.send_modify(|state| replies = events::apply(state, &event));
                for reply in replies {
                    shared.send(shared.new_id(), reply).await;
                }
            }
        }
    }
    shared.state.send_modify(|state| state.has_exited = true);
}
