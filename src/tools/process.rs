//! The tools for background processes: `process_start`, `process_list`, `process_read` and
//! `process_kill`.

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

use crate::processes::{Job, Jobs};

pub(super) struct ProcessStart {
    pub(super) jobs: Arc<Jobs>,
}

pub(super) struct ProcessList {
    pub(super) jobs: Arc<Jobs>,
}

pub(super) struct ProcessRead {
    pub(super) jobs: Arc<Jobs>,
}

pub(super) struct ProcessKill {
    pub(super) jobs: Arc<Jobs>,
}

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

fn status_line(job: &Job) -> String {
    let state = match job.exit {
        Some(exit) => format!("exited with {}", exit.exit_code),
        None => "is running".to_owned(),
    };
    format!("[Process {} {state}: {}]", job.id, quoted(&job.command))
}

fn result_with_status(text: &str, job: &Job) -> ToolResult {
    let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let details = json!({ "id": job.id, "exit": job.exit });
    ToolResult::text(format!("{}{separator}{}", inert(text), status_line(job)))
        .with_details(details)
}

#[async_trait]
impl Tool for ProcessStart {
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
        let job = self.jobs.add(process, &program)?;
        Ok(result_with_status("", &job))
    }
}

#[async_trait]
impl Tool for ProcessList {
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
        let lines: Vec<String> = self.jobs.list().iter().map(status_line).collect();
        if lines.is_empty() {
            return Ok(ToolResult::text("[none]"));
        }
        Ok(ToolResult::text(lines.join("\n")))
    }
}

#[async_trait]
impl Tool for ProcessRead {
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
        let max_wait = sandbox.policy().call_timeout.duration();
        let seconds = wait.unwrap_or(1.0).max(0.0);
        let wait = Duration::try_from_secs_f64(seconds).unwrap_or(max_wait).min(max_wait);

        let output = self.jobs.read(id, wait).await?;
        let mut text = output.text;
        for advice in guard_advice(&text, sandbox.policy()) {
            text = format!("{}\n{advice}", text.trim_end());
        }
        Ok(result_with_status(&text, &output.job))
    }
}

#[async_trait]
impl Tool for ProcessKill {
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
        let job = self.jobs.kill(id).await?;
        Ok(result_with_status("", &job))
    }
}
