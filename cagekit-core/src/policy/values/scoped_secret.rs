//! The `secrets` key.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;

use super::secret::{FROM_ENV_DESCRIPTION, Secret, SecretValue, VALUE_DESCRIPTION};
use crate::policy::parse::document::{Node, ParseError, Value};
use crate::policy::parse::from_node::{self, FromNode};
use crate::{Error, Result};

/// The allowed lengths of a value, in bytes. A shorter value would appear in replies by chance, and
/// masking it would garble them.
const VALID_LENGTHS: std::ops::RangeInclusive<usize> = 4..=16 * 1024;

/// A secret that the sandbox can use in requests to some hosts, but cannot read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScopedSecret {
    /// The secret's value, or the variable that holds it.
    #[serde(flatten)]
    pub secret: Secret,
    /// The hosts that receive the real value, written as in `network`. A rule without a port
    /// applies to every port.
    pub send_to: Vec<String>,
    /// Whether the sandbox starts without this secret if its variable is unset or empty.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// A [`ScopedSecret`] whose value has been read and checked.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ResolvedSecret {
    /// The value.
    #[serde(skip)]
    pub value: SecretValue,
    /// The hosts that receive the real value.
    pub send_to: Vec<String>,
}

impl ScopedSecret {
    /// A secret that only the hosts in `send_to` receive.
    pub fn new(secret: Secret, send_to: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { secret, send_to: send_to.into_iter().map(Into::into).collect(), optional: false }
    }

    /// Lets the sandbox start without this secret if its variable is unset or empty.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Reads the value and checks that it can be sent. `name` is the secret's key in `secrets`.
    /// Returns `None` for an optional secret that the host does not have.
    pub(in crate::policy) fn resolve(&self, name: &str) -> Result<Option<ResolvedSecret>> {
        let key = format!("secrets.{}", name.escape_debug());
        let invalid = |why, cure| Error::config(format!("`{key}` {why}"), cure);
        if self.send_to.is_empty() {
            return Err(invalid("has no `send_to`", "list the hosts that may get it"));
        }
        if self.optional && self.secret.is_missing() {
            return Ok(None);
        }

        let value = self.secret.resolve(&key)?;
        if value.expose().iter().any(u8::is_ascii_control) {
            return Err(invalid(
                "has a line break or another control character, which no header can hold",
                "remove it; a file's last line often ends with one",
            ));
        }
        if !VALID_LENGTHS.contains(&value.expose().len()) {
            return Err(invalid("is too short or too long", "use 4 bytes to 16KiB"));
        }
        Ok(Some(ResolvedSecret { value, send_to: self.send_to.clone() }))
    }
}

impl FromNode for ScopedSecret {
    fn from_node(mut node: Node, key: &str) -> Result<Self, ParseError> {
        // Take `send_to` and `optional` out of the table. What remains is an ordinary `Secret`.
        let mut send_to = Vec::new();
        let mut optional = false;
        if let Value::Table(entries) = &mut node.value {
            for (_, hosts) in entries.extract_if(.., |(name, _)| name == "send_to") {
                from_node::assign(&mut send_to, hosts, &format!("{key}.send_to"))?;
            }
            for (_, flag) in entries.extract_if(.., |(name, _)| name == "optional") {
                from_node::assign(&mut optional, flag, &format!("{key}.optional"))?;
            }
        }
        Ok(Self { secret: Secret::from_node(node, key)?, send_to, optional })
    }
}

impl FromNode for BTreeMap<String, ScopedSecret> {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        from_node::read_table(node, key, ScopedSecret::from_node)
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
                "from_env": { "description": FROM_ENV_DESCRIPTION, "type": "string" },
                "value": { "description": VALUE_DESCRIPTION, "type": "string" },
                "send_to": {
                    "description": "The hosts that receive the real value, written as in `network`.",
                    "type": ["array", "string"],
                    "items": { "type": "string" },
                },
                "optional": {
                    "description": "Whether the sandbox starts without this secret if the variable \
                        in `from_env` is unset or empty. The default is false.",
                    "type": "boolean",
                },
            },
            "additionalProperties": false,
            "required": ["send_to"],
            "oneOf": [{ "required": ["from_env"] }, { "required": ["value"] }],
        })
    }
}
