//! Builds a document from JSON text or from a `serde_json::Value`.

use std::cell::Cell;
use std::io;

use super::visitor::Context;
use super::{Node, ParseError};

pub(in crate::policy) fn parse(text: &str) -> Result<Node, ParseError> {
    let context = Context { line: Cell::new(Some(1)), ..Context::default() };
    let reader = LineCounter { remaining: text.as_bytes(), line: &context.line };
    let mut deserializer = serde_json::Deserializer::from_reader(reader);
    let document =
        context.read(&mut deserializer).and_then(|node| deserializer.end().map(|()| node));
    document.map_err(|error| to_parse_error(&context, &error))
}

pub(in crate::policy) fn convert(value: serde_json::Value) -> Result<Node, ParseError> {
    let context = Context::default();
    context.read(value).map_err(|error| to_parse_error(&context, &error))
}

/// Returns the error that the visitor left in `context`, or else the parser's syntax error.
fn to_parse_error(context: &Context, error: &serde_json::Error) -> ParseError {
    let line = Some(error.line()).filter(|&line| line > 0);
    context.error.take().unwrap_or_else(|| ParseError::syntax("JSON", line, &error.to_string()))
}

/// A reader that counts lines. It feeds the parser one byte at a time, because that is the only way
/// to learn the line of a valid value.
struct LineCounter<'a> {
    remaining: &'a [u8],
    line: &'a Cell<Option<usize>>,
}

impl io::Read for LineCounter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(slot) = buffer.first_mut() else { return Ok(0) };
        let Some(&byte) = self.remaining.split_off_first() else { return Ok(0) };
        if byte == b'\n' {
            self.line.update(|line| line.map(|line| line + 1));
        }
        *slot = byte;
        Ok(1)
    }
}
