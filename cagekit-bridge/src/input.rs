//! The values that the other language gives.

use std::borrow::Cow;

use serde_json::Value;

use crate::{Failure, Object, Result};

/// How deep an argument may nest. It also stops a value that holds itself.
pub const MAX_DEPTH: usize = 64;

/// A value from the other language.
#[derive(Debug)]
#[allow(missing_docs, reason = "plain variants are named for what they hold")]
pub enum Input {
    Nothing,
    Bool(bool),
    Integer(i64),
    Number(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Input>),
    Map(Vec<(String, Input)>),
    /// The binding keeps the function itself, under the name of its option.
    Function,
    Object(Object),
    /// Anything else, described for an error's message.
    Foreign(String),
}

impl Input {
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
            Self::Foreign(kind) => kind,
        }
    }

    /// `name` is the argument that it is, or is part of.
    pub(crate) fn into_json(self, name: &str) -> Result<Value> {
        Ok(match self {
            Self::Nothing => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Integer(value) => value.into(),
            // JSON would turn the others into null, and so a limit into none.
            Self::Number(value) if value.is_finite() => value.into(),
            Self::Number(value) => return Err(Failure::not_plain(name, &value.to_string())),
            Self::Text(text) => text.into(),
            Self::List(items) => {
                items.into_iter().map(|item| item.into_json(name)).collect::<Result<_>>()?
            }
            Self::Map(entries) => {
                let entry = |(key, value): (String, Self)| Ok((key, value.into_json(name)?));
                Value::Object(entries.into_iter().map(entry).collect::<Result<_>>()?)
            }
            other => return Err(Failure::not_plain(name, other.kind())),
        })
    }
}

/// How the other language writes names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// `call_timeout`, as here.
    Snake,
    /// `callTimeout`, and `callTimeoutMs` for a number of milliseconds.
    Camel,
}

impl Spelling {
    /// One of our names, in this spelling.
    pub fn of(self, name: &str) -> Cow<'_, str> {
        if self == Self::Snake || !name.contains('_') {
            return name.into();
        }
        let mut words = name.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        let capitalised = |word: &str| {
            let (initial, rest) = word.split_at_checked(1).unwrap_or_default();
            initial.to_ascii_uppercase() + rest
        };
        words.fold(first, |name, word| name + &capitalised(word)).into()
    }
}
