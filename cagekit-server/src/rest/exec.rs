//! A command, with its output as server-sent events.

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
use crate::middleware::Caller;
use crate::service::events::{self as output, Event};
use crate::service::failure::Result;

/// A command. It is killed if the client leaves.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exec {
    command: Command,
    /// Its standard input.
    #[serde(default)]
    stdin: String,
    /// Variables to add.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Its working directory. A relative one starts at the workspace.
    cwd: Option<String>,
    /// When to kill it, if sooner than `call_timeout`.
    timeout: Option<Span>,
}

/// A script for `/bin/sh`, or a program and its arguments.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a script, or a list of a program and its arguments")]
enum Command {
    Script(String),
    Argv(Vec<String>),
}

pub(super) struct Events(BoxStream<'static, (&'static str, Value)>);

pub(super) async fn exec(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(exec): Json<Exec>,
) -> Result<Events> {
    let sandbox = &entry.handle;
    let seconds = exec.timeout.map(|timeout| timeout.duration().as_secs_f64());
    let timeout = bounded_timeout(seconds, sandbox.policy().call_timeout.duration())?;
    let program = match exec.command {
        Command::Script(script) => Program::Shell(script),
        Command::Argv(argv) => Program::Argv(argv),
    };
    let (busy, denials) = (sandbox.keep_busy(), sandbox.watch_denials());
    let spawn = sandbox.spawn(program).kill_after(Some(timeout));
    let mut process = output::placed(spawn, exec.env, exec.cwd).await?;
    let events = output::events(&mut process, Some(timeout));
    let feeding = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Some(mut stdin) = process.stdin.take() {
            // A command is free not to read it.
            let _ = stdin.write_all(exec.stdin.as_bytes()).await;
        }
        // The input has taken room until now.
        drop(caller);
    }));

    let (mut stdout, mut stderr) = (Utf8Stream::default(), Utf8Stream::default());
    let events = events.flat_map(move |event| {
        let _until_the_end = (&busy, &feeding);
        stream::iter(match event {
            Event::Stdout(piece) => [text("stdout", &mut stdout, &piece), None, None],
            Event::Stderr(piece) => [text("stderr", &mut stderr, &piece), None, None],
            Event::End(ending) => [
                text("stdout", &mut stdout, &[]),
                text("stderr", &mut stderr, &[]),
                Some(last_event(ending, denials.take())),
            ],
        })
    });
    Ok(Events(events.filter_map(async |event| event).boxed()))
}

fn text(
    name: &'static str,
    stream: &mut Utf8Stream,
    piece: &[u8],
) -> Option<(&'static str, Value)> {
    let text = stream.decode(piece);
    (!text.is_empty()).then(|| (name, json!({ "text": text })))
}

/// Its name and its data.
pub(super) fn last_event(ending: Result<Exit>, denials: Vec<Denial>) -> (&'static str, Value) {
    match ending {
        Ok(exit) => {
            let mut data = json!(exit);
            data["timed_out"] = json!(exit.timed_out);
            data["denials"] = json!(denials);
            ("exit", data)
        }
        Err(failure) => ("error", json!(failure)),
    }
}

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        // JSON has no line ends, so no output can pass for an event.
        let events = self.0.map(|(name, data)| {
            Ok::<_, Infallible>(sse::Event::default().event(name).data(data.to_string()))
        });
        Sse::new(events).keep_alive(KeepAlive::new()).into_response()
    }
}

impl Describe for Events {
    fn describe(api: &mut Api) {
        let description = "Events with JSON data: `stdout` and `stderr` have `text`. The last is \
                           `exit`, with `exit_code`, `signal`, `limit`, `timed_out` and `denials`, \
                           or `error`, with `code` and `message`";
        api.answers::<Value>("200", description, "text/event-stream");
    }
}
