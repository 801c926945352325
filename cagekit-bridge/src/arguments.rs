//! Reads a call's arguments by name, and checks their types. An error names the wrong argument.

use std::time::Duration;

use cagekit::policy::{IntoDuration, IntoSize, Size};
use cagekit::{Error, Program};
use cagekit_core::text::{quoted, suggest};

use crate::{Failure, Input, Result, Spelling};

/// The entries of a Python mapping or a JavaScript object, in order.
pub(crate) type Entries = Vec<(String, Input)>;

/// A table of named arguments. Reading an argument removes it, so that [`finish`](Self::finish) can
/// refuse the unknown ones. Every method takes a name in snake_case.
pub(crate) struct Arguments {
    remaining: Entries,
    /// Every name that has been asked for, to suggest in place of an unknown one.
    known_names: Vec<String>,
    pub(crate) spelling: Spelling,
}

impl Arguments {
    /// `name` is what an error calls the table itself.
    pub(crate) fn new(table: Input, name: &str, spelling: Spelling) -> Result<Self> {
        let remaining = match table {
            Input::Nothing => Entries::new(),
            table => Entries::from_input(table, name)?,
        };
        Ok(Self { remaining, known_names: Vec::new(), spelling })
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.remaining.extend(more.remaining);
    }

    /// Lets an argument be changed before it is read.
    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Input> {
        let name = self.spelling.of(name);
        let (_, value) = self.remaining.iter_mut().find(|(given, _)| *given == name)?;
        Some(value)
    }

    /// Removes an argument, and returns its name as the caller spells it, with its value. A null
    /// counts as not given.
    pub(crate) fn take(&mut self, name: &str) -> Option<(String, Input)> {
        let name = self.spelling.of(name).into_owned();
        let position = self.remaining.iter().position(|(given, _)| *given == name);
        self.known_names.push(name);
        match self.remaining.remove(position?) {
            (_, Input::Nothing) => None,
            argument => Some(argument),
        }
    }

    pub(crate) fn optional<T: FromInput>(&mut self, name: &str) -> Result<Option<T>> {
        match self.take(name) {
            Some((name, value)) => T::from_input(value, &name).map(Some),
            None => Ok(None),
        }
    }

    /// A missing argument is read as [`Input::Nothing`], which every type but `Input` refuses.
    pub(crate) fn required<T: FromInput>(&mut self, name: &str) -> Result<T> {
        match self.take(name) {
            Some((name, value)) => T::from_input(value, &name),
            None => T::from_input(Input::Nothing, &self.spelling.of(name)),
        }
    }

    /// Reads a boolean that defaults to false.
    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    /// Reads a table of text, such as `env`. An entry whose value is null is left out.
    pub(crate) fn text_table(&mut self, name: &str) -> Result<Vec<(String, String)>> {
        let mut table = Vec::new();
        for (key, value) in self.optional::<Entries>(name)?.unwrap_or_default() {
            if !matches!(value, Input::Nothing) {
                let text = String::from_input(value, &format!("{name}[{}]", quoted(&key)))?;
                table.push((key, text));
            }
        }
        Ok(table)
    }

    /// Whether a callback was given under this name.
    pub(crate) fn has_function(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional::<Function>(name)?.is_some())
    }

    /// Reads an optional duration. JavaScript may give milliseconds instead, under the same name
    /// with `Ms` added.
    pub(crate) fn duration(&mut self, name: &str) -> Result<Option<Duration>> {
        let duration = self.optional(name)?;
        if self.spelling == Spelling::Snake {
            return Ok(duration);
        }
        let Some((ms_name, milliseconds)) = self.take(&format!("{name}_ms")) else {
            return Ok(duration);
        };
        if duration.is_some() {
            return Err(Failure::Type(format!("`{ms_name}` is given without `Ms` too; keep one")));
        }
        let text = match milliseconds {
            Input::Integer(count) => format!("{count}ms"),
            Input::Number(count) => format!("{count}ms"),
            other => return Err(Failure::wrong_type(&ms_name, "a number", other.kind())),
        };
        Duration::from_input(Input::Text(text), &ms_name).map(Some)
    }

    pub(crate) fn required_duration(&mut self, name: &str) -> Result<Duration> {
        match self.duration(name)? {
            Some(duration) => Ok(duration),
            None => Duration::from_input(Input::Nothing, &self.spelling.of(name)),
        }
    }

    /// Whether an argument is left that is not null.
    pub(crate) fn has_unread_values(&self) -> bool {
        self.remaining.iter().any(|(_, value)| !matches!(value, Input::Nothing))
    }

    /// Fails if an argument is left that nothing has read.
    pub(crate) fn finish(self) -> Result<()> {
        let Some((name, _)) = self.remaining.first() else { return Ok(()) };
        let cure = suggest(name, self.known_names.iter().map(String::as_str));
        Err(Failure::Type(format!("unknown option {}; {cure}", quoted(name))))
    }
}

/// A type that an argument can have.
pub(crate) trait FromInput: Sized {
    /// Converts the value, or fails with an error that names the argument `name`.
    fn from_input(input: Input, name: &str) -> Result<Self>;
}

/// A callback. The function itself stays in the binding.
pub(crate) struct Function;

/// Bytes, or text encoded as UTF-8.
pub(crate) struct Content(pub(crate) Vec<u8>);

/// A list of strings. A single string counts as a list of one.
pub(crate) struct StringList(pub(crate) Vec<String>);

/// Implements [`FromInput`] for each entry, which gives a type, what an error says was expected,
/// and a match arm for each kind of input that the type accepts.
macro_rules! from_input {
    ($($type:ty, $expected:literal, |$name:pat_param| { $($pattern:pat => $value:expr,)+ })*) => {$(
        impl FromInput for $type {
            fn from_input(input: Input, name: &str) -> Result<Self> {
                let $name = name;
                match input {
                    $($pattern => Ok($value),)+
                    other => Err(Failure::wrong_type(name, $expected, other.kind())),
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
    Entries, "a table of names and values", |_| { Input::Map(entries) => entries, }
    Content, "text or bytes", |_| {
        Input::Text(text) => Content(text.into_bytes()),
        Input::Bytes(bytes) => Content(bytes),
    }
    StringList, "a list of text", |name| {
        Input::Text(text) => StringList(vec![text]),
        Input::List(items) => StringList(strings(items, name)?),
    }
    Program, "text for the shell, or a list of arguments", |name| {
        Input::Text(script) => script.into(),
        Input::List(items) => strings(items, name)?.into(),
    }
    Duration, "a number of seconds, or text such as \"30s\"", |name| {
        Input::Integer(seconds) => with_argument_name(seconds.to_string().into_duration(), name)?,
        Input::Number(seconds) => with_argument_name(seconds.to_string().into_duration(), name)?,
        Input::Text(text) => with_argument_name(text.into_duration(), name)?,
    }
    Size, "a number of bytes, or text such as \"1MiB\"", |name| {
        Input::Integer(bytes) => with_argument_name(bytes.to_string().into_size(), name)?,
        Input::Text(text) => with_argument_name(text.into_size(), name)?,
    }
    f64, "a number", |_| {
        Input::Integer(number) => number as f64,
        Input::Number(number) => number,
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

fn strings(items: Vec<Input>, name: &str) -> Result<Vec<String>> {
    let mut strings = Vec::with_capacity(items.len());
    for (index, item) in items.into_iter().enumerate() {
        strings.push(String::from_input(item, &format!("{name}[{index}]"))?);
    }
    Ok(strings)
}

fn in_range<T: TryFrom<i64>>(number: i64, name: &str) -> Result<T> {
    let cure = if number < 0 { "give 0 or more" } else { "give a smaller number" };
    T::try_from(number)
        .map_err(|_| Error::invalid_argument(format!("`{name}` is {number}"), cure).into())
}

/// The parsers of sizes and durations report an error in the policy. This turns that into an error
/// in the argument `name`.
fn with_argument_name<T>(parsed: cagekit::Result<T>, name: &str) -> Result<T> {
    parsed.map_err(|error| match error {
        Error::Config { cause, cure, .. } => {
            Error::invalid_argument(format!("`{name}`: {cause}"), cure).into()
        }
        other => other.into(),
    })
}
