//! One tree for every format, so that all of them get the same rules and messages.

pub(in crate::policy) mod json;
mod problem;
pub(in crate::policy) mod toml;
mod visitor;
pub(in crate::policy) mod yaml;

use std::collections::HashSet;

use crate::text::quoted;
pub(in crate::policy) use problem::Problem;

/// How deep lists and tables may nest.
const MAX_DEPTH: usize = 16;

/// A value, and the line it is on if it came from text. It has no `Debug`: it may hold a secret.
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
    /// A number that may not print as it was written, such as `3.10` or `0o755`.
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

/// The depth inside a list or table that starts at `depth`.
fn deeper(depth: usize, line: Option<usize>) -> Result<usize, Problem> {
    if depth < MAX_DEPTH {
        return Ok(depth + 1);
    }
    let cause = format!("lists and tables nest more than {MAX_DEPTH} deep");
    Err(Problem::new(line, cause, "look for brackets that are not closed"))
}

/// A repeated key would let the later value quietly undo the one that a reader saw first.
fn refuse_duplicates(entries: &[(String, Node)]) -> Result<(), Problem> {
    let mut seen = HashSet::new();
    match entries.iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, node)) => Err(duplicate_key(key, node.line)),
        None => Ok(()),
    }
}

fn duplicate_key(key: &str, line: Option<usize>) -> Problem {
    Problem::new(line, format!("duplicate key {}", quoted(key)), "keep one of them")
}

/// Finds the line of a byte in a text.
struct Lines {
    ends: Vec<usize>,
}

impl Lines {
    fn of(text: &str) -> Self {
        Self { ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    fn at(&self, offset: usize) -> usize {
        1 + self.ends.partition_point(|&end| end < offset)
    }
}
