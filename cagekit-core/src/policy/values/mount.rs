//! The `mounts` key.

use std::path::{Path, PathBuf};

use schemars::Schema;
use serde_json::json;

use crate::policy::parse::document::{Node, Problem, Value};
use crate::policy::parse::from_node::{self, FromNode};

/// A host folder or file to show in the sandbox. A path alone is a read-only mount.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[schemars(deny_unknown_fields, transform = allow_a_path_alone)]
#[non_exhaustive]
pub struct Mount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path in the sandbox; a relative one starts at `/workspace`. The default is `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Whether the sandbox is kept from changing it.
    #[schemars(default = "readonly_by_default")]
    pub readonly: bool,
}

fn readonly_by_default() -> bool {
    true
}

fn allow_a_path_alone(schema: &mut Schema) {
    schema.insert("type".to_owned(), json!(["object", "string"]));
}

impl Mount {
    /// Shows `source` read-only, at the same path as on the host.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), target: None, readonly: readonly_by_default() }
    }

    /// Shows it at `target` instead.
    #[must_use]
    pub fn at(self, target: impl Into<String>) -> Self {
        Self { target: Some(target.into()), ..self }
    }

    /// Lets the sandbox change it.
    #[must_use]
    pub fn writable(self) -> Self {
        Self { readonly: false, ..self }
    }
}

impl From<&str> for Mount {
    fn from(source: &str) -> Self {
        Self::new(source)
    }
}

impl From<&Path> for Mount {
    fn from(source: &Path) -> Self {
        Self::new(source)
    }
}

impl From<PathBuf> for Mount {
    fn from(source: PathBuf) -> Self {
        Self::new(source)
    }
}

impl FromNode for Mount {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        let entries = match node.value {
            Value::Text(source) => return Ok(Self::new(source)),
            Value::Table(entries) => entries,
            _ => return Err(from_node::wrong_type(&node, key, "a path, or a table with `source`")),
        };
        let (mut source, mut target, mut readonly) = (None, None, readonly_by_default());
        for (name, node) in entries {
            let inner = format!("{key}.{name}");
            match name.as_str() {
                "source" => from_node::assign(&mut source, node, &inner)?,
                "target" => from_node::assign(&mut target, node, &inner)?,
                "readonly" => from_node::assign(&mut readonly, node, &inner)?,
                _ => {
                    let known = ["source", "target", "readonly"];
                    return Err(from_node::unknown_key(&name, &node, &format!("`{key}`"), &known));
                }
            }
        }
        let missing =
            || Problem::new(node.line, format!("`{key}` has no `source`"), "add the host path");
        Ok(Self { source: source.ok_or_else(missing)?, target, readonly })
    }
}
