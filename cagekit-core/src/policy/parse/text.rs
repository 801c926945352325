//! Reading a policy from a value, from text and from a file.

use std::path::Path;

use super::document::{Node, Problem, Value, json, toml, yaml};
use crate::Result;
use crate::policy::{Policy, PolicyFile};

pub(super) const MAX_TEXT_BYTES: usize = 1 << 20;

pub(super) type Parser = fn(&str) -> Result<Node, Problem>;

impl Policy {
    /// Reads a policy from a JSON value. Its paths are left as they are.
    pub fn from_value(value: serde_json::Value) -> Result<Self> {
        Ok(Self::from_document(json::convert(value)?)?)
    }

    /// Reads a policy from TOML text. Its paths are left as they are.
    pub fn from_toml(text: &str) -> Result<Self> {
        Ok(from_text(text, toml::parse)?)
    }

    /// Reads a policy from YAML text. Its paths are left as they are.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Ok(from_text(text, yaml::parse)?)
    }

    /// Reads a policy from JSON text. Its paths are left as they are.
    pub fn from_json(text: &str) -> Result<Self> {
        Ok(from_text(text, json::parse)?)
    }

    /// Reads a `.toml`, `.yaml`, `.yml` or `.json` file of at most 1 MiB.
    ///
    /// Its host paths are relative to the file, and a leading `~` or `$HOME` is the home folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        PolicyFile::read(path)?.parse()
    }
}

fn from_text(text: &str, parse: Parser) -> Result<Policy, Problem> {
    Policy::from_document(document(text, parse)?)
}

pub(super) fn document(text: &str, parse: Parser) -> Result<Node, Problem> {
    check_length(text.len())?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(Node { line: None, value: Value::Null });
    }
    // A file saved on Windows must give the same multi-line strings.
    let text = text.replace("\r\n", "\n");
    parse(&text).map_err(|problem| problem.noting_odd_spaces(&text))
}

pub(super) fn check_length(bytes: usize) -> Result<(), Problem> {
    if bytes <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(Problem::new(
        None,
        "the policy is larger than 1MiB",
        "put large content in `mounts`, not in `files`",
    ))
}
