//! The `file_search` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE_BYTES, Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::Result;
use crate::files::path::for_model;
use crate::text::{inert, quoted};

const MOST_MATCHES: usize = 300;

/// The most paths that the note on what was not searched names.
const MAX_NAMED: usize = 3;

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
        let mut search =
            sandbox.files().search(pattern.unwrap_or_default()).max_matches(MOST_MATCHES);
        search = search.path(path.as_deref().unwrap_or(".")).ignore_case(ignore_case == Some(true));
        let found = glob.into_iter().fold(search, |search, glob| search.glob(glob)).await?;

        let mut text = String::new();
        let mut is_cut = found.is_full || (found.truncated && found.unsearched.is_empty());
        for one in &found.matches {
            let path = for_model(&one.path);
            let line = match one.line {
                0 => format!("{path}\n"),
                number => inert(&format!("{path}:{number}: {}\n", one.text)),
            };
            if text.len() + line.len() > PAGE_BYTES {
                is_cut = true;
                break;
            }
            text += &line;
        }
        if is_cut {
            text += "[There are more. Narrow the pattern, the glob or the path.]";
        } else if text.is_empty() {
            text += "[no match]";
        }
        if !found.unsearched.is_empty() {
            let named = found.unsearched.iter().take(MAX_NAMED).map(|path| quoted(path));
            text += &format!(
                "\n[Some paths were not searched, because they are over 8 MiB, cannot be read or \
                 are too long. Use a command for those. The first: {}]",
                Vec::from_iter(named).join(", ")
            );
        }
        let truncated = is_cut || found.truncated;
        let details = json!({ "matches": found.matches.len(), "truncated": truncated });
        Ok(ToolResult::text(text).with_details(details))
    }
}
