//! The `file_list` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    PAGE_BYTES, Tool, ToolContext, ToolResult, add_note, parse_arguments, project_walk, schema_for,
};
use crate::files::path::{display_for_model, escape_workspace_path, path_bytes};
use crate::text::quoted;
use crate::{FileInfo, FileKind, Listing, MAX_LISTING, Result};

/// The most folders that the note on missing entries names.
const MAX_FOLDERS_IN_NOTE: usize = 3;

pub(super) struct FileList;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The folder's path. The default is the workspace, where a relative one starts.
    path: Option<String>,
    /// Whether to list the folders within it too.
    recursive: Option<bool>,
    /// Whether a recursive list has ignored files too.
    include_ignored: Option<bool>,
    /// How many entries to pass over, to continue a list that was cut.
    skip: Option<usize>,
}

#[async_trait]
impl Tool for FileList {
    fn name(&self) -> &str {
        "file_list"
    }

    fn description(&self) -> &str {
        "List a folder in the sandbox, one entry a line, sorted by path. Folders end with /. A \
         recursive list leaves out ignored files: those in .gitignore, and the folders .git, .venv, \
         __pycache__ and node_modules. A path in quotes is a JSON string."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { path, recursive, include_ignored, skip } = parse_arguments(arguments)?;
        let path = path.as_deref().unwrap_or(".");
        let mut ignored_count = 0;
        let listing = if !recursive.unwrap_or(false) {
            sandbox.files().list(path).await?
        } else if include_ignored.unwrap_or(false) {
            sandbox.files().list_recursive(path).await?
        } else {
            let mut project =
                project_walk::walk(sandbox, path, sandbox.policy().call_timeout.duration()).await?;
            ignored_count = project.ignored.len();
            if path.trim_end_matches('/') == "." {
                for entry in &mut project.listing.entries {
                    entry.path = escape_workspace_path(&path_bytes(&entry.path)?);
                }
            }
            project.listing
        };

        let mut text = format_page(&listing, skip.unwrap_or(0));
        add_notes_on_missing_entries(&mut text, &listing, path);
        if ignored_count > 0 {
            if listing.is_empty() {
                text.clear();
            }
            let note = format!(
                "{ignored_count} ignored entries are left out. To see them, set include_ignored."
            );
            add_note(&mut text, &note);
        }
        Ok(ToolResult::text(text).with_details(json!({ "entries": listing.len() })))
    }
}

/// Formats as many of the entries after the first `skip` as fit in a page, with a note on the rest.
fn format_page(listing: &Listing, skip: usize) -> String {
    let mut text = String::new();
    let mut end = skip;

    for line in listing.iter().skip(skip).map(format_entry) {
        if text.len() + line.len() > PAGE_BYTES {
            break;
        }
        text += &line;
        end += 1;
    }

    let total = listing.len();
    if end < total {
        text += &format!(
            "[Entries {}-{end} of {total}. For more, list a subfolder or call again with \
             skip={end}.]",
            skip + 1
        );
    } else if text.is_empty() && !(total == 0 && listing.truncated) {
        text = if total == 0 { "[empty folder]".into() } else { format!("[only {total} entries]") };
    }
    text
}

/// Explains why the listing of the folder `path` is incomplete, if it is.
fn add_notes_on_missing_entries(text: &mut String, listing: &Listing, path: &str) {
    if !listing.unlisted.is_empty() {
        let name = |folder: &String| quoted(if folder.is_empty() { path } else { folder });
        let names: Vec<String> =
            listing.unlisted.iter().take(MAX_FOLDERS_IN_NOTE).map(name).collect();
        *text += &format!(
            "\n[Entries are missing, because a folder cannot be read or a path is too long. \
             The first such folders: {}]",
            names.join(", ")
        );
    }
    let total = listing.len();
    if listing.truncated && (total == MAX_LISTING || listing.unlisted.is_empty()) {
        *text += &format!("\n[There are more than these {total}. List a subfolder for the rest.]");
    }
}

fn format_entry(entry: &FileInfo) -> String {
    let name = display_for_model(&entry.path);
    match entry.kind {
        FileKind::Directory => format!("{name}/\n"),
        FileKind::File => format!("{name} ({} bytes)\n", entry.size),
        FileKind::Symlink => format!("{name} (link)\n"),
        FileKind::Other => format!("{name} (special)\n"),
    }
}
