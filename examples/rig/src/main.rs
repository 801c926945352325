//! A rig agent that works in a sandbox. Its model is scripted, so it needs no API key; give
//! `AgentBuilder` any of rig's providers instead.

use std::error::Error;

use cagekit::{SandboxHandle, ToolDefinition, json};
use rig_agent::prelude::*;
use rig_agent::tool::{DynamicTool, ToolErrorKind, ToolExecutionError, ToolOutput};
use rig_core::completion::message::ToolName;
use rig_core::test_utils::{MockCompletionModel, MockTurn};

/// Wraps one of the sandbox's tools as a rig tool.
fn to_rig_tool(
    sandbox: &SandboxHandle,
    tool: ToolDefinition,
) -> Result<DynamicTool, Box<dyn Error>> {
    let sandbox = sandbox.clone();
    let name = ToolName::new(&tool.name)?;
    Ok(DynamicTool::new(name, tool.description, tool.input_schema, move |arguments| {
        let sandbox = sandbox.clone();
        let name = tool.name.clone();
        Box::pin(async move {
            let result = sandbox.call_tool(&name, arguments).await;
            let result = result.map_err(ToolExecutionError::from_error)?;
            if result.is_error {
                return Err(ToolExecutionError::new(ToolErrorKind::Other, result.text));
            }
            Ok(ToolOutput::text(result.text))
        })
    }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let sandbox = cagekit::builder().start().await?;
    let tools = sandbox.tool_definitions().into_iter().map(|tool| to_rig_tool(&sandbox, tool));

    let model = MockCompletionModel::from_turns([
        MockTurn::tool_call("1", "shell_exec", json!({ "command": "rm -rf /" })),
        MockTurn::tool_call("2", "code_run", json!({ "code": "'six' + 'teen'" })),
        MockTurn::text("The first was refused, and the second ran."),
    ]);
    let agent = AgentBuilder::new(model.clone())
        .default_max_turns(10)
        .dynamic_tools(tools.collect::<Result<_, _>>()?)
        .build();
    println!("{}", agent.prompt("Try two things.").await?.output());

    let last_request = format!("{:?}", model.requests().last());
    assert!(
        last_request.contains("refused: ") && last_request.contains("sixteen"),
        "{last_request}"
    );
    for record in sandbox.audit_log().await? {
        println!("{record}");
    }
    Ok(sandbox.close().await?)
}
