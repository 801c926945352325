//! The `code_run` tool.

use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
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

/// The limit on each of the four parts of a result: standard output, standard error, the value and
/// the traceback. Together they fit in `MAX_RESULT_BYTES`.
const MAX_PART_BYTES: u64 = 7 * 1024;
const MAX_SHOWN_DENIALS: usize = 5;

pub(super) struct CodeRun {
    pub(super) interpreters: Arc<Interpreters>,
}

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
        if arguments["language"] != "bash" {
            return None;
        }
        arguments["code"].as_str().map(Program::bash)
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { code, language, timeout } = parse_arguments(arguments)?;
        let policy = sandbox.policy();
        let cell = Cell {
            language: language.unwrap_or_default(),
            code: &code,
            timeout: bounded_timeout(timeout, policy.call_timeout.duration())?,
            max_output: policy.max_output.bytes().min(MAX_PART_BYTES),
        };
        let output = self.interpreters.run(sandbox, cell).await?;

        let mut result = ToolResult::text(describe(&output, policy)).with_details(output.summary());
        result.is_error = !output.success();
        result.images = output.images;
        Ok(result)
    }
}

/// Writes a cell's result as text for a model: what it printed, then notes in square brackets.
fn describe(output: &CodeOutput, policy: &ResolvedPolicy) -> String {
    let mut parts = vec![output.stdout.clone()];
    if !output.stderr.is_empty() {
        parts.push(format!("[stderr]\n{}", output.stderr));
    }
    if let Some(value) = &output.value {
        parts.push(value.clone());
    }
    if let Some(error) = &output.error {
        if error.traceback.is_empty() {
            parts.push(format!("[{}: {}]", error.name, error.message));
        } else {
            parts.push(error.traceback.clone());
        }
    }

    if !output.images.is_empty() {
        parts.push(format!("[{} figure(s) made]", output.images.len()));
    }
    if output.truncated {
        parts.push("[The output was cut. Print less, or write it to a file.]".into());
    }
    if output.timed_out {
        parts.push("[Interrupted for taking too long. Do less in one call.]".into());
    }
    if output.state_lost {
        let note = "[The interpreter was restarted. Earlier variables and imports are gone.]";
        parts.push(note.into());
    }
    if let Some(limit) = output.limit {
        parts.push(limit_advice(limit, policy));
    }
    if output.error.is_some() || !output.stderr.is_empty() {
        parts.extend(guard_advice(&parts.join("\n"), policy));
    }
    parts.extend(output.denials.iter().take(MAX_SHOWN_DENIALS).map(Denial::advice));

    let lines: Vec<&str> = parts
        .iter()
        .map(|part| part.trim_end_matches('\n'))
        .filter(|part| !part.is_empty())
        .collect();
    if lines.is_empty() { "[no output]".to_owned() } else { inert(&lines.join("\n")) }
}
