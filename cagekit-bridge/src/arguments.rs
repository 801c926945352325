//! Takes a call's arguments by name, and says which one is wrong.

use std::time::Duration;

use cagekit::policy::{IntoDuration, IntoSize, Size};
use cagekit::{Error, Program};
use cagekit_core::text::{quoted, suggest};

use crate::{Failure, Input, Result, Spelling};

pub(crate) struct Arguments {
    given: Vec<(String, Input)>,
    /// Every name that has been asked for.
    known: Vec<String>,
    pub(crate) spelling: Spelling,
}

impl Arguments {
    /// `name` is the argument that holds these.
    pub(crate) fn new(table: Input, name: &str, spelling: Spelling) -> Result<Self> {
        let given = match table {
            Input::Nothing => Vec::new(),
            table => Vec::from_input(table, name)?,
        };
        Ok(Self { given, known: Vec::new(), spelling })
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.given.extend(more.given);
    }

    /// Gives the name as the caller spells it, too. A null counts as not given.
    pub(crate) fn take(&mut self, name: &str) -> Option<(String, Input)> {
        let name = self.spelling.of(name).into_owned();
        let found = self.given.iter().position(|(given, _)| *given == name);
        self.known.push(name);
        Some(self.given.remove(found?)).filter(|(_, value)| !matches!(value, Input::Nothing))
    }

    pub(crate) fn optional<T: FromInput>(&mut self, name: &str) -> Result<Option<T>> {
        self.take(name).map(|(name, value)| T::from_input(value, &name)).transpose()
    }

    pub(crate) fn required<T: FromInput>(&mut self, name: &str) -> Result<T> {
        let missing = (self.spelling.of(name).into_owned(), Input::Nothing);
        let (name, value) = self.take(name).unwrap_or(missing);
        T::from_input(value, &name)
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    /// Whether a callback was given.
    pub(crate) fn has_function(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional::<Function>(name)?.is_some())
    }

    pub(crate) fn duration(&mut self, name: &str) -> Result<Option<Duration>> {
        let usual = self.optional(name)?;
        let in_milliseconds = match self.spelling {
            Spelling::Camel => self.take(&format!("{name}_ms")),
            Spelling::Snake => None,
        };
        let text = match in_milliseconds {
            None => return Ok(usual),
            Some((name, _)) if usual.is_some() => {
                return Err(Failure::Type(format!("`{name}` is given without `Ms` too; keep one")));
            }
            Some((name, Input::Integer(count))) => (name, format!("{count}ms")),
            Some((name, Input::Number(count))) => (name, format!("{count}ms")),
            Some((name, other)) => {
                return Err(Failure::wrong_type(&name, "a number", other.kind()));
            }
        };
        Duration::from_input(Input::Text(text.1), &text.0).map(Some)
    }

    /// Refuses whatever has not been asked for.
    pub(crate) fn finish(self) -> Result<()> {
        let Some((name, _)) = self.given.first() else { return Ok(()) };
        let cure = suggest(name, self.known.iter().map(String::as_str));
        Err(Failure::Type(format!("unknown option {}; {cure}", quoted(name))))
    }
}

pub(crate) trait FromInput: Sized {
    fn from_input(input: Input, name: &str) -> Result<Self>;
}

pub(crate) struct Function;

/// Bytes, or text as UTF-8.
pub(crate) struct Content(pub(crate) Vec<u8>);

/// A list of text, or one text alone.
pub(crate) struct Words(pub(crate) Vec<String>);

macro_rules! from_input {
    ($($type:ty, $wanted:literal, |$name:pat_param| { $($pattern:pat => $value:expr,)+ })*) => {$(
        impl FromInput for $type {
            fn from_input(input: Input, name: &str) -> Result<Self> {
                let $name = name;
                match input {
                    $($pattern => Ok($value),)+
                    other => Err(Failure::wrong_type(name, $wanted, other.kind())),
                }
            }
        }
    )*};
}

from_input! {
    bool, "a boolean", |_| { Input::Bool(value) => value, }
    String, "text", |_| { Input::Text(text) => text, }
    Function, "a function", |_| { Input::Function => Function, }
    Vec<Input>, "a list", |_| { Input::List(items) => items, }
    Vec<(String, Input)>, "a table of names and values", |_| { Input::Map(entries) => entries, }
    Content, "text or bytes", |_| {
        Input::Text(text) => Content(text.into_bytes()),
        Input::Bytes(bytes) => Content(bytes),
    }
    Words, "a list of text", |name| {
        Input::Text(text) => Words(vec![text]),
        Input::List(items) => Words(texts(items, name)?),
    }
    Program, "text for the shell, or a list of arguments", |name| {
        Input::Text(script) => script.into(),
        Input::List(items) => texts(items, name)?.into(),
    }
    Duration, "a number of seconds, or text such as \"30s\"", |name| {
        Input::Integer(seconds) => named(seconds.to_string().into_duration(), name)?,
        Input::Number(seconds) => named(seconds.to_string().into_duration(), name)?,
        Input::Text(text) => named(text.into_duration(), name)?,
    }
    Size, "a number of bytes, or text such as \"1MiB\"", |name| {
        Input::Integer(bytes) => named(bytes.to_string().into_size(), name)?,
        Input::Text(text) => named(text.into_size(), name)?,
    }
    u16, "a whole number", |name| { Input::Integer(number) => in_range(number, name)?, }
    u32, "a whole number", |name| { Input::Integer(number) => in_range(number, name)?, }
    u64, "a whole number", |name| { Input::Integer(number) => in_range(number, name)?, }
    usize, "a whole number", |name| { Input::Integer(number) => in_range(number, name)?, }
}

impl FromInput for Input {
    fn from_input(input: Input, _: &str) -> Result<Self> {
        Ok(input)
    }
}

fn texts(items: Vec<Input>, name: &str) -> Result<Vec<String>> {
    let text = |(index, item)| String::from_input(item, &format!("{name}[{index}]"));
    items.into_iter().enumerate().map(text).collect()
}

fn in_range<T: TryFrom<i64>>(number: i64, name: &str) -> Result<T> {
    let cure = if number < 0 { "give 0 or more" } else { "give a smaller number" };
    T::try_from(number)
        .map_err(|_| Error::invalid_argument(format!("`{name}` is {number}"), cure).into())
}

fn named<T>(parsed: cagekit::Result<T>, name: &str) -> Result<T> {
    parsed.map_err(|error| match error {
        Error::Config { cause, cure, .. } => {
            Error::invalid_argument(format!("`{name}`: {cause}"), cure).into()
        }
        other => other.into(),
    })
}
