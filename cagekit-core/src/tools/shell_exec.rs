//! The `shell_exec` tool.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::advice::global_install_advice;
use super::{
    PAGE_BYTES, Tool, ToolContext, ToolResult, guard_advice, limit_advice, parse_arguments,
    schema_for,
};
use crate::policy::ResolvedPolicy;
use crate::screen::{Screen, render};
use crate::sync::lock;
use crate::{Denial, Error, Output, Program, Result, Streams};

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
        "Run a shell command in the sandbox (bash, or sh if there is none), and return its output \
         and exit code. Each call starts a new shell in the workspace with no input. Files and \
         jobs started with & last between calls; variables and `cd` do not. Long output is cut in \
         the middle. For a server or a program that asks questions, use process_start."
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

        let install_advice = global_install_advice(&command, policy);

        // The output is drawn before it is cut, so that a progress bar does not use up the page.
        let max_output = policy.max_output.bytes().min(PAGE_BYTES as u64);
        let screen = Mutex::new(Screen::for_pipe(max_output));
        let mut run = sandbox
            .run(Program::Bash(command))
            .timeout(timeout)
            .max_output(max_output.div_ceil(2))
            .streams(Streams::Merged)
            .on_stdout_bytes(|chunk| lock(&screen).draw(chunk))
            .on_stderr_bytes(|chunk| lock(&screen).draw(chunk));
        if let Some(cwd) = cwd {
            run = run.cwd(cwd);
        }
        // Python would hold its output back, and lose it if it is killed.
        if !policy.env.contains_key("PYTHONUNBUFFERED") {
            run = run.env("PYTHONUNBUFFERED", "1");
        }
        let mut output = run.await?;

        let (shown, is_cut) = lock(&screen).take_text();
        if shown.is_empty() {
            // A user's own backend may return the output without streaming it.
            return Ok(describe_output(&output, timeout, policy));
        }
        output.truncated = is_cut;
        let mut result = to_result(vec![shown], &output, timeout, policy);
        if let Some(advice) = install_advice
            && result.is_error
            && !result.text.contains(advice)
        {
            result.text += &format!("\n{advice}");
        }
        Ok(result)
    }
}

/// Formats a command's output for a model, with advice on any timeout, limit or refusal.
pub fn describe_output(output: &Output, timeout: Duration, policy: &ResolvedPolicy) -> ToolResult {
    let mut parts = vec![render(&output.stdout_text())];
    if !output.stderr.is_empty() {
        parts.push(format!("[stderr]\n{}", render(&output.stderr_text())));
    }
    to_result(parts, output, timeout, policy)
}

/// `shown` is what the command printed.
fn to_result(
    shown: Vec<String>,
    output: &Output,
    timeout: Duration,
    policy: &ResolvedPolicy,
) -> ToolResult {
    let text = with_notes(shown, output, timeout, policy);
    ToolResult {
        is_error: !output.success(),
        ..ToolResult::text(text).with_details(output.summary())
    }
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

fn with_notes(
    mut parts: Vec<String>,
    output: &Output,
    timeout: Duration,
    policy: &ResolvedPolicy,
) -> String {
    // A script can succeed although one of its steps has failed, so every output is examined.
    let failure_advice = guard_advice(&parts.join("\n"), policy);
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
    parts.extend(failure_advice);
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
