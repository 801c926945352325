//! The `file_edit` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::Result;
use crate::text::quoted;

pub(super) struct FileEdit;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The file's path. A relative one starts at the workspace.
    path: String,
    /// The exact text to replace, with its indentation.
    old: String,
    /// The text to put in its place.
    new: String,
    /// Whether to replace it everywhere. Otherwise it must be there exactly once.
    replace_all: Option<bool>,
}

#[async_trait]
impl Tool for FileEdit {
    fn name(&self) -> &str {
        "file_edit"
    }

    fn description(&self) -> &str {
        "Replace exact text in a file. The file keeps its line ends, encoding and mode."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { path, old, new, replace_all } = parse_arguments(arguments)?;
        let count = match replace_all {
            Some(true) => sandbox.files().edit_all(&path, &old, &new).await?,
            _ => sandbox.files().edit(&path, &old, &new).await.map(|()| 1)?,
        };
        let text = format!("Made {count} replacement(s) in {}.", quoted(&path));
        Ok(ToolResult::text(text).with_details(json!({ "replacements": count })))
    }
}
