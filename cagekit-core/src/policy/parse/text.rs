//! Reads a policy from a JSON value or from text.

use std::path::Path;

use super::document::{Node, ParseError, Value, json, toml, yaml};
use crate::Result;
use crate::policy::{Policy, PolicyFile};

pub(super) const MAX_TEXT_BYTES: usize = 1 << 20;

/// The parser of one format.
pub(super) type Parser = fn(&str) -> Result<Node, ParseError>;

impl Policy {
    /// Reads a policy from a JSON value. Relative paths and `~` are left as they are.
    pub fn from_value(value: serde_json::Value) -> Result<Self> {
        Ok(Self::from_document(json::convert(value)?)?)
    }

    /// Reads a policy from TOML text. Relative paths and `~` are left as they are.
    pub fn from_toml(text: &str) -> Result<Self> {
        Ok(from_text(text, toml::parse)?)
    }

    /// Reads a policy from YAML text. Relative paths and `~` are left as they are.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Ok(from_text(text, yaml::parse)?)
    }

    /// Reads a policy from JSON text. Relative paths and `~` are left as they are.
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

fn from_text(text: &str, parse: Parser) -> Result<Policy, ParseError> {
    Policy::from_document(parse_document(text, parse)?)
}

/// Checks the text's length, drops a byte-order mark, and parses the rest. Blank text gives null.
pub(super) fn parse_document(text: &str, parse: Parser) -> Result<Node, ParseError> {
    check_length(text.len())?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(Node { line: None, value: Value::Null });
    }
    // Normalise line ends, so that a file saved on Windows gives the same multi-line strings.
    let text = text.replace("\r\n", "\n");
    parse(&text).map_err(|error| error.with_unusual_space_hint(&text))
}

pub(super) fn check_length(bytes: usize) -> Result<(), ParseError> {
    if bytes <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(ParseError::new(
        None,
        "the policy is larger than 1MiB",
        "put large content in `mounts`, not in `files`",
    ))
}
