//! Encodes a command's events as the frames of E2B's process stream.

use axum::body::Bytes;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::{Busy, Exit};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::connect::{self, KEEP_ALIVE_INTERVAL, end_frame, message_frame};
use crate::service::commands::{Attachment, Command};
use crate::service::events::Event;
use crate::service::failure::{Failure, FailureKind};

/// Streams a command's events to one client, beginning with `start`.
///
/// The stream holds `busy`, so the sandbox does not count as idle while the client is attached.
pub(super) fn response(attachment: Attachment, busy: Busy) -> Response {
    let start = event_frame("start", json!({ "pid": attachment.command.pid }));
    let rest = stream::unfold((attachment, busy), async |(mut attachment, busy)| {
        let frame = match tokio::time::timeout(KEEP_ALIVE_INTERVAL, attachment.events.recv()).await
        {
            Ok(event) => encode(&attachment.command, &event?),
            Err(_) => event_frame("keepalive", json!({})),
        };
        Some((frame, (attachment, busy)))
    });
    connect::stream_response(stream::iter([start]).chain(rest))
}

/// Encodes one event. The end of a command also ends the stream.
fn encode(command: &Command, event: &Event) -> Bytes {
    match event {
        Event::Stdout(chunk) | Event::Stderr(chunk) if command.is_terminal => {
            data_frame("pty", chunk)
        }
        Event::Stdout(chunk) => data_frame("stdout", chunk),
        Event::Stderr(chunk) => data_frame("stderr", chunk),
        // At E2B the connection drops, and the SDKs then explain that in these words. A caller that
        // looks for them must find them here too.
        Event::End(Err(failure)) if failure.code == "SandboxClosed" => {
            let message = "the sandbox was killed or reached its end of life; start a new one";
            end_frame(Some(&Failure::new(failure.kind, failure.code, message)))
        }
        Event::End(Err(failure)) => end_frame(Some(failure)),
        Event::End(Ok(exit)) if exit.timed_out => {
            let message = "the command was killed at its timeout; give it a longer one";
            end_frame(Some(&Failure::new(FailureKind::TimedOut, "TimedOut", message)))
        }
        Event::End(Ok(exit)) => [exit_frame(exit), end_frame(None)].concat().into(),
    }
}

fn data_frame(stream_name: &str, chunk: &[u8]) -> Bytes {
    event_frame("data", json!({ stream_name: BASE64_STANDARD.encode(chunk) }))
}

fn exit_frame(exit: &Exit) -> Bytes {
    let status = match (exit.limit, exit.signal) {
        (Some(limit), _) => format!("met the `{limit}` limit"),
        (None, Some(signal)) => format!("signal {signal}"),
        (None, None) => format!("exit status {}", exit.exit_code),
    };
    let error = if exit.exit_code == 0 { None } else { Some(&status) };
    let details = json!({
        "exitCode": exit.exit_code,
        "exited": exit.signal.is_none(),
        "status": status,
        "error": error,
    });
    event_frame("end", details)
}

fn event_frame(name: &str, details: Value) -> Bytes {
    message_frame(&json!({ "event": { name: details } }))
}
