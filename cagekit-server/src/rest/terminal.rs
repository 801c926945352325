//! A terminal over a WebSocket.

use std::num::NonZeroU16;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use cagekit::{DenialWatch, Process};
use futures_util::stream::{BoxStream, SplitStream};
use futures_util::{SinkExt, StreamExt};
use schemars::JsonSchema;
use serde::Deserialize;

use super::exec::last_event;
use super::openapi::{Api, Describe};
use crate::http::body;
use crate::http::extract::{Query, Sandbox};
use crate::service::events::{self as output, Event};
use crate::service::failure::{Failure, Result};

const SHELL: &str = "command -v bash >/dev/null && exec bash || exec sh";
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// A write is what finds a client that has vanished.
const PING_PERIOD: Duration = Duration::from_secs(15);
const CLOSING_TIME: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Screen {
    /// A script for `/bin/sh`. The default is an interactive shell.
    command: Option<String>,
    /// The default is 80.
    columns: Option<NonZeroU16>,
    /// The default is 24.
    rows: Option<NonZeroU16>,
}

/// A client's text message.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Control {
    Input { text: String },
    Resize { columns: NonZeroU16, rows: NonZeroU16 },
}

pub(super) struct Handshake(WebSocketUpgrade);

pub(super) struct Upgraded(Response);

pub(super) async fn terminal(
    Sandbox(entry): Sandbox,
    Query(screen): Query<Screen>,
    Handshake(handshake): Handshake,
) -> Result<Upgraded> {
    let sandbox = &entry.handle;
    let (columns, rows) = (screen.columns.map_or(80, u16::from), screen.rows.map_or(24, u16::from));
    let (busy, denials) = (sandbox.keep_busy(), sandbox.watch_denials());
    let script = screen.command.as_deref().unwrap_or(SHELL);
    let mut process = sandbox.spawn(script).pty(columns, rows).await?;
    let events = output::events(&mut process, None);
    let handshake = handshake.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Ok(Upgraded(handshake.on_upgrade(async move |socket| {
        relay(socket, process, events, denials).await;
        drop(busy);
    })))
}

async fn relay(
    socket: WebSocket,
    process: Process,
    mut events: BoxStream<'static, Event>,
    denials: DenialWatch,
) {
    let (mut to_client, mut from_client) = socket.split();
    let showing = async {
        loop {
            let message = match tokio::time::timeout(PING_PERIOD, events.next()).await {
                Ok(Some(Event::Stdout(piece) | Event::Stderr(piece))) => Message::Binary(piece),
                Ok(Some(Event::End(ending))) => return Some(ending),
                Ok(None) => return None,
                Err(_) => Message::Ping(Default::default()),
            };
            to_client.send(message).await.ok()?;
        }
    };
    let ending = tokio::select! {
        ending = showing => ending,
        typed = type_in(&mut from_client, process) => typed.err().map(Err),
    };
    drop(events);
    if let Some(ending) = ending {
        let (name, mut data) = last_event(ending, denials.take());
        data["type"] = name.into();
        let _ = to_client.send(Message::text(data.to_string())).await;
    }
    // To close with its answer unread would reset the connection, and could lose the last output.
    if to_client.close().await.is_ok() {
        let answer = async { while let Some(Ok(_)) = from_client.next().await {} };
        let _ = tokio::time::timeout(CLOSING_TIME, answer).await;
    }
}

/// Ends when the client leaves.
async fn type_in(client: &mut SplitStream<WebSocket>, mut process: Process) -> Result<()> {
    while let Some(message) = client.next().await {
        let unreadable = |error| Failure::invalid(error, "send messages of at most 1 MiB");
        // If the process takes no more, its end is on the way.
        match message.map_err(unreadable)? {
            Message::Binary(keys) => drop(process.write(keys).await),
            Message::Text(text) => match control(&text)? {
                Control::Input { text } => drop(process.write(text).await),
                Control::Resize { columns, rows } => process.resize(columns.get(), rows.get()),
            },
            Message::Close(_) => break,
            Message::Ping(_) | Message::Pong(_) => {}
        }
    }
    Ok(())
}

fn control(message: &str) -> Result<Control> {
    body::weight(message.as_bytes())?;
    serde_json::from_str(message).map_err(|why| Failure::invalid(why, "send keys as binary"))
}

impl<S: Sync> FromRequestParts<S> for Handshake {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let handshake = WebSocketUpgrade::from_request_parts(parts, &()).await;
        handshake.map(Self).map_err(|why| Failure::invalid(why, "connect with a WebSocket client"))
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
        let description = "A WebSocket. Binary messages are keys and output. A text message is JSON \
                           with a `type`: `input` (`text`) or `resize` (`columns`, `rows`) from the \
                           client, and `exit` or `error` from the server, as for `exec`";
        api.answers_nothing("101", description);
    }
}
