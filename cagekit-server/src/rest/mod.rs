//! The REST API.

mod exec;
mod files;
mod logs;
mod openapi;
mod sandboxes;
mod snapshots;
mod status;
mod terminal;
mod tools;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use self::openapi::Api;
use crate::middleware::HEALTH;
use crate::service::app::App;
use crate::service::failure::Failure;

pub(crate) fn routes() -> Router<Arc<App>> {
    let v1 = |path: &str| format!("/api/v1/{path}");
    let one = |path: &str| v1(&format!("sandboxes/{{id}}{path}"));
    Api::new()
        .get(HEALTH, status::health, "See that the server is up")
        .get("/metrics", status::metrics, "Read the Prometheus metrics")
        .get(&v1("tools"), tools::list_tools, "List a profile's tools")
        .post(&v1("sandboxes"), sandboxes::create_sandbox, "Start a sandbox")
        .get(&v1("sandboxes"), sandboxes::list_sandboxes, "List your sandboxes, oldest first")
        .get(&one(""), sandboxes::get_sandbox, "Describe a sandbox")
        .delete(&one(""), sandboxes::delete_sandbox, "Close a sandbox")
        .post(&one("/tools/execute"), tools::execute_tool, "Make a model's tool call")
        .get(&one("/logs"), logs::read_logs, "Read a page of the audit log")
        .get(&one("/files/{*path}"), files::read_file, "Read a file")
        .put(&one("/files/{*path}"), files::write_file, "Write a file, and make its folders")
        .post(&one("/exec"), exec::exec, "Run a command, and stream its output")
        .get(&one("/terminal"), terminal::terminal, "Open a terminal, as a WebSocket")
        .post(&one("/snapshot"), snapshots::take_snapshot, "Keep the workspace's files")
        .post(&one("/restore"), snapshots::restore, "Go back to a snapshot's files")
        .post(&one("/diff"), snapshots::diff, "Compare the workspace with a snapshot")
        .post(&one("/fork"), sandboxes::fork, "Start a sandbox with a copy of the workspace")
        .get(&v1("snapshots"), snapshots::list_snapshots, "List your snapshots, oldest first")
        .delete(&v1("snapshots/{snapshot}"), snapshots::delete_snapshot, "Delete a snapshot")
        .with_document_at("/openapi.json")
}

/// A JSON answer.
struct Reply<T, const STATUS: u16 = 200>(T);

impl<T: Serialize, const STATUS: u16> IntoResponse for Reply<T, STATUS> {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(STATUS).unwrap_or_default(), axum::Json(self.0)).into_response()
    }
}

/// The body of every answer that is not a success.
#[derive(Serialize, schemars::JsonSchema)]
struct Refusal {
    error: Failure,
}

pub(crate) fn refusal(failure: &Failure) -> Response {
    (failure.status, axum::Json(Refusal { error: failure.clone() })).into_response()
}

pub(crate) fn unknown_route() -> Failure {
    Failure::not_found("there is no such route; see /openapi.json")
}

pub(crate) async fn wrong_method() -> Failure {
    let message = "the route does not take this method; see the header `Allow`";
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "WrongMethod", message)
}

pub(crate) fn timestamp(time: SystemTime) -> String {
    // Formatting panics outside this range, and a sandbox chooses its files' times.
    let latest = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_micros(time.clamp(SystemTime::UNIX_EPOCH, latest)).to_string()
}
