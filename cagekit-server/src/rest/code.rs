//! Runs cells of code, and installs packages.

use std::collections::BTreeMap;

use axum::response::NoContent;
use cagekit::{CodeError, Denial, Manager, RichResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Reply;
use super::parameters::ContextName;
use crate::http::extract::{Json, Sandbox};
use crate::service::code::{self, CellRequest, form_as_json};
use crate::service::failure::Result;

/// The result of a cell. A cell that raises an exception has one too.
#[derive(Serialize, JsonSchema)]
pub(super) struct CellResult {
    stdout: String,
    stderr: String,
    /// The value of the cell's last expression, as text.
    value: Option<String>,
    /// The exception's `name`, `message` and `traceback`.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    error: Option<CodeError>,
    /// What a notebook would show, each by MIME type. An image is in base64.
    results: Vec<Map<String, Value>>,
    truncated: bool,
    timed_out: bool,
    /// Whether the variables of earlier cells are gone.
    state_lost: bool,
    /// The limit that ended the interpreter.
    limit: Option<&'static str>,
    /// What the network policy refused meanwhile.
    #[schemars(with = "Vec<Map<String, Value>>")]
    denials: Vec<Denial>,
}

pub(super) async fn run_code(
    Sandbox(entry): Sandbox,
    Json(request): Json<CellRequest>,
) -> Result<Reply<CellResult>> {
    let output = code::run(&entry, request).await?;
    let as_json = |result: RichResult| {
        result.into_iter().map(|(mime_type, data)| (mime_type, form_as_json(data))).collect()
    };
    Ok(Reply(CellResult {
        stdout: output.stdout,
        stderr: output.stderr,
        value: output.value,
        error: output.error,
        results: output.results.into_iter().map(as_json).collect(),
        truncated: output.truncated,
        timed_out: output.timed_out,
        state_lost: output.state_lost,
        limit: output.limit.map(|limit| limit.name()),
        denials: output.denials,
    }))
}

pub(super) async fn close_context(
    Sandbox(entry): Sandbox,
    ContextName(name): ContextName,
) -> Result<NoContent> {
    entry.handle.close_context(&name).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Install {
    packages: Vec<String>,
    #[serde(default)]
    manager: Manager,
}

/// How the package manager ended.
#[derive(Serialize, JsonSchema)]
pub(super) struct Installed {
    success: bool,
    exit_code: i32,
    stdout: String,
    stderr: String,
    /// What the network policy refused meanwhile.
    #[schemars(with = "Vec<Map<String, Value>>")]
    denials: Vec<Denial>,
}

pub(super) async fn install(
    Sandbox(entry): Sandbox,
    Json(request): Json<Install>,
) -> Result<Reply<Installed>> {
    let output =
        entry.unless_overfull(entry.handle.install(request.packages, request.manager)).await?;
    Ok(Reply(Installed {
        success: output.success(),
        exit_code: output.exit_code,
        stdout: output.stdout_text().into_owned(),
        stderr: output.stderr_text().into_owned(),
        denials: output.denials,
    }))
}
