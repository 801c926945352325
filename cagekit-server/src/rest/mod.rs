//! The REST API.
//!
//! [`routes`] lists every route, and the other modules hold the handlers, by topic. `openapi`
//! builds the OpenAPI document from the handlers' signatures.
//!
//! Names and comments here are therefore public. A handler's name is its `operationId`, the name of
//! a body's type is its schema's name, and the doc comments on such a type are its descriptions.

mod archives;
mod code;
mod exec;
mod file_calls;
mod files;
mod logs;
mod openapi;
mod parameters;
mod pausing;
mod processes;
mod sandboxes;
mod snapshots;
mod status;
mod terminal;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use self::openapi::Api;
use crate::http::status::status_code;
use crate::service::app::App;
use crate::service::failure::{Failure, FailureKind};

/// The only route that needs no token.
pub(crate) const HEALTH_PATH: &str = "/healthz";

pub(crate) fn routes() -> Router<Arc<App>> {
    let v1 = |path: &str| format!("/api/v1/{path}");
    let sandbox = |path: &str| v1(&format!("sandboxes/{{id}}{path}"));
    Api::new()
        .get(HEALTH_PATH, status::health, "Check that the server is up")
        .get("/metrics", status::metrics, "Read the Prometheus metrics")
        .get(&v1("tools"), tools::list_tools, "List a profile's tools")
        .post(&v1("sandboxes"), sandboxes::create_sandbox, "Start a sandbox")
        .get(&v1("sandboxes"), sandboxes::list_sandboxes, "List your sandboxes, oldest first")
        .get(&sandbox(""), sandboxes::get_sandbox, "Describe a sandbox")
        .delete(&sandbox(""), sandboxes::delete_sandbox, "Close a sandbox")
        .post(&sandbox("/close_after"), sandboxes::close_after, "Close a sandbox after a delay")
        .post(&sandbox("/ports/{port}"), sandboxes::open_port, "Get the address of a port inside")
        .get(&sandbox("/tools"), tools::list_sandbox_tools, "List a sandbox's tools")
        .post(&sandbox("/tools/execute"), tools::execute_tool, "Run a model's tool call")
        .get(&sandbox("/logs"), logs::read_logs, "Read a page of the audit log")
        .get(&sandbox("/files/{*path}"), files::read_file, "Read a file")
        .put(&sandbox("/files/{*path}"), files::write_file, "Write a file, creating its folders")
        .delete(&sandbox("/files/{*path}"), file_calls::remove_file, "Remove a file or a folder")
        .get(&sandbox("/list"), file_calls::list_files, "List a folder")
        .get(&sandbox("/stat"), file_calls::stat_file, "Describe a file")
        .post(&sandbox("/rename"), file_calls::rename_file, "Give a file another path")
        .post(&sandbox("/make_dir"), file_calls::make_dir, "Make a folder, and those above it")
        .post(&sandbox("/edit"), file_calls::edit_file, "Replace exact text in a file")
        .post(&sandbox("/search"), file_calls::search_files, "Find lines, or files by name")
        .get(&sandbox("/archive"), archives::download_folder, "Read a folder as a tar file")
        .put(&sandbox("/archive"), archives::upload_folder, "Unpack a tar file into a folder")
        .post(
            &sandbox("/code"),
            code::run_code,
            "Run a cell in an interpreter that keeps its state",
        )
        .delete(
            &sandbox("/contexts/{context}"),
            code::close_context,
            "End a context's interpreters",
        )
        .post(&sandbox("/install"), code::install, "Install packages")
        .post(&sandbox("/processes"), processes::start_process, "Start a background process")
        .get(&sandbox("/processes"), processes::list_processes, "List the background processes")
        .post(&sandbox("/processes/{process}/read"), processes::read_process, "Take new output")
        .delete(&sandbox("/processes/{process}"), processes::kill_process, "Kill a process")
        .post(&sandbox("/exec"), exec::exec, "Run a command, and stream its output")
        .get(&sandbox("/terminal"), terminal::terminal, "Open a terminal, as a WebSocket")
        .post(&sandbox("/pause"), pausing::pause, "Stop every process")
        .post(&sandbox("/resume"), pausing::resume, "Continue the processes after a pause")
        .get(&sandbox("/usage"), pausing::get_usage, "Read what a sandbox has used")
        .post(&sandbox("/snapshot"), snapshots::take_snapshot, "Take a snapshot")
        .post(&sandbox("/restore"), snapshots::restore, "Restore a snapshot's files")
        .post(&sandbox("/diff"), snapshots::diff, "Compare the workspace with a snapshot")
        .post(&sandbox("/fork"), sandboxes::fork, "Start a sandbox with a copy of the files")
        .get(&v1("snapshots"), snapshots::list_snapshots, "List your snapshots, oldest first")
        .get(&v1("snapshots/{snapshot}"), snapshots::get_snapshot, "Describe a snapshot")
        .post(&v1("snapshots/{snapshot}/verify"), snapshots::verify_snapshot, "Look for damage")
        .get(
            &v1("snapshots/{snapshot}/archive"),
            snapshots::export_snapshot,
            "Read it as a tar file",
        )
        .delete(&v1("snapshots/{snapshot}"), snapshots::delete_snapshot, "Delete a snapshot")
        .into_router_with_document("/openapi.json")
}

/// A JSON response. The status is part of the type, so that the OpenAPI document can state it.
struct Reply<T, const STATUS: u16 = 200>(T);

impl<T: Serialize, const STATUS: u16> IntoResponse for Reply<T, STATUS> {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(STATUS).unwrap_or_default();
        (status, axum::Json(self.0)).into_response()
    }
}

/// The body of every error response.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Refusal")]
struct ErrorBody {
    error: Failure,
}

pub(crate) fn error_response(failure: &Failure) -> Response {
    (status_code(failure), axum::Json(ErrorBody { error: failure.clone() })).into_response()
}

pub(crate) fn unknown_route() -> Failure {
    Failure::not_found("there is no such route; see /openapi.json")
}

pub(crate) async fn wrong_method() -> Failure {
    let message = "the route does not take this method; see the header `Allow`";
    Failure::new(FailureKind::WrongMethod, "WrongMethod", message)
}
