//! E2B's protocol, as its SDKs speak it.
//!
//! The protocol has two parts. A REST API manages sandboxes: `control` creates, forks, pauses and kills
//! them, `listing` and `metrics` describe them, and `snapshots` saves them.
//!
//! The other part is the calls into one sandbox, which at E2B go to its daemon, envd. `access` checks
//! the token of such a call, `target` finds its sandbox, `users` the user that it acts as, and `paths`
//! resolves paths in it. `files` transfers files over plain HTTP, with `multipart` for uploads.
//! `process`, `filesystem` and `watch` are RPC services over the Connect protocol, which `connect`
//! implements. `process_events` encodes a command's output. `interpreter` is the code interpreter.

mod access;
mod connect;
mod control;
mod files;
mod filesystem;
mod interpreter;
mod listing;
mod metrics;
mod multipart;
mod paths;
mod process;
mod process_events;
mod snapshots;
mod target;
mod users;
mod watch;

use std::fmt::Display;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use cagekit_core::text::quoted;
use serde_json::json;

pub(crate) use self::access::{SANDBOX_TOKEN_HEADER, authenticate};
use self::target::NamedSandbox;
use crate::http::headers::{API_KEY_HEADER, single_header};
use crate::http::status::status_code;
use crate::service::app::App;
use crate::service::failure::{Failure, FailureKind};

const SANDBOX_ID_HEADER: &str = "e2b-sandbox-id";
pub(crate) const TRAFFIC_TOKEN_HEADER: &str = "e2b-traffic-access-token";

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v2/sandboxes", post(control::create).get(listing::list))
        .route("/v2/sandboxes/{id}/connect", post(control::connect))
        .route("/sandboxes", post(control::create).fallback(unknown_route))
        .route("/sandboxes/metrics", get(unknown_route))
        .route("/sandboxes/{id}", get(listing::describe).delete(control::kill))
        .route("/sandboxes/{id}/connect", post(control::connect))
        .route("/sandboxes/{id}/timeout", post(control::set_timeout))
        .route("/sandboxes/{id}/pause", post(control::pause))
        .route("/sandboxes/{id}/metrics", get(metrics::read))
        .route("/sandboxes/{id}/fork", post(control::fork))
        .route("/sandboxes/{id}/snapshots", post(snapshots::create))
        .route("/snapshots", get(snapshots::list))
        .route("/templates/{*template}", delete(snapshots::delete).fallback(unknown_route))
        .route("/execute", post(interpreter::execute))
        .route("/contexts", post(interpreter::create_context).get(interpreter::list_contexts))
        .route("/contexts/{context}", delete(interpreter::remove_context))
        .route("/contexts/{context}/restart", post(interpreter::restart_context))
        .route("/health", get(health))
        .route("/files", get(files::read).post(files::write))
        .route("/process.Process/Start", post(process::start))
        .route("/process.Process/Connect", post(process::attach))
        .route("/process.Process/List", post(process::list))
        .route("/process.Process/Update", post(process::resize))
        .route("/process.Process/SendInput", post(process::send_input))
        .route("/process.Process/CloseStdin", post(process::close_stdin))
        .route("/process.Process/SendSignal", post(process::send_signal))
        .route("/filesystem.Filesystem/Stat", post(filesystem::stat))
        .route("/filesystem.Filesystem/ListDir", post(filesystem::list))
        .route("/filesystem.Filesystem/MakeDir", post(filesystem::make_folder))
        .route("/filesystem.Filesystem/Move", post(filesystem::rename))
        .route("/filesystem.Filesystem/Remove", post(filesystem::remove))
        .route("/filesystem.Filesystem/WatchDir", post(watch::stream))
        .route("/filesystem.Filesystem/CreateWatcher", post(watch::create))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(watch::take_events))
        .route("/filesystem.Filesystem/RemoveWatcher", post(watch::remove))
}

async fn unknown_route(request: Request) -> Failure {
    unknown_call(&request)
}

/// The SDKs take a 502 to mean that the sandbox is not running.
async fn health(NamedSandbox(entry): NamedSandbox) -> StatusCode {
    if entry.handle.is_paused() { StatusCode::BAD_GATEWAY } else { StatusCode::NO_CONTENT }
}

/// The part of E2B's protocol that a request belongs to. Each part has its own format for errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestKind {
    /// The REST API that manages sandboxes.
    Control,
    /// Plain HTTP into a sandbox: `/files`, `/health` and the code interpreter.
    SandboxHttp,
    /// Any other request that names a sandbox in its headers. None of them is supported.
    UnknownInSandbox,
    /// A Connect call with one response.
    UnaryRpc,
    /// A Connect call with a stream of responses.
    StreamingRpc,
}

impl RequestKind {
    /// Classifies a request. Returns `None` if it is not for E2B's protocol.
    pub(crate) fn of(request: &Request) -> Option<Self> {
        let headers = request.headers();
        let content_type = single_header(headers, CONTENT_TYPE.as_str());
        let is_stream = content_type == Some(connect::STREAM_CONTENT_TYPE);

        let first_segment = request.uri().path().split('/').nth(1).unwrap_or_default();
        match first_segment {
            "process.Process" | "filesystem.Filesystem" if is_stream => Some(Self::StreamingRpc),
            "process.Process" | "filesystem.Filesystem" => Some(Self::UnaryRpc),
            "files" | "health" | "execute" | "contexts" => Some(Self::SandboxHttp),
            "api" => None,
            "sandboxes" | "v2" => Some(Self::Control),
            _ if headers.contains_key(SANDBOX_ID_HEADER) => Some(Self::UnknownInSandbox),
            _ if headers.contains_key(API_KEY_HEADER) => Some(Self::Control),
            _ => None,
        }
    }

    /// Renders a failure as E2B's SDKs expect it for this kind of request.
    pub(crate) fn error_response(self, failure: &Failure) -> Response {
        let status = match self {
            Self::UnaryRpc => return connect::unary_error_response(failure),
            Self::StreamingRpc => return connect::streaming_error_response(failure),
            Self::Control if failure.is_sandbox_missing() => StatusCode::NOT_FOUND,
            Self::SandboxHttp if failure.is_sandbox_missing() => StatusCode::BAD_GATEWAY,
            _ => status_code(failure),
        };

        let should_retry = if failure.code == "RateLimited" { "true" } else { "false" };
        let body = json!({ "code": status.as_u16(), "message": error_message(failure) });
        (status, [("should-retry", should_retry)], axum::Json(body)).into_response()
    }
}

/// Returns a failure's message. The SDKs recognise a missing sandbox by the prefix that this adds.
fn error_message(failure: &Failure) -> String {
    if failure.is_sandbox_missing() {
        format!("The sandbox was not found: {failure}")
    } else {
        failure.to_string()
    }
}

fn unsupported(feature: impl Display) -> Failure {
    let message = format!("cagekit does not support {feature}; its docs list what it does");
    Failure::new(FailureKind::Unsupported, "Unsupported", message)
}

pub(crate) fn unknown_call(request: &Request) -> Failure {
    if let Err(failure) = target::refuse_other_port(request.headers()) {
        return failure;
    }
    unsupported(format!("E2B's call {} {}", request.method(), quoted(request.uri().path())))
}
