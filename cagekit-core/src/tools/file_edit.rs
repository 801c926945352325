//! The `file_edit` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::files::edit::describe_lines;
use crate::text::quoted;
use crate::{Edit, EditReport, Error, Result};

const MAX_EDITS: usize = 100;

pub(super) struct FileEdit;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The file's path. A relative one starts at the workspace.
    path: String,
    /// The exact text to replace, with its indentation and without line numbers.
    old: Option<String>,
    /// The text to put in its place.
    new: Option<String>,
    /// Whether to replace it everywhere. Otherwise it must be there exactly once.
    replace_all: Option<bool>,
    /// Several edits, in place of `old` and `new`. They are made in order, and all or none.
    edits: Option<Vec<Replacement>>,
    /// The file's encoding, such as `windows-1252` or `shift_jis`, if it is not UTF-8.
    encoding: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Replacement {
    old: String,
    new: String,
    replace_all: Option<bool>,
}

#[async_trait]
impl Tool for FileEdit {
    fn name(&self) -> &str {
        "file_edit"
    }

    fn description(&self) -> &str {
        "Replace exact text in a file: give `old` and `new`, or a list of `edits`. The file keeps \
         its line ends, encoding and mode."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { path, old, new, replace_all, edits, encoding } =
            parse_arguments(arguments)?;
        let replacements = choose_replacements(old, new, edits.unwrap_or_default())?;
        let edits: Vec<Edit<'_>> = replacements
            .iter()
            .map(|replacement| Edit {
                old: &replacement.old,
                new: &replacement.new,
                all: replacement.replace_all.or(replace_all).unwrap_or(false),
                encoding: encoding.as_deref(),
            })
            .collect();
        let reports = sandbox.files().edit_many(&path, &edits).await?;

        let count: usize = reports.iter().map(|report| report.count).sum();
        let text = describe_edits(&path, count, &reports);
        Ok(ToolResult::text(text).with_details(json!({ "replacements": count })))
    }
}

/// Takes the edits from whichever of the two forms the model used.
fn choose_replacements(
    old: Option<String>,
    new: Option<String>,
    edits: Vec<Replacement>,
) -> Result<Vec<Replacement>> {
    let cause = match (old, new, edits.len()) {
        (Some(old), Some(new), 0) => return Ok(vec![Replacement { old, new, replace_all: None }]),
        (None, None, 1..=MAX_EDITS) => return Ok(edits),
        (None, None, 0) | (None, Some(_), 0) => "`old` is missing",
        (Some(_), None, 0) => "`new` is missing",
        (None, None, _) => "there are over 100 edits",
        _ => "there is both `edits` and `old` or `new`",
    };
    Err(Error::invalid_argument(cause, "give `old` and `new`, or a list of up to 100 `edits`"))
}

fn describe_edits(path: &str, count: usize, reports: &[EditReport]) -> String {
    let mut text = format!("Made {count} replacement(s) in {}", quoted(path));
    let places: Vec<String> = reports
        .iter()
        .filter(|report| report.count > 0 && !report.lines.is_empty())
        .map(|report| describe_lines(&report.lines, report.count))
        .collect();
    if !places.is_empty() {
        text += &format!(", at {}", places.join("; "));
    }
    text.push('.');
    if count == 0 {
        text += " The new text is the same as the old.";
    }
    text
}
