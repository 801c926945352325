//! The values that come from the other language.

use serde_json::{Map, Value};

use crate::{Failure, Object, Result};

/// How deeply an argument may nest. The limit also stops a value that contains itself.
pub const MAX_DEPTH: usize = 64;

/// A value from the other language.
#[derive(Debug)]
#[allow(missing_docs, reason = "plain variants are named for what they hold")]
pub enum Input {
    /// `None`, `null` or `undefined`.
    Nothing,
    Bool(bool),
    Integer(i64),
    Number(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Input>),
    Map(Vec<(String, Input)>),
    /// A callback. The binding keeps the function itself, under the name of its option.
    Function,
    Object(Object),
    /// A value of any other type. The text describes it, for an error message.
    Foreign(String),
}

impl Input {
    /// Describes the value's type, for an error message.
    pub(crate) fn kind(&self) -> &str {
        match self {
            Self::Nothing => "nothing",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) | Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Map(_) => "a table",
            Self::Function => "a function",
            Self::Object(_) => "a handle",
            Self::Foreign(description) => description,
        }
    }

    /// Converts the value to JSON. An error names the argument `name`.
    pub(crate) fn into_json(self, name: &str) -> Result<Value> {
        Ok(match self {
            Self::Nothing => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Integer(value) => value.into(),
            Self::Number(value) if value.is_finite() => value.into(),
            // JSON would turn NaN and infinity into null, which for a limit means "not set".
            Self::Number(value) => return Err(Failure::not_json(name, &value.to_string())),
            Self::Text(text) => text.into(),
            Self::List(items) => {
                items.into_iter().map(|item| item.into_json(name)).collect::<Result<_>>()?
            }
            Self::Map(entries) => {
                let mut members = Map::new();
                for (key, value) in entries {
                    members.insert(key, value.into_json(name)?);
                }
                Value::Object(members)
            }
            other => return Err(Failure::not_json(name, other.kind())),
        })
    }
}

impl Failure {
    /// The failure for an argument that nests deeper than [`MAX_DEPTH`].
    pub fn too_deep(name: &str) -> Self {
        Self::Type(format!("`{name}` holds itself, or nests over {MAX_DEPTH} levels; flatten it"))
    }
}
