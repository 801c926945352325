//! The tree that TOML, YAML and JSON are all parsed into, so that they get the same rules and error
//! messages.
//!
//! `toml`, `yaml` and `json` each build the tree from text. `visitor` builds it from any serde
//! format, and `error` is the error that they share.

mod error;
pub(in crate::policy) mod json;
pub(in crate::policy) mod toml;
mod visitor;
pub(in crate::policy) mod yaml;

use std::collections::HashSet;

use crate::text::quoted;
pub(in crate::policy) use error::ParseError;

/// How deep lists and tables may nest.
const MAX_DEPTH: usize = 16;

/// A value, and its line if it came from text. `Node` has no `Debug`, because it may hold a secret.
#[derive(Clone)]
pub(in crate::policy) struct Node {
    pub(in crate::policy) line: Option<usize>,
    pub(in crate::policy) value: Value,
}

#[derive(Clone)]
pub(in crate::policy) enum Value {
    Null,
    Boolean(bool),
    Integer(i128),
    /// A number that may not print the way it was written, such as `3.10` or `0o755`.
    Number(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl Node {
    pub(in crate::policy) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }
}

impl Value {
    /// Describes the value's type for an error message, without showing the value.
    pub(in crate::policy) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean(_) => "a boolean",
            Self::Integer(_) | Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Table(_) => "a table",
        }
    }
}

/// Returns the depth inside a list or table that starts at `depth`, or an error if that is too
/// deep.
fn nested_depth(depth: usize, line: Option<usize>) -> Result<usize, ParseError> {
    if depth < MAX_DEPTH {
        return Ok(depth + 1);
    }
    let cause = format!("lists and tables nest more than {MAX_DEPTH} deep");
    Err(ParseError::new(line, cause, "look for brackets that are not closed"))
}

/// Fails if a key is repeated. Otherwise the later value would silently override the one that a
/// reader sees first.
fn refuse_duplicates(entries: &[(String, Node)]) -> Result<(), ParseError> {
    let mut seen = HashSet::new();
    match entries.iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, node)) => Err(duplicate_key(key, node.line)),
        None => Ok(()),
    }
}

fn duplicate_key(key: &str, line: Option<usize>) -> ParseError {
    ParseError::new(line, format!("duplicate key {}", quoted(key)), "keep one of them")
}

/// Maps byte offsets in a text to line numbers.
struct LineIndex {
    /// The offset of each newline.
    ends: Vec<usize>,
}

impl LineIndex {
    fn new(text: &str) -> Self {
        Self { ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.ends.partition_point(|&end| end < offset)
    }
}
