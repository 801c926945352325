//! The commands that are running in one sandbox. Each outlasts the clients that attach to it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::{Busy, InputStream, Process, ProcessControl};
use cagekit_core::sync::lock;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::connect::{frame, last_frame};
use crate::service::events::{self as output, Event};
use crate::service::failure::{Failure, Result};

const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(15);
/// Past this many frames, a client that does not read holds its command up, until it is dropped.
const UNREAD_FRAMES: usize = 8;

#[derive(Default)]
pub(crate) struct Commands(Mutex<BTreeMap<u32, Arc<Command>>>);

pub(super) struct Command {
    pid: u32,
    tag: Option<String>,
    /// What `List` says of it.
    config: Value,
    pub(super) is_terminal: bool,
    pub(super) control: Arc<dyn ProcessControl>,
    pub(super) stdin: tokio::sync::Mutex<Option<InputStream>>,
    /// None once it has ended.
    clients: Mutex<Option<Vec<mpsc::Sender<Bytes>>>>,
}

pub(super) struct Launch {
    pub(super) tag: Option<String>,
    pub(super) config: Value,
    pub(super) is_terminal: bool,
    pub(super) timeout: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Selector {
    Pid(u32),
    Tag(String),
}

fn not_running() -> Failure {
    Failure::not_found("no such command is running; list the commands")
}

impl Commands {
    /// Gives the frames for the client that started it.
    pub(super) fn adopt(
        self: &Arc<Self>,
        mut process: Process,
        Launch { tag, config, is_terminal, timeout }: Launch,
        busy: Busy,
    ) -> Result<impl Stream<Item = Bytes> + use<>> {
        let events = output::events(&mut process, timeout);
        let (pid, control, stdin) = (process.pid, process.control(), process.stdin.take().into());
        let clients = Mutex::new(Some(Vec::new()));
        let command = Arc::new(Command { pid, tag, config, is_terminal, control, stdin, clients });
        let frames = command.attach(busy);
        lock(&self.0).insert(pid, Arc::clone(&command));
        tokio::spawn(Arc::clone(self).pass_on(command, events));
        frames
    }

    /// What is printed while no client is attached is lost, as in E2B.
    async fn pass_on(
        self: Arc<Self>,
        command: Arc<Command>,
        mut events: BoxStream<'static, Event>,
    ) {
        while let Some(event) = events.next().await {
            let clients = if let Event::End(_) = event {
                lock(&self.0).retain(|_, other| !Arc::ptr_eq(other, &command));
                lock(&command.clients).take()
            } else {
                lock(&command.clients).clone()
            };
            let (mut clients, mut frames) = (clients.unwrap_or_default(), None);
            clients.retain(|client| !client.is_closed());
            for client in clients {
                let frames = frames.get_or_insert_with(|| command.frames(&event));
                let _ = client.send(Bytes::clone(frames)).await;
            }
        }
    }

    pub(super) fn find(&self, selector: &Selector) -> Result<Arc<Command>> {
        let all = lock(&self.0);
        let found = match selector {
            Selector::Pid(pid) => all.get(pid),
            Selector::Tag(tag) => all.values().find(|command| command.tag.as_ref() == Some(tag)),
        };
        found.filter(|command| !command.control.has_exited()).cloned().ok_or_else(not_running)
    }

    pub(super) fn list(&self) -> Vec<Value> {
        let all = lock(&self.0);
        let running = all.values().filter(|command| !command.control.has_exited());
        running.map(|it| json!({ "pid": it.pid, "tag": it.tag, "config": it.config })).collect()
    }
}

impl Command {
    /// The frames of what it does from now on.
    pub(super) fn attach(&self, busy: Busy) -> Result<impl Stream<Item = Bytes> + use<>> {
        let (client, frames) = mpsc::channel(UNREAD_FRAMES);
        let clients = &mut *lock(&self.clients);
        let clients = clients.as_mut().ok_or_else(not_running)?;
        clients.retain(|client| !client.is_closed());
        clients.push(client);
        let rest = stream::unfold((frames, busy), async |(mut frames, busy)| {
            let next = tokio::time::timeout(KEEP_ALIVE_PERIOD, frames.recv()).await;
            Some((next.unwrap_or_else(|_| Some(event("keepalive", json!({}))))?, (frames, busy)))
        });
        Ok(stream::iter([event("start", json!({ "pid": self.pid }))]).chain(rest))
    }

    fn frames(&self, happened: &Event) -> Bytes {
        let data =
            |name: &str, piece| event("data", json!({ name: BASE64_STANDARD.encode(piece) }));
        match happened {
            Event::Stdout(piece) | Event::Stderr(piece) if self.is_terminal => data("pty", piece),
            Event::Stdout(piece) => data("stdout", piece),
            Event::Stderr(piece) => data("stderr", piece),
            Event::End(Err(failure)) => last_frame(Some(failure)),
            Event::End(Ok(exit)) if exit.timed_out => {
                let message = "the command was killed at its timeout; give it a longer one";
                last_frame(Some(&Failure::new(StatusCode::REQUEST_TIMEOUT, "TimedOut", message)))
            }
            Event::End(Ok(exit)) => {
                let status = match (exit.limit, exit.signal) {
                    (Some(limit), _) => format!("met the `{limit}` limit"),
                    (None, Some(signal)) => format!("signal {signal}"),
                    (None, None) => format!("exit status {}", exit.exit_code),
                };
                let end = json!({
                    "exitCode": exit.exit_code, "exited": exit.signal.is_none(), "status": status,
                    "error": (exit.exit_code != 0).then_some(&status),
                });
                [event("end", end), last_frame(None)].concat().into()
            }
        }
    }
}

fn event(name: &str, details: Value) -> Bytes {
    frame(&json!({ "event": { name: details } }))
}
