//! The `file_write` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::Result;
use crate::text::quoted;

pub(super) struct FileWrite;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The file's path. A relative one starts at the workspace, and `~` is the home folder.
    path: String,
    /// The whole new content.
    content: String,
}

#[async_trait]
impl Tool for FileWrite {
    fn name(&self) -> &str {
        "file_write"
    }

    fn description(&self) -> &str {
        "Create a text file in the sandbox, or replace its content. Missing folders are made."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { path, content } = parse_arguments(arguments)?;
        sandbox.files().write(&path, &content).await?;
        let text = format!("Wrote {} bytes to {}.", content.len(), quoted(&path));
        Ok(ToolResult::text(text).with_details(json!({ "bytes": content.len() })))
    }
}
