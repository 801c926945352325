//! The `file_search` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE_BYTES, Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::files::path::display_for_model;
use crate::text::{inert, quoted};
use crate::{Match, Result};

/// The most matches that one call returns.
const MAX_MATCHES: usize = 300;

/// The most unsearched paths that the result names.
const MAX_PATHS_IN_NOTE: usize = 3;

pub(super) struct FileSearch;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// A regular expression to find in lines. Leave it out to find files by `glob` alone.
    pattern: Option<String>,
    /// The folder or file to look in. The default is the workspace.
    path: Option<String>,
    /// Which files to look at, such as `*.py` or `src/**/*.{c,h}`.
    glob: Option<String>,
    /// Whether to ignore letter case.
    ignore_case: Option<bool>,
}

#[async_trait]
impl Tool for FileSearch {
    fn name(&self) -> &str {
        "file_search"
    }

    fn description(&self) -> &str {
        "Find lines by regular expression, or files by glob. It passes over binary files and the \
         folders .git, .venv, __pycache__ and node_modules, unless `path` is inside one. A path in \
         quotes is a JSON string."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { pattern, path, glob, ignore_case } = parse_arguments(arguments)?;
        let mut search = sandbox
            .files()
            .search(pattern.unwrap_or_default())
            .max_matches(MAX_MATCHES)
            .path(path.as_deref().unwrap_or("."))
            .ignore_case(ignore_case.unwrap_or(false));
        if let Some(glob) = glob {
            search = search.glob(glob);
        }
        let results = search.await?;

        let mut text = String::new();
        let mut has_more = results.is_full || (results.truncated && results.unsearched.is_empty());
        for line in results.matches.iter().map(format_match) {
            if text.len() + line.len() > PAGE_BYTES {
                has_more = true;
                break;
            }
            text += &line;
        }

        if has_more {
            text += "[There are more. Narrow the pattern, the glob or the path.]";
        } else if text.is_empty() {
            text += "[no match]";
        }
        if !results.unsearched.is_empty() {
            let names: Vec<String> = results
                .unsearched
                .iter()
                .take(MAX_PATHS_IN_NOTE)
                .map(|path| quoted(path))
                .collect();
            text += &format!(
                "\n[Some paths were not searched, because they are over 8 MiB, cannot be read or \
                 are too long. Use a command for those. The first: {}]",
                names.join(", ")
            );
        }

        let truncated = has_more || results.truncated;
        let details = json!({ "matches": results.matches.len(), "truncated": truncated });
        Ok(ToolResult::text(text).with_details(details))
    }
}

/// Formats a match as `path:line: text`, or as the path alone in a search by name.
fn format_match(matched: &Match) -> String {
    let path = display_for_model(&matched.path);
    match matched.line {
        0 => format!("{path}\n"),
        number => inert(&format!("{path}:{number}: {}\n", matched.text)),
    }
}
