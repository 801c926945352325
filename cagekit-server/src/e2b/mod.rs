//! E2B's protocol, as its SDKs speak it: a REST API for sandboxes, and Connect calls into each.

mod commands;
mod connect;
mod control;
mod files;
mod filesystem;
mod form;
mod inside;
mod listing;
mod process;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, NoContent, Response};
use axum::routing::{get, post};
use cagekit_core::text::quoted;
use serde_json::json;

pub(crate) use self::commands::Commands;
use crate::middleware::header;
use crate::service::app::App;
use crate::service::failure::Failure;

pub(crate) const API_KEY: &str = "x-api-key";
pub(crate) const SANDBOX_ID: &str = "e2b-sandbox-id";
pub(crate) const SANDBOX_TOKEN: &str = "x-access-token";

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v2/sandboxes", post(control::create).get(listing::list))
        .route("/v2/sandboxes/{id}/connect", post(control::connect))
        .route("/sandboxes", post(control::create))
        .route("/sandboxes/{id}", get(listing::describe).delete(control::kill))
        .route("/sandboxes/{id}/connect", post(control::connect))
        .route("/sandboxes/{id}/timeout", post(control::set_timeout))
        .route("/health", get(async |_: inside::Inside| NoContent))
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
}

/// The parts of the protocol. Each has its own form for an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plane {
    Control,
    Files,
    Call,
    Stream,
}

impl Plane {
    pub(crate) fn of(request: &Request) -> Option<Self> {
        let (headers, top) = (request.headers(), request.uri().path().split('/').nth(1));
        let is_stream = header(headers, CONTENT_TYPE.as_str()) == Some(connect::STREAM);
        match top.unwrap_or_default() {
            "process.Process" | "filesystem.Filesystem" if is_stream => Some(Self::Stream),
            "process.Process" | "filesystem.Filesystem" => Some(Self::Call),
            "files" | "health" => Some(Self::Files),
            "api" => None,
            "sandboxes" | "v2" => Some(Self::Control),
            _ => headers.contains_key(API_KEY).then_some(Self::Control),
        }
    }

    /// Where a sandbox's own token counts. Every route there takes its sandbox from the header that
    /// the token was checked against.
    pub(crate) fn is_inside_a_sandbox(self) -> bool {
        self != Self::Control
    }

    pub(crate) fn refusal(self, failure: &Failure) -> Response {
        let (status, message) = match self {
            Self::Call | Self::Stream => return connect::refusal(failure, self == Self::Stream),
            Self::Control if failure.is_about_a_missing_sandbox() => {
                (StatusCode::NOT_FOUND, message(failure))
            }
            Self::Files if failure.is_about_a_missing_sandbox() => {
                (StatusCode::BAD_GATEWAY, message(failure))
            }
            Self::Control | Self::Files => (failure.status, message(failure)),
        };
        let retry =
            [("should-retry", if failure.code == "RateLimited" { "true" } else { "false" })];
        let body = axum::Json(json!({ "code": status.as_u16(), "message": message }));
        (status, retry, body).into_response()
    }
}

/// The SDKs know that a sandbox is gone by these words.
fn message(failure: &Failure) -> String {
    match failure.is_about_a_missing_sandbox() {
        true => format!("The sandbox was not found: {failure}"),
        false => failure.to_string(),
    }
}

fn unsupported(what: impl std::fmt::Display) -> Failure {
    let message = format!("cagekit does not support {what}; its docs list what it does");
    Failure::new(StatusCode::NOT_IMPLEMENTED, "Unsupported", message)
}

pub(crate) fn unknown_call(request: &Request) -> Failure {
    unsupported(format!("E2B's call {} {}", request.method(), quoted(request.uri().path())))
}
