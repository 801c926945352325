//! Secret values, which never appear in logs, error messages or serialised policies.

use std::borrow::Cow;
use std::fmt;
use std::os::unix::ffi::OsStringExt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};

use crate::policy::parse::document::{Node, ParseError, Value};
use crate::policy::parse::from_node::{self, FromNode};
use crate::text::{quoted, suggest};
use crate::{Error, Result};

// The schemas of `Secret` and `ScopedSecret` share these descriptions.
pub(super) const FROM_ENV_DESCRIPTION: &str =
    "The name of the host environment variable that holds the secret.";
pub(super) const VALUE_DESCRIPTION: &str = "The secret's value.";

/// A secret value, or the name of the host environment variable that holds one.
///
/// A value is serialised as `{"redacted": true}`. Reading that back is an error, so the marker can
/// never be mistaken for the secret.
///
/// ```
/// use cagekit_core::policy::{Policy, Secret};
///
/// let mut policy = Policy::default();
/// policy.audit_key = Some(Secret::from_env("AUDIT_KEY"));
///
/// let secret = Secret::value("correct horse");
/// assert!(!format!("{secret:?}").contains("horse"));
/// assert_eq!(secret.resolve("my_key")?.expose(), b"correct horse");
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Secret(Source);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Source {
    Value(SecretValue),
    Variable(String),
}

/// The bytes of a secret. It cannot be serialised, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretValue(Vec<u8>);

impl SecretValue {
    /// Returns the secret's bytes. Take care not to log them.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}

impl Secret {
    /// A secret with this value.
    pub fn value(value: impl Into<Vec<u8>>) -> Self {
        Self(Source::Value(SecretValue(value.into())))
    }

    /// A secret read from the host's environment when the sandbox starts.
    pub fn from_env(name: impl Into<String>) -> Self {
        Self(Source::Variable(name.into()))
    }

    /// The name of the host variable, if the secret comes from one.
    pub(in crate::policy) fn variable(&self) -> Option<&str> {
        match &self.0 {
            Source::Value(_) => None,
            Source::Variable(name) => Some(name),
        }
    }

    /// Whether the secret names a host variable that is unset or empty.
    pub(super) fn is_missing(&self) -> bool {
        self.variable().is_some_and(|name| {
            is_variable_name(name) && std::env::var_os(name).is_none_or(|value| value.is_empty())
        })
    }

    /// Returns the secret's value, reading the host's environment if need be. An empty value is an
    /// error. `key` names the secret in error messages.
    pub fn resolve(&self, key: &str) -> Result<SecretValue> {
        match &self.0 {
            Source::Value(value) if value.0.is_empty() => {
                Err(Error::config(format!("`{key}` is empty"), "give it a long random value"))
            }
            Source::Value(value) => Ok(value.clone()),
            Source::Variable(name) if !is_variable_name(name) => Err(Error::config(
                format!("`{key}.from_env` is empty, or holds `=` or a NUL character"),
                "write only the name of a variable",
            )),
            Source::Variable(name) => match std::env::var_os(name) {
                Some(value) if !value.is_empty() => Ok(SecretValue(value.into_vec())),
                _ => Err(Error::config(
                    format!("`{key}` needs the variable {}, which is unset or empty", quoted(name)),
                    "set it before starting the sandbox",
                )),
            },
        }
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Source::Value(_) => serializer.collect_map([("redacted", true)]),
            Source::Variable(name) => serializer.collect_map([("from_env", name)]),
        }
    }
}

impl FromNode for Secret {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str = "a table with either `value` or `from_env`";
        let Value::Table(entries) = node.value else {
            return Err(from_node::wrong_type(&node, key, EXPECTED));
        };
        let invalid = |cause, cure| ParseError::new(node.line, format!("`{key}` {cause}"), cure);

        let mut value: Option<String> = None;
        let mut variable: Option<String> = None;
        for (name, node) in entries {
            match name.as_str() {
                "value" => from_node::assign(&mut value, node, &format!("{key}.value"))?,
                "from_env" => from_node::assign(&mut variable, node, &format!("{key}.from_env"))?,
                "redacted" => {
                    return Err(invalid("was redacted when saved", format!("write {EXPECTED}")));
                }
                // Do not show the unknown name: in YAML, `{value:abc}` without a space makes the
                // secret a part of the name.
                _ => {
                    return Err(invalid(
                        "has an unknown key",
                        suggest(&name, ["value", "from_env"]),
                    ));
                }
            }
        }

        match (value, variable) {
            (Some(value), None) => Ok(Self::value(value)),
            (None, Some(name)) => Ok(Self::from_env(name)),
            _ => Err(invalid("needs exactly one source", format!("write {EXPECTED}"))),
        }
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "properties": {
                "from_env": { "description": FROM_ENV_DESCRIPTION, "type": "string" },
                "value": { "description": VALUE_DESCRIPTION, "type": "string" },
            },
            "additionalProperties": false,
            "oneOf": [{ "required": ["from_env"] }, { "required": ["value"] }],
        })
    }
}
