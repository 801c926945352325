//! Runs a command on a pseudo-terminal, and connects it to a WebSocket.

use std::num::NonZeroU16;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use cagekit::{DenialWatch, Exit, Process};
use futures_util::stream::{BoxStream, SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use schemars::JsonSchema;
use serde::Deserialize;

use super::exec::{NamedEvent, last_event};
use super::openapi::{Api, Describe};
use crate::http::body;
use crate::http::extract::{Query, Sandbox};
use crate::service::events::{self, Event};
use crate::service::failure::{Failure, Result};

const DEFAULT_SCRIPT: &str = "command -v bash >/dev/null && exec bash || exec sh";
const DEFAULT_COLUMNS: u16 = 80;
const DEFAULT_ROWS: u16 = 24;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// A quiet terminal sends a ping this often, because only a write detects a client that has
/// vanished.
const PING_INTERVAL: Duration = Duration::from_secs(15);
/// How long to wait for the client's reply to a close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TerminalQuery {
    /// A script for `/bin/sh`. The default is an interactive shell.
    command: Option<String>,
    /// The terminal's width. The default is 80.
    columns: Option<NonZeroU16>,
    /// The terminal's height. The default is 24.
    rows: Option<NonZeroU16>,
}

/// A text message from the client.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum ControlMessage {
    Input { text: String },
    Resize { columns: NonZeroU16, rows: NonZeroU16 },
}

/// A WebSocket handshake. Unlike axum's extractor, this one rejects with a [`Failure`].
pub(super) struct Handshake(WebSocketUpgrade);

/// The response that accepts a handshake.
pub(super) struct Upgraded(Response);

pub(super) async fn terminal(
    Sandbox(entry): Sandbox,
    Query(query): Query<TerminalQuery>,
    Handshake(handshake): Handshake,
) -> Result<Upgraded> {
    let sandbox = &entry.handle;
    let script = query.command.as_deref().unwrap_or(DEFAULT_SCRIPT);
    let columns = query.columns.map_or(DEFAULT_COLUMNS, u16::from);
    let rows = query.rows.map_or(DEFAULT_ROWS, u16::from);

    let busy = sandbox.keep_busy();
    let denials = sandbox.watch_denials();
    let mut process = sandbox.spawn(script).pty(columns, rows).await?;
    let events = events::stream(&mut process, None);

    let handshake = handshake.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Ok(Upgraded(handshake.on_upgrade(async move |socket| {
        relay(socket, process, events, denials).await;
        drop(busy);
    })))
}

/// Relays both directions until the process ends or the client leaves, and then closes the socket.
async fn relay(
    socket: WebSocket,
    process: Process,
    mut events: BoxStream<'static, Event>,
    denials: DenialWatch,
) {
    let (mut to_client, mut from_client) = socket.split();
    let outcome = tokio::select! {
        exit = forward_output(&mut events, &mut to_client) => exit,
        result = forward_input(&mut from_client, process) => match result {
            Ok(()) => None,
            Err(failure) => Some(Err(failure)),
        },
    };
    // Dropping the events kills the process, if it is still running.
    drop(events);

    if let Some(outcome) = outcome {
        let NamedEvent { name, mut data } = last_event(outcome, denials.take());
        data["type"] = name.into();
        let _ = to_client.send(Message::text(data.to_string())).await;
    }

    // Read the client's reply to the close frame. Closing the socket with unread data would reset
    // the connection, and the client could lose the last output.
    if to_client.close().await.is_ok() {
        let read_to_end = async { while let Some(Ok(_)) = from_client.next().await {} };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, read_to_end).await;
    }
}

/// Sends the process's output to the client. Returns how the process ended, or `None` if the client
/// left first.
async fn forward_output(
    events: &mut BoxStream<'static, Event>,
    client: &mut SplitSink<WebSocket, Message>,
) -> Option<Result<Exit>> {
    loop {
        let message = match tokio::time::timeout(PING_INTERVAL, events.next()).await {
            Ok(Some(Event::Stdout(chunk) | Event::Stderr(chunk))) => Message::Binary(chunk),
            Ok(Some(Event::End(exit))) => return Some(exit),
            Ok(None) => return None,
            Err(_) => Message::Ping(Default::default()),
        };
        client.send(message).await.ok()?;
    }
}

/// Passes the client's input and resizes to the process, until the client leaves.
async fn forward_input(client: &mut SplitStream<WebSocket>, mut process: Process) -> Result<()> {
    while let Some(message) = client.next().await {
        let message =
            message.map_err(|error| Failure::invalid(error, "send messages of at most 1 MiB"))?;
        // A failed write is ignored. The process is then ending, and `forward_output` reports that.
        match message {
            Message::Binary(keys) => {
                let _ = process.write(keys).await;
            }
            Message::Text(text) => match parse_control_message(&text)? {
                ControlMessage::Input { text } => {
                    let _ = process.write(text).await;
                }
                ControlMessage::Resize { columns, rows } => {
                    process.resize(columns.get(), rows.get());
                }
            },
            Message::Close(_) => break,
            Message::Ping(_) | Message::Pong(_) => {}
        }
    }
    Ok(())
}

fn parse_control_message(text: &str) -> Result<ControlMessage> {
    // Only the estimate's limit on the number of values matters here.
    body::estimate_parsed_size(text.as_bytes())?;
    serde_json::from_str(text).map_err(|error| Failure::invalid(error, "send keys as binary"))
}

impl<S: Sync> FromRequestParts<S> for Handshake {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match WebSocketUpgrade::from_request_parts(parts, &()).await {
            Ok(upgrade) => Ok(Self(upgrade)),
            Err(error) => Err(Failure::invalid(error, "connect with a WebSocket client")),
        }
    }
}

impl IntoResponse for Upgraded {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Handshake {}

impl Describe for Upgraded {
    fn describe(api: &mut Api) {
        let description = "A WebSocket. Binary messages are keystrokes from the client and output \
                           from the server. A text message is JSON with a `type`. The client may \
                           send `input` (with `text`) and `resize` (with `columns` and `rows`). \
                           The server ends with `exit` or `error`, as for `exec`";
        api.add_empty_response("101", description);
    }
}
