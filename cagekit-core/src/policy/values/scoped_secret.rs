//! The `secrets` key.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;

use super::{Secret, SecretValue};
use crate::policy::parse::document::{Node, Problem, Value};
use crate::policy::parse::from_node::{self, FromNode};
use crate::{Error, Result};

/// A shorter one would match by chance, and its mask would garble replies.
const LENGTHS: std::ops::RangeInclusive<usize> = 4..=16 * 1024;

/// A secret that the sandbox can use at some hosts, and cannot read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScopedSecret {
    /// Its value, or where that comes from.
    #[serde(flatten)]
    pub secret: Secret,
    /// The hosts that get it, written as in `network`. No port means every port.
    pub send_to: Vec<String>,
}

/// A [`ScopedSecret`] whose value has been read and checked.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ResolvedSecret {
    /// The value.
    #[serde(skip)]
    pub value: SecretValue,
    /// The hosts that get it.
    pub send_to: Vec<String>,
}

impl ScopedSecret {
    /// A secret for these hosts.
    pub fn new(secret: Secret, send_to: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { secret, send_to: send_to.into_iter().map(Into::into).collect() }
    }

    pub(in crate::policy) fn resolve(&self, name: &str) -> Result<ResolvedSecret> {
        let key = format!("secrets.{}", name.escape_debug());
        let value = self.secret.resolve(&key)?;
        let (why, cure) = match value.expose() {
            _ if self.send_to.is_empty() => ("has no `send_to`", "list the hosts that may get it"),
            bytes if bytes.iter().any(u8::is_ascii_control) => (
                "has a line break or another control character, which no header can hold",
                "remove it; a file's last line often ends with one",
            ),
            bytes if !LENGTHS.contains(&bytes.len()) => {
                ("is too short or too long", "use 4 bytes to 16KiB")
            }
            _ => return Ok(ResolvedSecret { value, send_to: self.send_to.clone() }),
        };
        Err(Error::config(format!("`{key}` {why}"), cure))
    }
}

impl FromNode for ScopedSecret {
    fn from_node(mut node: Node, key: &str) -> Result<Self, Problem> {
        let mut send_to = Vec::new();
        if let Value::Table(entries) = &mut node.value {
            for (_, hosts) in entries.extract_if(.., |(name, _)| name == "send_to") {
                from_node::assign(&mut send_to, hosts, &format!("{key}.send_to"))?;
            }
        }
        Ok(Self { secret: Secret::from_node(node, key)?, send_to })
    }
}

impl FromNode for BTreeMap<String, ScopedSecret> {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        from_node::table(node, key, ScopedSecret::from_node)
    }
}

impl JsonSchema for ScopedSecret {
    fn schema_name() -> Cow<'static, str> {
        "ScopedSecret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "properties": {
                "from_env": { "description": "The host variable that holds it.", "type": "string" },
                "value": { "description": "The secret itself.", "type": "string" },
                "send_to": {
                    "description": "The hosts that get it.",
                    "type": ["array", "string"],
                    "items": { "type": "string" },
                },
            },
            "additionalProperties": false,
            "required": ["send_to"],
            "minProperties": 2,
            "maxProperties": 2,
        })
    }
}
