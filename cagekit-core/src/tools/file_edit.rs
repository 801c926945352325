//! The `file_edit` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::text::quoted;
use crate::{Edit, Result};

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
    /// The file's encoding, such as `windows-1252` or `shift_jis`, if it is not UTF-8.
    encoding: Option<String>,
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
        let Arguments { path, old, new, replace_all, encoding } = parse_arguments(arguments)?;
        let all = replace_all.unwrap_or(false);
        let edit = Edit { old: &old, new: &new, all, encoding: encoding.as_deref() };
        let count = sandbox.files().edit_with(&path, edit).await?;

        let mut text = format!("Made {count} replacement(s) in {}.", quoted(&path));
        if count == 0 {
            text += " The new text is the same as the old.";
        }
        Ok(ToolResult::text(text).with_details(json!({ "replacements": count })))
    }
}
