//! Turns the nodes of a document into typed values.
//!
//! A message about a wrong type names the key and never shows the value, which may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::document::{Node, Problem, Value};
use crate::text::{quoted, suggest};
use crate::{Error, Protection, Result};

pub(in crate::policy) trait FromNode: Sized {
    /// `key` says where the node is, such as `mounts[0].source`.
    fn from_node(node: Node, key: &str) -> Result<Self, Problem>;
}

/// Reads `node` into `field`. Null means unset, and leaves the field as it is.
pub(in crate::policy) fn assign<T: FromNode>(
    field: &mut T,
    node: Node,
    key: &str,
) -> Result<(), Problem> {
    if !node.is_null() {
        *field = T::from_node(node, key)?;
    }
    Ok(())
}

pub(in crate::policy) fn wrong_type(node: &Node, key: &str, wanted: &str) -> Problem {
    Problem::new(node.line, format!("`{key}` is {}", node.value.kind()), format!("write {wanted}"))
}

pub(in crate::policy) fn unknown_key(
    name: &str,
    node: &Node,
    place: &str,
    known: &[&str],
) -> Problem {
    let cause = format!("unknown key {} in {place}", quoted(name));
    Problem::new(node.line, cause, suggest(name, known.iter().copied()))
}

/// Finds the one of `all` that `text` names, in any letter case.
pub(in crate::policy) fn by_name<T: Copy>(
    text: &str,
    what: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T> {
    let wanted = text.trim();
    all.iter().copied().find(|&item| name(item).eq_ignore_ascii_case(wanted)).ok_or_else(|| {
        let cure = suggest(wanted, all.iter().copied().map(name));
        Error::config(format!("unknown {what} {}", quoted(text)), cure)
    })
}

/// Reads text or a number with `parse`, and adds the key and the line to its error.
pub(in crate::policy) fn parsed<T>(
    node: &Node,
    key: &str,
    wanted: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T, Problem> {
    let result = match &node.value {
        Value::Text(text) => parse(text),
        Value::Integer(number) => parse(&number.to_string()),
        Value::Number(number) => parse(&number.to_string()),
        _ => return Err(wrong_type(node, key, wanted)),
    };
    result.map_err(|error| Problem::from_error(node.line, error).within(&format!("`{key}`")))
}

fn number<T: std::str::FromStr>(node: &Node, key: &str, wanted: &str) -> Result<T, Problem> {
    parsed(node, key, wanted, |text| {
        let refusal =
            || Error::config(format!("cannot use {}", quoted(text)), format!("write {wanted}"));
        text.trim().parse().map_err(|_| refusal())
    })
}

/// Reads a table whose keys are the user's own, leaving out those that are null.
pub(in crate::policy) fn table<T>(
    node: Node,
    key: &str,
    read: fn(Node, &str) -> Result<T, Problem>,
) -> Result<BTreeMap<String, T>, Problem> {
    let Value::Table(entries) = node.value else {
        return Err(wrong_type(&node, key, "a table of names and values"));
    };
    let entry = |(name, node): (String, Node)| {
        let value = read(node, &format!("{key}[{}]", quoted(&name)))?;
        Ok((name, value))
    };
    entries.into_iter().filter(|(_, node)| !node.is_null()).map(entry).collect()
}

impl FromNode for String {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        match node.value {
            Value::Text(text) => Ok(text),
            _ => Err(wrong_type(&node, key, "text, in quotes")),
        }
    }
}

impl FromNode for PathBuf {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        String::from_node(node, key).map(Self::from)
    }
}

impl FromNode for bool {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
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
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        number(&node, key, "a positive whole number")
    }
}

impl FromNode for f64 {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        let value: Self = number(&node, key, "a number, such as 1.5")?;
        // JSON would turn these into null, and so into no limit at all.
        let not_finite =
            || Problem::new(node.line, format!("`{key}` is {value}"), "write a finite number");
        value.is_finite().then_some(value).ok_or_else(not_finite)
    }
}

impl FromNode for Protection {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        let parse = |text: &str| by_name(text, "protection", Self::ALL, Self::name);
        parsed(&node, key, "the name of a protection", parse)
    }
}

impl<T: FromNode> FromNode for Option<T> {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        T::from_node(node, key).map(Some)
    }
}

impl<T: FromNode> FromNode for Vec<T> {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        match node.value {
            Value::List(items) => (0_usize..)
                .zip(items)
                .map(|(index, item)| T::from_node(item, &format!("{key}[{index}]")))
                .collect(),
            Value::Text(_) | Value::Table(_) => Ok(vec![T::from_node(node, key)?]),
            _ => Err(wrong_type(&node, key, "a list")),
        }
    }
}

impl FromNode for BTreeMap<String, String> {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        table(node, key, scalar_text)
    }
}

fn scalar_text(node: Node, key: &str) -> Result<String, Problem> {
    match node.value {
        Value::Boolean(value) => Ok(value.to_string()),
        Value::Integer(value) => Ok(value.to_string()),
        Value::Number(_) => Err(Problem::new(
            node.line,
            format!("`{key}` is a number that may lose its spelling, as 3.10 becomes 3.1"),
            "put it in quotes",
        )),
        _ => String::from_node(node, key),
    }
}
