//! A model's tools.

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::Builder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Reply;
use crate::http::body;
use crate::http::extract::{Json, Query, Sandbox};
use crate::middleware::Caller;
use crate::service::failure::Result;
use crate::service::profiles;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    /// One of the server's profiles. The default is `default`.
    profile: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tools {
    tools: Vec<ToolDefinition>,
}

/// A tool as a model's API wants it described.
#[derive(Serialize, JsonSchema)]
struct ToolDefinition {
    name: String,
    description: String,
    /// The JSON Schema of its arguments.
    input_schema: Value,
}

pub(super) async fn list_tools(
    caller: Caller,
    Query(choice): Query<Choice>,
) -> Result<Reply<Tools>> {
    let profile =
        caller.tenant.profiles.get(choice.profile.as_deref().unwrap_or(profiles::DEFAULT))?;
    let tools = Builder::from(profile.clone()).tool_definitions()?.into_iter().map(|tool| {
        let cagekit::ToolDefinition { name, description, input_schema, .. } = tool;
        ToolDefinition { name, description, input_schema }
    });
    Ok(Reply(Tools { tools: tools.collect() }))
}

/// A model's call.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolCall {
    /// The tool's name.
    tool: String,
    /// A JSON object, or the text of one.
    #[serde(default)]
    arguments: Value,
}

/// A tool's answer. A refusal or a wrong argument is one too, for the model to read.
#[derive(Serialize, JsonSchema)]
pub(super) struct ToolResult {
    /// What to show the model.
    text: String,
    /// Whether the call failed or was refused.
    is_error: bool,
    /// Facts for the program, such as an exit code.
    details: Value,
    /// PNG images, in base64.
    images: Vec<String>,
}

pub(super) async fn execute_tool(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(call): Json<ToolCall>,
) -> Result<Reply<ToolResult>> {
    if let Value::String(unparsed) = &call.arguments {
        caller.take_room(body::weight(unparsed.as_bytes())?)?;
    }
    let cagekit::ToolResult { text, is_error, details, images, .. } =
        entry.handle.call_tool(&call.tool, call.arguments).await?;
    let images = images.iter().map(|image| BASE64_STANDARD.encode(image)).collect();
    Ok(Reply(ToolResult { text, is_error, details, images }))
}
