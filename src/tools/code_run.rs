//! The `code_run` tool.

use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::text::inert;
use cagekit_core::tools::{
    Tool, ToolContext, ToolResult, bounded_timeout, guard_advice, limit_advice, parse_arguments,
    schema_for,
};
use cagekit_core::{Denial, Program, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::code::{Cell, CodeOutput, Interpreters, Language};

/// For each of the output, the errors, the value and the traceback.
const PART_BYTES: u64 = 7 * 1024;

pub(super) struct CodeRun(pub(super) Arc<Interpreters>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The code to run.
    code: String,
    /// The default is python.
    language: Option<Language>,
    /// Seconds after which to interrupt it. It cannot exceed the sandbox's own limit.
    timeout: Option<f64>,
}

#[async_trait]
impl Tool for CodeRun {
    fn name(&self) -> &str {
        "code_run"
    }

    fn description(&self) -> &str {
        "Run Python, JavaScript (node) or bash in an interpreter that keeps its variables between \
         calls. Returns what was printed, the last expression's value, any error with its \
         traceback, and matplotlib figures."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    fn program(&self, arguments: &Value) -> Option<Program> {
        arguments["code"].as_str().filter(|_| arguments["language"] == "bash").map(Program::bash)
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { code, language, timeout } = parse_arguments(arguments)?;
        let policy = sandbox.policy();
        let timeout = bounded_timeout(timeout, policy.call_timeout.duration())?;
        let (language, max_output) =
            (language.unwrap_or_default(), policy.max_output.bytes().min(PART_BYTES));
        let output =
            self.0.run(sandbox, Cell { language, code: &code, timeout, max_output }).await?;

        let mut result =
            ToolResult::text(describe(&output, sandbox)).with_details(output.summary());
        (result.is_error, result.images) = (!output.success(), output.images);
        Ok(result)
    }
}

fn describe(output: &CodeOutput, sandbox: &ToolContext) -> String {
    let mut parts = vec![output.stdout.clone()];
    parts.extend((!output.stderr.is_empty()).then(|| format!("[stderr]\n{}", output.stderr)));
    parts.extend(output.value.clone());
    parts.extend(output.error.iter().map(|error| match error.traceback.is_empty() {
        true => format!("[{}: {}]", error.name, error.message),
        false => error.traceback.clone(),
    }));
    let images = format!("[{} figure(s) made]", output.images.len());
    let remarks = [
        (!output.images.is_empty(), images.as_str()),
        (output.truncated, "[The output was cut. Print less, or write it to a file.]"),
        (output.timed_out, "[Interrupted for taking too long. Do less in one call.]"),
        (
            output.state_lost,
            "[The interpreter was restarted. Earlier variables and imports are gone.]",
        ),
    ];
    parts
        .extend(remarks.iter().filter(|(applies, _)| *applies).map(|(_, text)| (*text).to_owned()));
    parts.extend(output.limit.map(|limit| limit_advice(limit, sandbox.policy())));
    if output.error.is_some() || !output.stderr.is_empty() {
        parts.extend(guard_advice(&parts.join("\n"), sandbox.policy()));
    }
    parts.extend(output.denials.iter().take(5).map(Denial::advice));
    let parts =
        parts.iter().map(|part| part.trim_end_matches('\n')).filter(|part| !part.is_empty());
    let text = Vec::from_iter(parts).join("\n");
    if text.is_empty() { "[no output]".to_owned() } else { inert(&text) }
}
