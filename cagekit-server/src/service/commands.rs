//! The commands that run in one sandbox independently of any client.
//!
//! Clients can attach to such a command and leave again, and the command keeps running.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit::{InputStream, Process, ProcessControl};
use cagekit_core::sync::lock;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use super::events::{self, Event};
use super::failure::{Failure, Result};

/// How many messages are queued for one client. When the queue is full, the command's output
/// pauses until the client reads on or is disconnected.
const MAX_QUEUED_MESSAGES: usize = 8;

/// A command's tag is limited, because it stays in memory while the command runs.
const MAX_TAG_BYTES: usize = 256;

/// The running commands of one sandbox.
#[derive(Default)]
pub(crate) struct Commands {
    by_pid: Mutex<BTreeMap<u32, Arc<Command>>>,
}

pub(crate) struct Command {
    pub(crate) pid: u32,
    pub(crate) tag: Option<String>,
    pub(crate) description: Value,
    pub(crate) is_terminal: bool,
    pub(crate) control: Arc<dyn ProcessControl>,
    pub(crate) stdin: Arc<tokio::sync::Mutex<Option<InputStream>>>,
    /// The attached clients, or `None` once the command has ended.
    clients: Mutex<Option<Vec<mpsc::Sender<Event>>>>,
}

/// How a command was started.
pub(crate) struct CommandOptions {
    /// A name that the client chose, to find the command by.
    pub(crate) tag: Option<String>,
    /// What a list of commands shows for this one.
    pub(crate) description: Value,
    pub(crate) is_terminal: bool,
    pub(crate) timeout: Option<Duration>,
}

/// One client's subscription to a command's events.
pub(crate) struct Attachment {
    pub(crate) command: Arc<Command>,
    pub(crate) events: mpsc::Receiver<Event>,
}

/// Identifies a command.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Selector {
    Pid(u32),
    Tag(String),
}

/// Refuses a tag that is too long. Call this before the command is started.
pub(crate) fn check_tag(tag: &str) -> Result<()> {
    if tag.len() > MAX_TAG_BYTES {
        return Err(Failure::invalid(
            format!("the tag is over {MAX_TAG_BYTES} bytes"),
            "shorten it",
        ));
    }
    Ok(())
}

fn not_running() -> Failure {
    Failure::not_found("no such command is running; list the commands")
}

impl Commands {
    /// Takes over a process that has just started, and attaches the client that started it.
    pub(crate) fn register(
        self: &Arc<Self>,
        mut process: Process,
        options: CommandOptions,
    ) -> Result<Attachment> {
        let events = events::stream(&mut process, options.timeout);
        let command = Arc::new(Command {
            pid: process.pid,
            tag: options.tag,
            description: options.description,
            is_terminal: options.is_terminal,
            control: process.control(),
            stdin: Arc::new(process.stdin.take().into()),
            clients: Mutex::new(Some(Vec::new())),
        });

        // Attach before the broadcast starts, so that the first client misses no output.
        let attachment = command.attach();
        lock(&self.by_pid).insert(command.pid, Arc::clone(&command));
        tokio::spawn(Arc::clone(self).broadcast(command, events));
        attachment
    }

    /// Sends each event to the attached clients, and unregisters the command when it ends.
    ///
    /// Output is discarded while no client is attached, as in E2B.
    async fn broadcast(
        self: Arc<Self>,
        command: Arc<Command>,
        mut events: BoxStream<'static, Event>,
    ) {
        while let Some(event) = events.next().await {
            let clients = if let Event::End(_) = event {
                lock(&self.by_pid).retain(|_, other| !Arc::ptr_eq(other, &command));
                lock(&command.clients).take()
            } else {
                lock(&command.clients).clone()
            };
            for client in clients.unwrap_or_default() {
                let _ = client.send(event.clone()).await;
            }
        }
    }

    /// Finds a command that is still running.
    pub(crate) fn find(&self, selector: &Selector) -> Result<Arc<Command>> {
        let by_pid = lock(&self.by_pid);
        let command = match selector {
            Selector::Pid(pid) => by_pid.get(pid),
            Selector::Tag(tag) => by_pid.values().find(|command| command.tag.as_ref() == Some(tag)),
        };
        command.filter(|command| !command.control.has_exited()).cloned().ok_or_else(not_running)
    }

    /// Lists the commands that are still running, by process id.
    pub(crate) fn list(&self) -> Vec<Arc<Command>> {
        let by_pid = lock(&self.by_pid);
        by_pid.values().filter(|command| !command.control.has_exited()).cloned().collect()
    }
}

impl Command {
    /// Attaches a client, which receives the command's events from this moment on.
    pub(crate) fn attach(self: &Arc<Self>) -> Result<Attachment> {
        let (sender, events) = mpsc::channel(MAX_QUEUED_MESSAGES);

        let mut guard = lock(&self.clients);
        let clients = guard.as_mut().ok_or_else(not_running)?;
        clients.retain(|client| !client.is_closed());
        clients.push(sender);

        Ok(Attachment { command: Arc::clone(self), events })
    }
}
