//! Tools of the user's own.

use std::time::Duration;

use cagekit::audit::Event;
use cagekit::tools::schemars::JsonSchema;
use cagekit::tools::{parse_arguments, schema_for};
use cagekit::{
    Error, Limit, Program, Result, Tool, ToolContext, ToolDefinition, ToolResult, Value,
    async_trait, json,
};
use cagekit_core::tools::{BUILT_IN, bounded_timeout, describe_output, limit_advice};
use serde::Deserialize;

use crate::support::{error_code, start};

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "cagekit::tools::schemars")]
struct Arguments {
    path: String,
}

/// Has only the methods that the trait requires.
struct CountLines;

#[async_trait]
impl Tool for CountLines {
    fn name(&self) -> &str {
        "count_lines"
    }

    fn description(&self) -> &str {
        "Counts the lines of a file."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { path } = parse_arguments(arguments)?;
        if sandbox.files().stat(&path).await?.size == 0 {
            return Ok(ToolResult::error("it is empty"));
        }
        let output = sandbox.run(["grep", "-c", "", &path]).await?;
        let exit = sandbox.spawn(["test", "-f", &path]).await?.wait().await?;
        let details = json!([sandbox.policy().id, sandbox.workdir(), exit.exit_code]);
        Ok(ToolResult::text(output.stdout_text()).with_details(details))
    }
}

/// Says ahead which command it would run, and then always fails.
struct Publish;

#[async_trait]
impl Tool for Publish {
    fn name(&self) -> &str {
        "publish_site"
    }

    fn description(&self) -> &str {
        "Publishes the site."
    }

    fn input_schema(&self) -> Value {
        json!({"type": "object", "properties": {}})
    }

    fn program(&self, _arguments: &Value) -> Option<Program> {
        Some("make publish".into())
    }

    async fn call(&self, _sandbox: &ToolContext, _arguments: Value) -> Result<ToolResult> {
        Err(Error::tool_failed("the site is frozen"))
    }
}

#[tokio::test]
async fn a_custom_tool_acts_through_its_context() {
    let builder = cagekit::builder().id("counter").file("two", "a\nb\n").file("empty", "");
    let sandbox = builder.custom_tool(CountLines).start().await.unwrap();
    let definition = ToolDefinition::from(&CountLines as &dyn Tool);
    assert_eq!(definition.input_schema["properties"]["path"]["type"], "string");
    assert!(sandbox.tool_definitions().contains(&definition));

    let count = async |arguments: Value| sandbox.call_tool("count_lines", arguments).await.unwrap();
    let result = count(json!({"path": "two"})).await;
    assert_eq!((result.text.as_str(), result.is_error), ("2\n", false));
    assert_eq!(result.details, json!(["counter", "/workspace", 0]));
    assert_eq!(count(json!({"path": "empty"})).await, ToolResult::error("it is empty"));
    assert_eq!(count(json!({})).await.details["error"], "InvalidArgument");

    let log = sandbox.audit_log().await.unwrap();
    let parent_of_run = log.iter().find_map(|record| match record.event() {
        Event::Call { tool, parent, .. } if tool == "run" => *parent,
        _ => None,
    });
    let parent = log.iter().find(|record| Some(record.seq()) == parent_of_run).unwrap();
    assert!(matches!(parent.event(), Event::Call { tool, .. } if tool == "count_lines"));
}

#[tokio::test]
async fn a_tools_command_is_checked_before_it_is_called() {
    let builder = cagekit::builder().custom_tool(Publish);
    let sandbox = builder.start().await.unwrap();
    let failed = sandbox.call_tool("publish_site", json!({})).await.unwrap();
    assert!(failed.is_error && failed.text.contains("the site is frozen"));
    assert_eq!(failed.details["error"], "ToolFailed");

    let sandbox = builder.deny_commands(["make publish"]).start().await.unwrap();
    let refused = sandbox.call_tool("publish_site", json!({})).await.unwrap();
    assert_eq!(refused.details["error"], "PolicyDenied");
}

#[tokio::test]
async fn a_tool_can_describe_a_command_as_the_built_in_ones_do() {
    let minute = Duration::from_secs(60);
    assert_eq!(bounded_timeout(None, minute).unwrap(), minute);
    assert_eq!(bounded_timeout(Some(2.0), minute).unwrap(), Duration::from_secs(2));
    assert_eq!(bounded_timeout(Some(999.0), minute).unwrap(), minute);
    assert_eq!(error_code(bounded_timeout(Some(-1.0), minute)), "InvalidArgument");

    let sandbox = start().await;
    let output = sandbox.run("echo printed; exit 3").await.unwrap();
    let result = describe_output(&output, minute, sandbox.policy());
    assert!(result.is_error && result.text.contains("printed"));
    assert!(limit_advice(Limit::Memory, sandbox.policy()).contains("memory"));

    let shell_exec = BUILT_IN.iter().find(|tool| tool.name() == "shell_exec").unwrap();
    let program = shell_exec.program(&json!({"command": "make all"})).unwrap();
    assert!(program.to_string().contains("make all"));
}
