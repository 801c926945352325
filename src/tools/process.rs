//! The tools for background processes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::text::{inert, quoted};
use cagekit_core::tools::{
    Tool, ToolContext, ToolResult, guard_advice, parse_arguments, schema_for,
};
use cagekit_core::{Program, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::processes::jobs::{Job, Jobs};

pub(super) struct Start(pub(super) Arc<Jobs>);
pub(super) struct List(pub(super) Arc<Jobs>);
pub(super) struct Read(pub(super) Arc<Jobs>);
pub(super) struct Kill(pub(super) Arc<Jobs>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StartArguments {
    /// The shell command to run.
    command: String,
    /// The working directory. The default is the workspace.
    cwd: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListArguments {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    /// The id from process_start.
    id: u32,
    /// Seconds to wait if there is nothing new. The default is 1.
    wait: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KillArguments {
    /// The id from process_start.
    id: u32,
}

fn status(job: &Job) -> String {
    let state =
        job.exit.map_or("is running".to_owned(), |exit| format!("exited with {}", exit.exit_code));
    format!("[Process {} {state}: {}]", job.id, quoted(&job.command))
}

fn answer(text: &str, job: &Job) -> ToolResult {
    let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let details = json!({ "id": job.id, "exit": job.exit });
    ToolResult::text(format!("{}{separator}{}", inert(text), status(job))).with_details(details)
}

#[async_trait]
impl Tool for Start {
    fn name(&self) -> &str {
        "process_start"
    }

    fn description(&self) -> &str {
        "Start a shell command in the background, such as a server, with no time limit. Returns \
         its id, for process_read and process_kill."
    }

    fn input_schema(&self) -> Value {
        schema_for::<StartArguments>()
    }

    fn program(&self, arguments: &Value) -> Option<Program> {
        arguments["command"].as_str().map(Program::bash)
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let StartArguments { command, cwd } = parse_arguments(arguments)?;
        let program = Program::Bash(command);
        let process = sandbox.spawn(program.clone()).cwd(cwd.as_deref().unwrap_or(".")).await?;
        Ok(answer("", &self.0.adopt(process, &program)?))
    }
}

#[async_trait]
impl Tool for List {
    fn name(&self) -> &str {
        "process_list"
    }

    fn description(&self) -> &str {
        "List the processes that process_start started, and whether each is still running."
    }

    fn input_schema(&self) -> Value {
        schema_for::<ListArguments>()
    }

    async fn call(&self, _: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let ListArguments {} = parse_arguments(arguments)?;
        let text = Vec::from_iter(self.0.list().iter().map(status)).join("\n");
        Ok(ToolResult::text(if text.is_empty() { "[none]" } else { &text }))
    }
}

#[async_trait]
impl Tool for Read {
    fn name(&self) -> &str {
        "process_read"
    }

    fn description(&self) -> &str {
        "Return what a background process has printed since it was last read, and its state."
    }

    fn input_schema(&self) -> Value {
        schema_for::<ReadArguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let ReadArguments { id, wait } = parse_arguments(arguments)?;
        let most = sandbox.policy().call_timeout.duration();
        let wait = Duration::try_from_secs_f64(wait.unwrap_or(1.0).max(0.0))
            .map_or(most, |wait| wait.min(most));
        let output = self.0.read(id, wait).await?;
        let mut text = output.text;
        for advice in guard_advice(&text, sandbox.policy()) {
            text = format!("{}\n{advice}", text.trim_end());
        }
        Ok(answer(&text, &output.job))
    }
}

#[async_trait]
impl Tool for Kill {
    fn name(&self) -> &str {
        "process_kill"
    }

    fn description(&self) -> &str {
        "Kill a background process, and everything that it started."
    }

    fn input_schema(&self) -> Value {
        schema_for::<KillArguments>()
    }

    async fn call(&self, _: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let KillArguments { id } = parse_arguments(arguments)?;
        Ok(answer("", &self.0.kill(id).await?))
    }
}
