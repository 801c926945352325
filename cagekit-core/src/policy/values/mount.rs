//! The `mounts` key.

use std::path::{Path, PathBuf};

use schemars::Schema;
use serde_json::json;

use crate::policy::parse::document::{Node, ParseError, Value};
use crate::policy::parse::from_node::{self, FromNode};
use crate::policy::schema;

/// A host folder or file to show in the sandbox. A path alone means a read-only mount at the same
/// path.
///
/// ```
/// use cagekit_core::policy::{Mount, Policy};
///
/// let mut policy = Policy::default();
/// policy.mounts.push(Mount::new("/srv/datasets"));
/// policy.mounts.push(Mount::new("/var/cache/build").at("/cache").writable());
///
/// assert!(policy.mounts[0].readonly);
/// assert_eq!(policy.mounts[1].target.as_deref(), Some("/cache"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[schemars(deny_unknown_fields, transform = allow_a_path_alone)]
#[schemars(transform = schema::keep_first_paragraph)]
#[non_exhaustive]
pub struct Mount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path in the sandbox. A relative path starts at `/workspace`. The default is the same
    /// path as `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Whether the mount is read-only in the sandbox. The default is true.
    #[schemars(default = "readonly_by_default")]
    pub readonly: bool,
}

fn readonly_by_default() -> bool {
    true
}

/// Lets the schema take a string in place of the table.
fn allow_a_path_alone(schema: &mut Schema) {
    schema.insert("type".to_owned(), json!(["object", "string"]));
}

impl Mount {
    /// Shows `source` read-only, at the same path as on the host.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), target: None, readonly: readonly_by_default() }
    }

    /// Sets the path in the sandbox.
    #[must_use]
    pub fn at(self, target: impl Into<String>) -> Self {
        Self { target: Some(target.into()), ..self }
    }

    /// Lets the sandbox write to the mount.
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
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        let entries = match node.value {
            Value::Text(source) => return Ok(Self::new(source)),
            Value::Table(entries) => entries,
            _ => return Err(from_node::wrong_type(&node, key, "a path, or a table with `source`")),
        };

        let mut source = None;
        let mut target = None;
        let mut readonly = readonly_by_default();
        for (name, node) in entries {
            let field_key = format!("{key}.{name}");
            match name.as_str() {
                "source" => from_node::assign(&mut source, node, &field_key)?,
                "target" => from_node::assign(&mut target, node, &field_key)?,
                "readonly" => from_node::assign(&mut readonly, node, &field_key)?,
                _ => {
                    let known = ["source", "target", "readonly"];
                    return Err(from_node::unknown_key(&name, &node, &format!("`{key}`"), &known));
                }
            }
        }

        let Some(source) = source else {
            let cause = format!("`{key}` has no `source`");
            return Err(ParseError::new(node.line, cause, "add the host path"));
        };
        Ok(Self { source, target, readonly })
    }
}
