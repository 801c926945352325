//! Converts the nodes of a document into typed values.
//!
//! A message about a wrong type names the key but never shows the value, which may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::document::{Node, ParseError, Value};
use crate::text::{quoted, suggest};
use crate::{Error, Protection, Result};

/// A type that can be read from a node of a document.
pub(in crate::policy) trait FromNode: Sized {
    /// Converts the node. `key` is its path in the policy, such as `mounts[0].source`, for error
    /// messages.
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError>;
}

/// Reads `node` into `field`. Null means unset, so it leaves the field as it is.
pub(in crate::policy) fn assign<T: FromNode>(
    field: &mut T,
    node: Node,
    key: &str,
) -> Result<(), ParseError> {
    if !node.is_null() {
        *field = T::from_node(node, key)?;
    }
    Ok(())
}

/// The error for a node of the wrong type. `expected` describes what to write instead.
pub(in crate::policy) fn wrong_type(node: &Node, key: &str, expected: &str) -> ParseError {
    ParseError::new(
        node.line,
        format!("`{key}` is {}", node.value.kind()),
        format!("write {expected}"),
    )
}

/// The error for an unknown key in the table that `place` names. It suggests the nearest known key.
pub(in crate::policy) fn unknown_key(
    name: &str,
    node: &Node,
    place: &str,
    known: &[&str],
) -> ParseError {
    let cause = format!("unknown key {} in {place}", quoted(name));
    ParseError::new(node.line, cause, suggest(name, known.iter().copied()))
}

/// Finds the item of `all` whose name is `text`, ignoring letter case. `what` names the kind of
/// item in the error.
pub(in crate::policy) fn find_by_name<T: Copy>(
    text: &str,
    what: &str,
    all: &[T],
    name_of: fn(T) -> &'static str,
) -> Result<T> {
    let name = text.trim();
    if let Some(&item) = all.iter().find(|&&item| name_of(item).eq_ignore_ascii_case(name)) {
        return Ok(item);
    }
    let cure = suggest(name, all.iter().copied().map(name_of));
    Err(Error::config(format!("unknown {what} {}", quoted(text)), cure))
}

/// Parses a string or a number with `parse`, and adds the key and the line to any error.
pub(in crate::policy) fn parse_scalar<T>(
    node: &Node,
    key: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T, ParseError> {
    let result = match &node.value {
        Value::Text(text) => parse(text),
        Value::Integer(number) => parse(&number.to_string()),
        Value::Number(number) => parse(&number.to_string()),
        _ => return Err(wrong_type(node, key, expected)),
    };
    result.map_err(|error| ParseError::from_error(node.line, error).within(&format!("`{key}`")))
}

fn parse_number<T: std::str::FromStr>(
    node: &Node,
    key: &str,
    expected: &str,
) -> Result<T, ParseError> {
    parse_scalar(node, key, expected, |text| {
        let invalid =
            || Error::config(format!("cannot use {}", quoted(text)), format!("write {expected}"));
        text.trim().parse().map_err(|_| invalid())
    })
}

/// Reads a table whose keys the user chooses, such as `env`. Entries that are null are left out.
pub(in crate::policy) fn read_table<T>(
    node: Node,
    key: &str,
    read_value: fn(Node, &str) -> Result<T, ParseError>,
) -> Result<BTreeMap<String, T>, ParseError> {
    let Value::Table(entries) = node.value else {
        return Err(wrong_type(&node, key, "a table of names and values"));
    };
    let mut table = BTreeMap::new();
    for (name, node) in entries {
        if !node.is_null() {
            let value = read_value(node, &format!("{key}[{}]", quoted(&name)))?;
            table.insert(name, value);
        }
    }
    Ok(table)
}

impl FromNode for String {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        match node.value {
            Value::Text(text) => Ok(text),
            _ => Err(wrong_type(&node, key, "text, in quotes")),
        }
    }
}

impl FromNode for PathBuf {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        String::from_node(node, key).map(Self::from)
    }
}

impl FromNode for bool {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        let value = match &node.value {
            Value::Boolean(value) => Some(*value),
            Value::Text(text) => match text.trim().to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" => Some(true),
                "false" | "no" | "off" => Some(false),
                _ => None,
            },
            _ => None,
        };
        value.ok_or_else(|| wrong_type(&node, key, "true or false"))
    }
}

impl FromNode for u32 {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        parse_number(&node, key, "a positive whole number")
    }
}

impl FromNode for f64 {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        let value: Self = parse_number(&node, key, "a number, such as 1.5")?;
        // Serialising to JSON would turn NaN or infinity into null, which means no limit at all.
        if !value.is_finite() {
            let cause = format!("`{key}` is {value}");
            return Err(ParseError::new(node.line, cause, "write a finite number"));
        }
        Ok(value)
    }
}

impl FromNode for Protection {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        let parse = |text: &str| find_by_name(text, "protection", Self::ALL, Self::name);
        parse_scalar(&node, key, "the name of a protection", parse)
    }
}

impl<T: FromNode> FromNode for Option<T> {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        T::from_node(node, key).map(Some)
    }
}

impl<T: FromNode> FromNode for Vec<T> {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        match node.value {
            Value::List(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| T::from_node(item, &format!("{key}[{index}]")))
                .collect(),
            // A single item stands for a list of one.
            Value::Text(_) | Value::Table(_) => Ok(vec![T::from_node(node, key)?]),
            _ => Err(wrong_type(&node, key, "a list")),
        }
    }
}

impl FromNode for BTreeMap<String, String> {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        read_table(node, key, scalar_text)
    }
}

/// Reads a string, or an integer or a boolean as its text.
fn scalar_text(node: Node, key: &str) -> Result<String, ParseError> {
    match node.value {
        Value::Boolean(value) => Ok(value.to_string()),
        Value::Integer(value) => Ok(value.to_string()),
        Value::Number(_) => Err(ParseError::new(
            node.line,
            format!("`{key}` is a number that may lose its spelling, as 3.10 becomes 3.1"),
            "put it in quotes",
        )),
        _ => String::from_node(node, key),
    }
}
