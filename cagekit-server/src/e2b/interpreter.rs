//! E2B's code interpreter, which at E2B is a Jupyter server inside the sandbox.
//!
//! Here the cells run in the library's own interpreters. The answer to `/execute` is a stream of JSON,
//! with one message on each line.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use cagekit::{CellEvent, CodeOutput, Error, FileKind, Language, RichResult, Surroundings};
use cagekit_core::text::quoted;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::connect::empty_response;
use super::target::{TargetAndUser, TargetSandbox};
use super::{paths, unsupported};
use crate::http::extract::{Json, OnlyParameter};
use crate::service::caller::Caller;
use crate::service::code::form_as_json;
use crate::service::contexts::{Context, RunningCell};
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, Result};
use crate::service::streams::produced_by;

/// How long the start of a line waits for its end. Clients show each message as a line of its own.
const LINE_DELAY: Duration = Duration::from_millis(50);
const MAX_TEXT_BYTES: usize = 64 << 10;
/// The SDKs give up on an answer that has not begun, so it begins after this long at the latest.
const MAX_START_DELAY: Duration = Duration::from_secs(1);

/// The fields of a result, by MIME type. The other types go in `extra`.
const RESULT_FIELDS: [(&str, &str); 10] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/markdown", "markdown"),
    ("text/latex", "latex"),
    ("image/svg+xml", "svg"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("application/pdf", "pdf"),
    ("application/json", "json"),
    ("application/javascript", "javascript"),
];

fn parse_language(name: Option<&str>) -> Result<Language> {
    let Some(name) = name else { return Ok(Language::Python) };
    name.parse().map_err(|_| unsupported(format!("the language {}", quoted(name))))
}

#[derive(Deserialize)]
pub(super) struct ExecuteRequest {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
}

pub(super) async fn execute(
    caller: Caller,
    TargetSandbox(entry): TargetSandbox,
    Json(request): Json<ExecuteRequest>,
) -> Result<Response> {
    let context = match (request.context_id, &request.language) {
        (Some(_), Some(_)) => {
            return Err(Failure::invalid("there is both a context and a language", "give one"));
        }
        (Some(id), None) => id,
        (None, language) => entry.contexts.default_id(parse_language(language.as_deref())?)?,
    };
    let surroundings =
        Surroundings { env: request.env_vars.unwrap_or_default(), ..Default::default() };
    let cell = entry.contexts.run(&entry.handle, &context, request.code, surroundings, caller)?;

    // A cell that is refused gives an error status. A later failure aborts the connection, after which
    // the SDKs ask whether the sandbox still runs.
    let mut messages = produced_by(|messages| report(cell, messages)).fuse();
    let first =
        tokio::time::timeout(MAX_START_DELAY, messages.try_next()).await.unwrap_or(Ok(None))?;
    let lines =
        stream::iter(first.map(Ok)).chain(messages).map_ok(|message| format!("{message}\n"));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn report(mut cell: RunningCell, messages: mpsc::Sender<Value>) -> Result<()> {
    let mut next = cell.events.recv().await;
    while let Some(event) = next.take() {
        let message = match event {
            CellEvent::Display(forms) => result_message(forms, false),
            CellEvent::Value(forms) => result_message(forms, true),
            text => {
                let (message, following) = text_message(text, &mut cell.events).await;
                next = following;
                message
            }
        };
        let _ = messages.send(message).await;
        if next.is_none() {
            next = cell.events.recv().await;
        }
    }

    let output = cell.result.await.map_err(Failure::internal)??;
    for message in last_messages(output, cell.number) {
        let _ = messages.send(message).await;
    }
    Ok(())
}

/// Makes a message of some text, with the rest of its line if that follows soon. Also returns the next
/// event, if another kind has come meanwhile.
async fn text_message(
    mut event: CellEvent,
    events: &mut mpsc::Receiver<CellEvent>,
) -> (Value, Option<CellEvent>) {
    let deadline = tokio::time::Instant::now() + LINE_DELAY;
    let mut following = None;
    while let CellEvent::Stdout(text) | CellEvent::Stderr(text) = &event
        && !text.ends_with('\n')
        && text.len() < MAX_TEXT_BYTES
        && following.is_none()
        && let Ok(Some(more)) = tokio::time::timeout_at(deadline, events.recv()).await
    {
        match (&mut event, more) {
            (CellEvent::Stdout(text), CellEvent::Stdout(more))
            | (CellEvent::Stderr(text), CellEvent::Stderr(more)) => *text += &more,
            (_, other) => following = Some(other),
        }
    }

    let message = match event {
        CellEvent::Stderr(text) => stream_message("stderr", text),
        CellEvent::Stdout(text) => stream_message("stdout", text),
        CellEvent::Display(forms) | CellEvent::Value(forms) => result_message(forms, false),
    };
    (message, following)
}

fn stream_message(stream: &str, text: String) -> Value {
    let nanoseconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    json!({ "type": stream, "text": text, "timestamp": nanoseconds })
}

fn result_message(forms: RichResult, is_value: bool) -> Value {
    let mut message = json!({ "type": "result", "is_main_result": is_value, "extra": {} });
    for (mime_type, data) in forms {
        let mut data = form_as_json(data);
        match RESULT_FIELDS.iter().find(|(known, _)| *known == mime_type) {
            Some((_, field)) => {
                if *field == "text" {
                    data = without_quotes(data.as_str().unwrap_or_default()).into();
                }
                message[field] = data;
            }
            None => message["extra"][mime_type] = data,
        }
    }
    message
}

/// E2B gives the text of a string without the quotes that its language prints around it.
fn without_quotes(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or_else(|| inside('"')).unwrap_or(text)
}

fn last_messages(output: CodeOutput, cell_number: u64) -> Vec<Value> {
    let mut messages = Vec::new();
    // E2B's messages have no field for these two, and neither may pass in silence.
    if output.has_lost_results {
        messages.push(stream_message("stderr", "[cagekit: a result was too large]\n".to_owned()));
    }
    if output.state_lost {
        let note = "[cagekit: the interpreter has ended, and its variables are gone]\n";
        messages.push(stream_message("stderr", note.to_owned()));
    }
    if let Some(error) = output.error {
        messages.push(json!({
            "type": "error",
            "name": error.name,
            "value": error.message,
            "traceback": error.traceback,
        }));
    }
    messages.push(json!({ "type": "number_of_executions", "execution_count": cell_number }));
    messages.push(json!({ "type": "end_of_execution" }));
    messages
}

#[derive(Deserialize)]
pub(super) struct NewContext {
    language: Option<String>,
    cwd: Option<String>,
}

fn describe(entry: &SandboxEntry, context: Context) -> Value {
    let language = match context.language {
        Language::Node => "javascript".to_owned(),
        other => other.to_string(),
    };
    let cwd = context.cwd.as_deref().unwrap_or(entry.handle.workdir());
    json!({ "id": context.id, "language": language, "cwd": cwd })
}

pub(super) async fn create_context(
    TargetAndUser(entry, user): TargetAndUser,
    Json(request): Json<NewContext>,
) -> Result<axum::Json<Value>> {
    let language = parse_language(request.language.as_deref())?;
    let sandbox = &entry.handle;
    let cwd = request.cwd.map(|cwd| paths::checked_absolute(sandbox, &user, &cwd)).transpose()?;
    if let Some(cwd) = &cwd
        && !sandbox.files().stat(cwd).await.is_ok_and(|file| file.kind == FileKind::Directory)
    {
        let cause = format!("the sandbox has no folder {}", quoted(cwd));
        return Err(Error::invalid_argument(cause, "make it first").into());
    }
    Ok(axum::Json(describe(&entry, entry.contexts.create(language, cwd)?)))
}

pub(super) async fn list_contexts(TargetSandbox(entry): TargetSandbox) -> axum::Json<Vec<Value>> {
    axum::Json(entry.contexts.list().into_iter().map(|context| describe(&entry, context)).collect())
}

pub(super) async fn restart_context(
    TargetSandbox(entry): TargetSandbox,
    OnlyParameter(id): OnlyParameter,
) -> Result<axum::Json<Value>> {
    entry.contexts.restart(&entry.handle, &id).await?;
    Ok(empty_response())
}

pub(super) async fn remove_context(
    TargetSandbox(entry): TargetSandbox,
    OnlyParameter(id): OnlyParameter,
) -> Result<axum::Json<Value>> {
    entry.contexts.remove(&entry.handle, &id).await?;
    Ok(empty_response())
}
