//! Writes the change to one path in git's format.

use std::fmt;
use std::time::{Duration, Instant};

use sha1::{Digest, Sha1};
use similar::{Algorithm, DiffOp};

const CONTEXT_LINES: usize = 3;

/// How long to search for the shortest diff of a file. After that, a longer but equally correct
/// diff is used.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// A file with more lines than this is left out, because comparing takes memory for each line.
const MAX_LINES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GitMode {
    File,
    Executable,
    Link,
}

impl fmt::Display for GitMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::File => "100644",
            Self::Executable => "100755",
            Self::Link => "120000",
        })
    }
}

/// The old or the new state of a path. A link's bytes are its target.
pub(super) struct Side {
    pub(super) mode: GitMode,
    pub(super) bytes: Vec<u8>,
}

/// The part of a patch for one path, or the reason why there is none.
pub(super) enum Section {
    Text(String),
    /// The content is not UTF-8, or has a NUL. Git has a binary format for such content, but
    /// `patch -p1` fails on a patch that uses it.
    NotText,
    TooManyLines,
}

pub(super) fn mode_change(path: &[u8], old: GitMode, new: GitMode) -> String {
    format!("{}old mode {old}\nnew mode {new}\n", first_line(path))
}

pub(super) fn content_change(path: &[u8], old: Option<&Side>, new: Option<&Side>) -> Section {
    // A change between a symlink and a file takes two steps: a removal and a creation.
    let steps = match (old, new) {
        (Some(from), Some(to)) if (from.mode == GitMode::Link) != (to.mode == GitMode::Link) => {
            vec![(old, None), (None, new)]
        }
        _ => vec![(old, new)],
    };

    let mut section = String::new();
    for (old, new) in steps {
        let (Some(old_text), Some(new_text)) = (text_of(old), text_of(new)) else {
            return Section::NotText;
        };
        if [old_text, new_text].iter().any(|text| text.matches('\n').count() > MAX_LINES) {
            return Section::TooManyLines;
        }
        section += &header(path, old, new);
        if old_text != new_text {
            let from =
                if old.is_some() { prefixed_path("a", path) } else { "/dev/null".to_owned() };
            let to = if new.is_some() { prefixed_path("b", path) } else { "/dev/null".to_owned() };
            section += &format!("--- {from}\n+++ {to}\n{}", hunks(old_text, new_text));
        }
    }
    Section::Text(section)
}

/// Returns a side's content, or `None` if it is not text. A missing side counts as empty text.
fn text_of(side: Option<&Side>) -> Option<&str> {
    let Some(side) = side else { return Some("") };
    str::from_utf8(&side.bytes).ok().filter(|text| !text.contains('\0'))
}

fn first_line(path: &[u8]) -> String {
    format!("diff --git {} {}\n", prefixed_path("a", path), prefixed_path("b", path))
}

fn header(path: &[u8], old: Option<&Side>, new: Option<&Side>) -> String {
    let index = format!("index {}..{}", object_id(old), object_id(new));
    let rest = match (old.map(|side| side.mode), new.map(|side| side.mode)) {
        (Some(old), Some(new)) if old == new => format!("{index} {new}\n"),
        (Some(old), Some(new)) => format!("old mode {old}\nnew mode {new}\n{index}\n"),
        (Some(old), None) => format!("deleted file mode {old}\n{index}\n"),
        (None, Some(new)) => format!("new file mode {new}\n{index}\n"),
        (None, None) => String::new(),
    };
    first_line(path) + &rest
}

/// Git's object id for the content. `patch` uses it to recognise an empty file, and `git apply
/// --3way` needs it.
fn object_id(side: Option<&Side>) -> String {
    let Some(Side { bytes, .. }) = side else { return "0".repeat(40) };
    let prefix = format!("blob {}\0", bytes.len());
    format!("{:x}", Sha1::new().chain_update(prefix).chain_update(bytes).finalize())
}

/// A path with its side's prefix, `a/` or `b/`. A path with special characters is quoted, so that
/// it cannot be mistaken for more of the patch.
fn prefixed_path(side: &str, path: &[u8]) -> String {
    let needs_quoting = |c: char| c.is_control() || c.is_whitespace() || c == '"' || c == '\\';
    if let Ok(path) = str::from_utf8(path)
        && !path.contains(needs_quoting)
    {
        return format!("{side}/{path}");
    }

    let mut quoted = format!("\"{side}/");
    for &byte in path {
        match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => quoted += &format!("\\{byte:03o}"),
            plain => quoted.push(char::from(plain)),
        }
    }
    quoted + "\""
}

/// Formats the hunks of a unified diff. Only a line feed ends a line in a patch. The formatter in
/// `similar` also treats a final carriage return as a line ending, so that crate is used only to
/// compare the lines.
fn hunks(old: &str, new: &str) -> String {
    let old: Vec<_> = old.split_inclusive('\n').collect();
    let new: Vec<_> = new.split_inclusive('\n').collect();
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let operations = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);

    let mut text = String::new();
    for hunk in similar::group_diff_ops(operations, CONTEXT_LINES) {
        // Only a hunk at the top of the file starts without context.
        let (old_start, new_start) = match hunk.first() {
            Some(&DiffOp::Equal { old_index, new_index, .. }) => (old_index, new_index),
            _ => (0, 0),
        };
        let old_range =
            hunk_range(old_start, hunk.iter().map(|operation| operation.old_range().len()).sum());
        let new_range =
            hunk_range(new_start, hunk.iter().map(|operation| operation.new_range().len()).sum());
        text += &format!("@@ -{old_range} +{new_range} @@\n");
        for operation in hunk {
            for (tag, lines) in operation.iter_slices(&old[..], &new[..]) {
                for line in lines {
                    text += &tag.to_string();
                    text += line;
                    if !line.ends_with('\n') {
                        text += "\n\\ No newline at end of file\n";
                    }
                }
            }
        }
    }
    text
}

/// Formats a range of lines for a hunk's header. `start` counts from 0.
fn hunk_range(start: usize, count: usize) -> String {
    match count {
        0 => format!("{start},0"),
        1 => format!("{}", start + 1),
        _ => format!("{},{count}", start + 1),
    }
}
