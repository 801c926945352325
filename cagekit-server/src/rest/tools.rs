//! Lists the tools to offer to a model, and runs the model's calls.

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::Builder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Reply;
use crate::http::body;
use crate::http::extract::{Json, Query, Sandbox};
use crate::service::caller::Caller;
use crate::service::failure::Result;
use crate::service::profiles;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolsQuery {
    /// One of the server's profiles. The default is `default`.
    profile: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tools {
    tools: Vec<ToolDefinition>,
}

/// A tool's description, in the form that models' APIs take.
#[derive(Serialize, JsonSchema)]
struct ToolDefinition {
    name: String,
    description: String,
    /// The JSON Schema of the tool's arguments.
    input_schema: Value,
}

pub(super) async fn list_tools(
    caller: Caller,
    Query(query): Query<ToolsQuery>,
) -> Result<Reply<Tools>> {
    let profile = query.profile.as_deref().unwrap_or(profiles::DEFAULT);
    let policy = caller.tenant.profile(profile)?;
    Ok(Reply(Builder::from(policy.clone()).tool_definitions()?.into()))
}

pub(super) async fn list_sandbox_tools(Sandbox(entry): Sandbox) -> Result<Reply<Tools>> {
    Ok(Reply(entry.handle.tool_definitions().into()))
}

impl From<Vec<cagekit::ToolDefinition>> for Tools {
    fn from(definitions: Vec<cagekit::ToolDefinition>) -> Self {
        let tools = definitions.into_iter().map(|tool| {
            let cagekit::ToolDefinition { name, description, input_schema, .. } = tool;
            ToolDefinition { name, description, input_schema }
        });
        Self { tools: tools.collect() }
    }
}

/// A tool call that a model has made.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolCall {
    /// The tool's name.
    tool: String,
    /// The arguments: a JSON object, or a string that contains one.
    #[serde(default)]
    arguments: Value,
}

/// A tool's result. A refused call or a wrong argument also gives a result, for the model to read.
#[derive(Serialize, JsonSchema)]
pub(super) struct ToolResult {
    /// The text to show to the model.
    text: String,
    /// Whether the call failed or was refused.
    is_error: bool,
    /// Details for your program rather than the model, such as an exit code.
    details: Value,
    /// PNG images, in base64.
    images: Vec<String>,
}

pub(super) async fn execute_tool(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(call): Json<ToolCall>,
) -> Result<Reply<ToolResult>> {
    // The library parses arguments that come as a string, so count that memory too.
    if let Value::String(unparsed) = &call.arguments {
        caller.reserve_memory(body::estimate_parsed_size(unparsed.as_bytes())?)?;
    }

    let cagekit::ToolResult { text, is_error, details, images, .. } =
        entry.unless_overfull(entry.handle.call_tool(&call.tool, call.arguments)).await?;
    let images = images.iter().map(|image| BASE64_STANDARD.encode(image)).collect();
    Ok(Reply(ToolResult { text, is_error, details, images }))
}
