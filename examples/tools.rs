//! Offers the built-in tools and a custom one to a model, and answers the model's calls. A fixed
//! list of calls stands in for the model.

use cagekit::tools::{parse_arguments, schema_for};
use cagekit::{Approver, Call, Decision, Tool, ToolContext, ToolResult, Value, async_trait, json};

/// A custom tool.
struct CountLines;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct CountArguments {
    /// The file to count the lines of.
    path: String,
}

#[async_trait]
impl Tool for CountLines {
    fn name(&self) -> &str {
        "count_lines"
    }

    fn description(&self) -> &str {
        "Count the lines of a file."
    }

    fn input_schema(&self) -> Value {
        schema_for::<CountArguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> cagekit::Result<ToolResult> {
        let CountArguments { path } = parse_arguments(arguments)?;
        let output = sandbox.run(["wc", "-l", "--", &path]).check(true).await?;
        Ok(ToolResult::text(output.stdout_text()))
    }
}

/// An approver, which is asked before a call runs and can refuse it.
struct KeepTheLicence;

#[async_trait]
impl Approver for KeepTheLicence {
    async fn approve(
        &self,
        call: &Call,
    ) -> Result<Decision, Box<dyn std::error::Error + Send + Sync>> {
        if call.tool == "file_write" && call.arguments["path"] == "LICENSE" {
            return Ok(Decision::Denied { reason: "the licence is not yours to change".into() });
        }
        Ok(Decision::Allowed)
    }
}

#[tokio::main]
async fn main() -> cagekit::Result<()> {
    let sandbox = cagekit::builder()
        .custom_tool(CountLines)
        .deny_commands(["git push"])
        .approver(KeepTheLicence)
        .start()
        .await?;

    for tool in sandbox.tool_definitions() {
        println!("{}: {}", tool.name, tool.description);
    }

    let model_calls = [
        ("file_write", json!({ "path": "notes.txt", "content": "one\ntwo\n" })),
        ("count_lines", json!({ "path": "notes.txt" })),
        ("shell_exec", json!({ "command": "git push origin main" })),
        ("file_write", json!({ "path": "LICENSE", "content": "mine" })),
        ("file_read", json!({ "pth": "notes.txt" })),
    ];
    for (name, arguments) in model_calls {
        println!("\n> {name} {arguments}");
        let result = sandbox.call_tool(name, arguments).await?;
        let prefix = if result.is_error { "error: " } else { "" };
        println!("{prefix}{}", result.text.trim_end());
    }
    sandbox.close().await
}
