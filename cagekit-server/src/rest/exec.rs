//! Runs a command, and streams its output as server-sent events.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use cagekit::policy::Span;
use cagekit::{Denial, Exit, Program};
use cagekit_core::text::Utf8Stream;
use cagekit_core::tools::bounded_timeout;
use futures_util::stream::{self, BoxStream, StreamExt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use super::openapi::{Api, Describe};
use crate::http::extract::{Json, Sandbox};
use crate::service::caller::Caller;
use crate::service::events::{self, Event};
use crate::service::failure::Result;

/// A command to run. The command is killed if the client disconnects.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exec {
    command: Command,
    /// The command's standard input.
    #[serde(default)]
    stdin: String,
    /// Environment variables to add.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The working directory. A relative path starts at the workspace.
    cwd: Option<String>,
    /// Another user to run as, in a sandbox whose profile's `user` is root.
    user: Option<String>,
    /// How long the command may run. The sandbox's `call_timeout` is the default and the maximum.
    timeout: Option<Span>,
}

/// A script for `/bin/sh`, or a program and its arguments.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a script, or a list of a program and its arguments")]
pub(super) enum Command {
    Script(String),
    Argv(Vec<String>),
}

impl From<Command> for Program {
    fn from(command: Command) -> Self {
        match command {
            Command::Script(script) => Self::Shell(script),
            Command::Argv(argv) => Self::Argv(argv),
        }
    }
}

/// An event as the client receives it.
pub(super) struct NamedEvent {
    pub(super) name: &'static str,
    pub(super) data: Value,
}

/// A response of server-sent events.
pub(super) struct EventStream(BoxStream<'static, NamedEvent>);

pub(super) async fn exec(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(request): Json<Exec>,
) -> Result<EventStream> {
    let sandbox = &entry.handle;
    let requested_seconds = request.timeout.map(|timeout| timeout.duration().as_secs_f64());
    let timeout = bounded_timeout(requested_seconds, sandbox.policy().call_timeout.duration())?;

    let busy = sandbox.keep_busy();
    let overflow = entry.overflow();
    let denials = sandbox.watch_denials();
    let mut spawn = sandbox.spawn(request.command).kill_after(Some(timeout));
    if let Some(user) = request.user {
        spawn = spawn.user(user);
    }
    let mut process = events::with_env_and_cwd(spawn, request.env, request.cwd).await?;
    let process_events = events::unless(events::stream(&mut process, Some(timeout)), overflow);

    let stdin_task = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Some(mut stdin) = process.stdin.take() {
            // A failed write is not an error, because a command need not read its input.
            let _ = stdin.write_all(request.stdin.as_bytes()).await;
        }
        // The input counts against the tenant's memory budget until the caller is dropped.
        drop(caller);
    }));

    let mut stdout = Utf8Stream::default();
    let mut stderr = Utf8Stream::default();
    let named_events = process_events.flat_map(move |event| {
        // Capture these two guards, so that they live as long as the stream.
        let _guards = (&busy, &stdin_task);
        let batch = match event {
            Event::Stdout(chunk) => vec![text_event("stdout", &mut stdout, &chunk)],
            Event::Stderr(chunk) => vec![text_event("stderr", &mut stderr, &chunk)],
            // An empty chunk flushes an unfinished character from a decoder.
            Event::End(exit) => vec![
                text_event("stdout", &mut stdout, &[]),
                text_event("stderr", &mut stderr, &[]),
                Some(last_event(exit, denials.take())),
            ],
        };
        stream::iter(batch.into_iter().flatten())
    });
    Ok(EventStream(named_events.boxed()))
}

/// Decodes a chunk of output. Returns `None` if that gives no text yet.
fn text_event(name: &'static str, decoder: &mut Utf8Stream, chunk: &[u8]) -> Option<NamedEvent> {
    let text = decoder.decode(chunk);
    if text.is_empty() {
        return None;
    }
    Some(NamedEvent { name, data: json!({ "text": text }) })
}

/// Makes the `exit` or `error` event that ends a command's stream.
pub(super) fn last_event(exit: Result<Exit>, denials: Vec<Denial>) -> NamedEvent {
    match exit {
        Ok(exit) => {
            let mut data = json!(exit);
            data["timed_out"] = json!(exit.timed_out);
            data["denials"] = json!(denials);
            NamedEvent { name: "exit", data }
        }
        Err(failure) => NamedEvent { name: "error", data: json!(failure) },
    }
}

impl IntoResponse for EventStream {
    fn into_response(self) -> Response {
        // JSON escapes line breaks, so a command's output cannot forge an event.
        let events = self.0.map(|NamedEvent { name, data }| {
            Ok::<_, Infallible>(sse::Event::default().event(name).data(data.to_string()))
        });
        Sse::new(events).keep_alive(KeepAlive::new()).into_response()
    }
}

impl Describe for EventStream {
    fn describe(api: &mut Api) {
        let description = "Server-sent events with JSON data. `stdout` and `stderr` events have \
                           `text`. The last event is `exit`, with `exit_code`, `signal`, `limit`, \
                           `timed_out` and `denials`, or `error`, with `code` and `message`";
        api.add_response::<Value>("200", description, "text/event-stream");
    }
}
