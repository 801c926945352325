//! Runs a cell of code for a client, within what its profile allows.

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::policy::{Size, Span};
use cagekit::{CodeOutput, Language, MimeData, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::SandboxEntry;
use super::failure::Result;

/// A cell of code, for an interpreter that keeps its state between cells.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CellRequest {
    pub(crate) code: String,
    /// The default is `python`.
    pub(crate) language: Option<Language>,
    /// Each context has interpreters and variables of its own.
    pub(crate) context: Option<String>,
    /// When to interrupt the cell. The default is the sandbox's `call_timeout`.
    pub(crate) timeout: Option<Span>,
    /// How much of each stream to keep. The sandbox's `max_output` is the default and the maximum.
    pub(crate) max_output: Option<Size>,
}

pub(crate) async fn run(entry: &SandboxEntry, request: CellRequest) -> Result<CodeOutput> {
    let sandbox = &entry.handle;
    let mut cell = sandbox.run_code(request.code).language(request.language.unwrap_or_default());
    if let Some(context) = request.context {
        cell = cell.context(context);
    }
    if let Some(timeout) = request.timeout {
        cell = cell.timeout(timeout);
    }
    // The output is kept in the server's memory, so a client cannot ask for more than its profile has.
    if let Some(size) = request.max_output.filter(|&size| size < sandbox.policy().max_output) {
        cell = cell.max_output(size);
    }
    entry.unless_overfull(cell.into_future()).await
}

/// Returns one form of a result as JSON, with an image in base64.
pub(crate) fn form_as_json(data: MimeData) -> Value {
    match data {
        MimeData::Text(text) => text.into(),
        MimeData::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        MimeData::Json(value) => value,
        _ => Value::Null,
    }
}
