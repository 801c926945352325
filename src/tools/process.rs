//! The tools for background processes: `process_start`, `process_list`, `process_read`,
//! `process_write` and `process_kill`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::screen::{TERMINAL_COLUMNS, TERMINAL_ROWS, render};
use cagekit_core::text::quoted;
use cagekit_core::tools::{
    Tool, ToolContext, ToolResult, add_note, guard_advice, parse_arguments, schema_for,
};
use cagekit_core::{Error, Program, Result, Streams};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::processes::{Job, JobKind, Jobs};

const MAX_WRITE_BYTES: usize = 1 << 20;
const DEFAULT_WAIT_FOR_TEXT: f64 = 30.0;

/// The variables of a process that has no terminal. Its output looks like one, so that it comes
/// promptly, but nobody could answer a pager there.
const PLAIN_OUTPUT_VARIABLES: [(&str, &str); 4] =
    [("TERM", "dumb"), ("PAGER", "cat"), ("GIT_PAGER", "cat"), ("PYTHONUNBUFFERED", "1")];

pub(super) struct ProcessStart {
    pub(super) jobs: Arc<Jobs>,
}

pub(super) struct ProcessList {
    pub(super) jobs: Arc<Jobs>,
}

pub(super) struct ProcessRead {
    pub(super) jobs: Arc<Jobs>,
}

pub(super) struct ProcessWrite {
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
    /// Whether it gets a terminal, as a REPL, a password prompt or a full-screen program needs.
    terminal: Option<bool>,
    /// Seconds to wait for its first output, which is then returned. The default is not to wait.
    wait: Option<f64>,
    /// Text to wait for, such as a server's "Listening". The default `wait` is then 30.
    until: Option<String>,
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
    /// Text to wait for, such as a server's "Listening". The default `wait` is then 30.
    until: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteArguments {
    /// The id from process_start.
    id: u32,
    /// The exact text to send. End a line with \n. \u0003 is Ctrl-C.
    text: String,
    /// Whether to end its input afterwards.
    close: Option<bool>,
    /// Seconds to wait for its answer, which is then returned. The default is not to wait.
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
    ToolResult::text(format!("{}{separator}{}", text, status_line(job))).with_details(details)
}

/// Waits up to `seconds` for a job's output, and returns that with the job's state.
async fn read_output(
    jobs: &Jobs,
    id: u32,
    seconds: f64,
    until: Option<&str>,
    policy: &ResolvedPolicy,
) -> Result<ToolResult> {
    let max_wait = policy.call_timeout.duration();
    let wait = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(max_wait).min(max_wait);
    let output = match until {
        Some(expected) => jobs.read_until(id, wait, expected).await?,
        None => jobs.read_burst(id, wait).await?,
    };

    // The output of a job that the program started has not been drawn yet.
    let mut text = render(&output.text);
    for advice in guard_advice(&text, policy) {
        text = format!("{}\n{advice}", text.trim_end());
    }
    if let Some(expected) = until.filter(|expected| !output.text.contains(expected)) {
        add_note(&mut text, &format!("{} has not appeared.", quoted(expected)));
    }
    Ok(result_with_status(&text, &output.job))
}

#[async_trait]
impl Tool for ProcessStart {
    fn name(&self) -> &str {
        "process_start"
    }

    fn description(&self) -> &str {
        "Start a shell command in the background, such as a server or a program that asks \
         questions, with no time limit. Returns its id, for process_read, process_write and \
         process_kill."
    }

    fn input_schema(&self) -> Value {
        schema_for::<StartArguments>()
    }

    fn program(&self, arguments: &Value) -> Option<Program> {
        arguments["command"].as_str().map(Program::bash)
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let StartArguments { command, cwd, terminal, wait, until } = parse_arguments(arguments)?;
        let program = Program::Bash(command);
        let mut spawn = sandbox.spawn(program.clone()).cwd(cwd.as_deref().unwrap_or("."));
        let mut kind = JobKind::Model;
        if terminal.unwrap_or(false) {
            spawn = spawn.pty(TERMINAL_COLUMNS, TERMINAL_ROWS);
            kind = JobKind::ModelOnTerminal;
        } else {
            spawn = spawn.streams(Streams::LineBuffered);
            for (name, value) in PLAIN_OUTPUT_VARIABLES {
                if !sandbox.policy().env.contains_key(name) {
                    spawn = spawn.env(name, value);
                }
            }
        }

        let job = self.jobs.add(spawn.await?, &program, kind)?;
        match wait.or(until.as_ref().map(|_| DEFAULT_WAIT_FOR_TEXT)) {
            Some(seconds) => {
                read_output(&self.jobs, job.id, seconds, until.as_deref(), sandbox.policy()).await
            }
            None => Ok(result_with_status("", &job)),
        }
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
        let ReadArguments { id, wait, until } = parse_arguments(arguments)?;
        let seconds = wait.unwrap_or(if until.is_some() { DEFAULT_WAIT_FOR_TEXT } else { 1.0 });
        read_output(&self.jobs, id, seconds, until.as_deref(), sandbox.policy()).await
    }
}

#[async_trait]
impl Tool for ProcessWrite {
    fn name(&self) -> &str {
        "process_write"
    }

    fn description(&self) -> &str {
        "Send text to a background process's input, such as the answer to its question."
    }

    fn input_schema(&self) -> Value {
        schema_for::<WriteArguments>()
    }

    /// The process may be a shell, so its input is held to `deny_commands` too.
    fn program(&self, arguments: &Value) -> Option<Program> {
        let text = arguments["text"].as_str()?;
        Some(Program::bash(text.replace('\r', "\n").replace('\0', "")))
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let WriteArguments { id, text, close, wait } = parse_arguments(arguments)?;
        if text.len() > MAX_WRITE_BYTES {
            return Err(Error::invalid_argument("the text is over 1 MiB", "put it in a file"));
        }
        let close = close.unwrap_or(false);
        let job = self.jobs.write(id, &text, close).await?;

        let mut result = match wait {
            Some(seconds) => read_output(&self.jobs, id, seconds, None, sandbox.policy()).await?,
            None => result_with_status(&format!("[Sent {} bytes.]", text.len()), &job),
        };
        if !close && !text.is_empty() && !text.contains(char::is_control) {
            add_note(&mut result.text, "The text had no line end. Most programs wait for \\n.");
        }
        Ok(result)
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
