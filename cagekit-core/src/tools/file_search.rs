//! The `file_search` tool.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE_BYTES, Tool, ToolContext, ToolResult, parse_arguments, project_walk, schema_for};
use crate::files::path::display_for_model;
use crate::text::{inert, quoted};
use crate::{FileKind, Match, Result};

/// The most matches that one call returns.
const MAX_MATCHES: usize = 300;

/// How long to look for ignored files. The search then goes on, and may show some of the deepest.
const MAX_WALK_TIME: Duration = Duration::from_secs(3);

const MAX_CONTEXT_LINES: usize = 20;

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
    /// Which files to look at, such as `*.py` or `src/**/*.{c,h}`, or `!*.md` for all others.
    glob: Option<String>,
    /// Whether to ignore letter case.
    ignore_case: Option<bool>,
    /// How many lines to show before and after each match, up to 20.
    context: Option<usize>,
    /// Whether to show only the paths of the files that have a match.
    files_only: Option<bool>,
    /// Whether to look in ignored files too.
    include_ignored: Option<bool>,
}

#[async_trait]
impl Tool for FileSearch {
    fn name(&self) -> &str {
        "file_search"
    }

    fn description(&self) -> &str {
        "Find lines by regular expression, or files by glob. It passes over binary files, and \
         over ignored ones unless `path` names them: those in .gitignore, and the folders .git, \
         .venv, __pycache__ and node_modules. A path in quotes is a JSON string."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { pattern, path, glob, ignore_case, context, files_only, include_ignored } =
            parse_arguments(arguments)?;
        let path = path.as_deref().unwrap_or(".");
        let files_only = files_only.unwrap_or(false);
        let context_lines = if files_only { 0 } else { context.unwrap_or(0) };

        let mut ignored = BTreeSet::new();
        let include_ignored = include_ignored.unwrap_or(false);
        if !include_ignored && sandbox.files().stat(path).await?.kind == FileKind::Directory {
            let time_limit = MAX_WALK_TIME.min(sandbox.policy().call_timeout.duration() / 4);
            ignored = project_walk::walk(sandbox, path, time_limit).await?.ignored;
        }
        let has_ignored = !ignored.is_empty();

        let mut search = sandbox
            .files()
            .search(pattern.unwrap_or_default())
            .max_matches(MAX_MATCHES)
            .path(path)
            .ignore_case(ignore_case.unwrap_or(false));
        if let Some(glob) = glob {
            search.query.is_glob_negated = glob.starts_with('!');
            search.query.glob = Some(list_as_braces(glob.trim_start_matches('!')));
        }
        search.query.context_lines = context_lines.min(MAX_CONTEXT_LINES);
        search.query.first_in_each_file = files_only;
        search.query.left_out = ignored;
        search.query.enters_all_folders = include_ignored;
        let has_line_end =
            search.query.pattern.contains('\n') || search.query.pattern.contains("\\n");
        let results = search.await?;

        let mut text = String::new();
        let mut has_more = results.is_full || (results.truncated && results.unsearched.is_empty());
        let mut previous: Option<&Match> = None;
        for found in &results.matches {
            let mut line = format_match(found, files_only);
            let is_apart =
                |before: &Match| before.path != found.path || before.line + 1 != found.line;
            if context_lines > 0 && found.line > 0 && previous.is_some_and(is_apart) {
                line.insert_str(0, "--\n");
            }
            previous = Some(found);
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
            if has_line_end {
                text += "\n[A pattern matches within one line.]";
            } else if has_ignored {
                text += "\n[Ignored files were left out. To search them too, set include_ignored.]";
            }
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
        let match_count = results.matches.iter().filter(|found| !found.is_context).count();
        let details = json!({ "matches": match_count, "truncated": truncated });
        Ok(ToolResult::text(text).with_details(details))
    }
}

/// Writes a list such as `*.py, *.js` as one glob.
fn list_as_braces(glob: &str) -> String {
    let parts: Vec<&str> = glob.split(',').map(str::trim).collect();
    let is_list =
        parts.len() > 1 && !glob.contains('{') && parts.iter().all(|part| part.contains('*'));
    if is_list { format!("{{{}}}", parts.join(",")) } else { glob.to_owned() }
}

/// Formats a match as grep does: `path:line: text`, `path-line- text` for a line near a match, or
/// the path alone.
fn format_match(found: &Match, files_only: bool) -> String {
    let path = display_for_model(&found.path);
    if files_only || found.line == 0 {
        return format!("{path}\n");
    }
    let separator = if found.is_context { '-' } else { ':' };
    inert(&format!("{path}{separator}{}{separator} {}\n", found.line, found.text))
}
