//! The `code_run` tool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::screen::render;
use cagekit_core::tools::{
    Picture, Tool, ToolContext, ToolResult, bounded_timeout, guard_advice, limit_advice,
    parse_arguments, schema_for,
};
use cagekit_core::{Denial, Program, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::code::{Cell, CodeOutput, Interpreters, Language, MimeData, Surroundings};

/// The limit on each of the three parts of a result: standard output with the results, standard
/// error and the traceback. Together they fit in `MAX_RESULT_BYTES`.
const MAX_PART_BYTES: u64 = 10 * 1024;
const MAX_SHOWN_IMAGES: usize = 20;
/// How long the host goes on decoding one cell's images.
const IMAGES_TIMEOUT: Duration = Duration::from_secs(10);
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", extend("enum" = ["python", "node", "bash"]))]
    language: Option<Language>,
    /// The name of a separate interpreter, with variables of its own. Usually leave it out.
    context: Option<String>,
    /// Seconds after which to interrupt it. It cannot exceed the sandbox's own limit.
    timeout: Option<f64>,
}

#[async_trait]
impl Tool for CodeRun {
    fn name(&self) -> &str {
        "code_run"
    }

    fn description(&self) -> &str {
        "Run Python, JavaScript (node) or bash as a notebook cell, in an interpreter that keeps \
         its variables between calls. Returns what was printed or passed to display(), the last \
         expression's value, any error with its traceback, and figures and images. Top-level await \
         works, and in Python so do !command and %pip."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    fn program(&self, arguments: &Value) -> Option<Program> {
        let language: Option<Language> = Deserialize::deserialize(&arguments["language"]).ok()?;
        language.unwrap_or_default().shell_script_in(arguments["code"].as_str()?)
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { code, language, context, timeout } = parse_arguments(arguments)?;
        let policy = sandbox.policy();
        let cell = Cell {
            language: language.unwrap_or_default(),
            context: context.as_deref(),
            code: &code,
            timeout: bounded_timeout(timeout, policy.call_timeout.duration())?,
            max_output: policy.max_output.bytes().min(MAX_PART_BYTES),
            is_for_model: true,
            surroundings: &Surroundings::default(),
        };
        let output = self.interpreters.run(sandbox, cell).await?;

        let (images, image_notes) = prepare_images(&output).await;
        let text = describe(&output, image_notes, policy);
        let mut result = ToolResult::text(text).with_details(output.summary());
        result.is_error = !output.success();
        result.images = images;
        Ok(result)
    }
}

/// Returns a picture of each result that has one, with notes on them and on any that are missing.
async fn prepare_images(output: &CodeOutput) -> (Vec<Vec<u8>>, Vec<String>) {
    let files: Vec<&[u8]> = output
        .results
        .iter()
        .filter_map(|result| result.values().rev().find_map(MimeData::as_bytes))
        .collect();

    let mut images = Vec::new();
    let mut notes = Vec::new();
    let started = Instant::now();
    let mut tried = 0;
    for file in files.iter().take(MAX_SHOWN_IMAGES) {
        if started.elapsed() > IMAGES_TIMEOUT {
            break;
        }
        tried += 1;
        match Picture::from_file(file.to_vec()).await {
            Ok(picture) => images.push(picture.png),
            Err(error) => notes.push(format!("[{error}]")),
        }
    }
    notes.dedup();
    if !images.is_empty() {
        notes.insert(0, format!("[{} figure(s) made]", images.len()));
    }
    if files.len() > tried {
        let more = files.len() - tried;
        notes.push(format!("[{more} more are not shown. Make fewer in one call.]"));
    }
    (images, notes)
}

/// Writes a cell's result as text for a model: what it printed, then notes in square brackets.
fn describe(output: &CodeOutput, image_notes: Vec<String>, policy: &ResolvedPolicy) -> String {
    let mut parts = vec![output.stdout.clone()];
    if !output.stderr.is_empty() {
        parts.push(format!("[stderr]\n{}", output.stderr));
    }
    if let Some(error) = &output.error {
        if error.traceback.is_empty() {
            parts.push(format!("[{}: {}]", error.name, error.message));
        } else {
            parts.push(error.traceback.clone());
        }
    }

    parts.extend(image_notes);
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

    // Each part is drawn by itself, so that an escape in an error's message cannot erase the rest.
    let lines: Vec<String> = parts
        .iter()
        .map(|part| render(part.trim_end_matches('\n')))
        .filter(|part| !part.is_empty())
        .collect();
    if lines.is_empty() { "[no output]".to_owned() } else { lines.join("\n") }
}
