//! The `shell_exec` tool.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{PAGE_BYTES, Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::policy::ResolvedPolicy;
use crate::text::inert;
use crate::{Denial, Error, Limit, Output, Program, Result};

/// The most network denials that one result describes.
const MAX_DENIALS_SHOWN: usize = 5;

pub(super) struct ShellExec;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The shell command to run.
    command: String,
    /// The working directory. The default is the workspace.
    cwd: Option<String>,
    /// Seconds after which to kill the command. It cannot exceed the sandbox's own limit.
    timeout: Option<f64>,
}

#[async_trait]
impl Tool for ShellExec {
    fn name(&self) -> &str {
        "shell_exec"
    }

    fn description(&self) -> &str {
        "Run a shell command in the sandbox (bash, or sh if there is none) and return its output \
         and exit code. Each call starts a new shell in the workspace with no input. Files and \
         jobs started with & last between calls; variables and `cd` do not. Long output is cut in \
         the middle."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    fn program(&self, arguments: &Value) -> Option<Program> {
        arguments["command"].as_str().map(Program::bash)
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { command, cwd, timeout } = parse_arguments(arguments)?;
        let policy = sandbox.policy();
        let timeout = bounded_timeout(timeout, policy.call_timeout.duration())?;
        // Standard output and standard error each get half of the page.
        let max_output = policy.max_output.bytes().min(PAGE_BYTES as u64 / 2);

        let mut run = sandbox.run(Program::Bash(command)).timeout(timeout).max_output(max_output);
        if let Some(cwd) = cwd {
            run = run.cwd(cwd);
        }
        Ok(describe_output(&run.await?, timeout, policy))
    }
}

/// Formats a command's output for a model, with advice on any timeout, limit or refusal.
pub fn describe_output(output: &Output, timeout: Duration, policy: &ResolvedPolicy) -> ToolResult {
    let result =
        ToolResult::text(output_text(output, timeout, policy)).with_details(output.summary());
    ToolResult { is_error: !output.success(), ..result }
}

/// Converts the timeout that a model asked for, in seconds, and caps it at `max_timeout`, which is
/// also the default.
pub fn bounded_timeout(seconds: Option<f64>, max_timeout: Duration) -> Result<Duration> {
    match seconds {
        None => Ok(max_timeout),
        Some(seconds) if seconds > 0.0 => {
            // A number that is too large for a `Duration` is over the cap too.
            let requested = Duration::try_from_secs_f64(seconds).unwrap_or(max_timeout);
            Ok(requested.min(max_timeout))
        }
        Some(_) => Err(Error::invalid_argument(
            "`timeout` is not above zero",
            "give a number of seconds, or leave it out",
        )),
    }
}

fn output_text(output: &Output, timeout: Duration, policy: &ResolvedPolicy) -> String {
    let mut parts = vec![inert(&output.stdout_text())];
    if !output.stderr.is_empty() {
        parts.push(format!("[stderr]\n{}", inert(&output.stderr_text())));
    }
    if output.truncated {
        parts.push(
            "[The output was cut. To see it all, redirect it to a file, then search that or read \
             it in parts.]"
                .into(),
        );
    }
    if let Some(limit) = output.limit {
        parts.push(limit_advice(limit, policy));
    }
    parts.extend(output.denials.iter().take(MAX_DENIALS_SHOWN).map(Denial::advice));
    if !output.success() || !output.stderr.is_empty() {
        parts.extend(guard_advice(&parts.join("\n"), policy));
    }
    if output.timed_out {
        parts.push(format!(
            "[Killed after {timeout:?}. Do less in one call, or start it in the background with \
             `command > log 2>&1 &` and read the log later.]"
        ));
    } else if output.exit_code != 0 {
        parts.push(format!("[exit code {}]", output.exit_code));
    }

    parts.retain(|part| !part.is_empty());
    match parts.as_slice() {
        [] => "[no output; exit code 0]".into(),
        [only] => only.clone(),
        _ => {
            let trimmed: Vec<&str> = parts.iter().map(|part| part.trim_end_matches('\n')).collect();
            trimmed.join("\n")
        }
    }
}

/// Explains to a model each failure in `output` that a guard on a host folder may have caused.
pub fn guard_advice(output: &str, policy: &ResolvedPolicy) -> Vec<String> {
    let explanations = policy.explain_output(output).into_iter();
    explanations
        .map(|text| format!("[{text}. Only the user can lift that, so do not retry.]"))
        .collect()
}

/// Tells a model which limit was reached, and what it can do about that.
pub fn limit_advice(limit: Limit, policy: &ResolvedPolicy) -> String {
    let (value, remedy) = match limit {
        Limit::Memory => (policy.memory.to_string(), "Work on less data at a time."),
        Limit::Processes => (policy.processes.to_string(), "Run fewer processes and threads."),
        Limit::Disk => (policy.disk.to_string(), "Remove files that are no longer needed."),
    };
    format!("[The sandbox's {limit} limit ({value}) was reached. {remedy}]")
}
