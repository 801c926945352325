//! JSON text and values.

use std::cell::Cell;
use std::io;

use super::visitor::Context;
use super::{Node, Problem};

pub(in crate::policy) fn parse(text: &str) -> Result<Node, Problem> {
    let context = Context { line: Cell::new(Some(1)), ..Context::default() };
    let reader = LineCounter { rest: text.as_bytes(), line: &context.line };
    let mut json = serde_json::Deserializer::from_reader(reader);
    let document = context.read(&mut json).and_then(|node| json.end().map(|()| node));
    document.map_err(|error| problem(&context, &error))
}

pub(in crate::policy) fn convert(value: serde_json::Value) -> Result<Node, Problem> {
    let context = Context::default();
    context.read(value).map_err(|error| problem(&context, &error))
}

fn problem(context: &Context, error: &serde_json::Error) -> Problem {
    let line = Some(error.line()).filter(|&line| line > 0);
    context.problem.take().unwrap_or_else(|| Problem::syntax("JSON", line, &error.to_string()))
}

/// Feeds the parser a byte at a time, which is the only way to learn the line of a valid value.
struct LineCounter<'a> {
    rest: &'a [u8],
    line: &'a Cell<Option<usize>>,
}

impl io::Read for LineCounter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(slot) = buffer.first_mut() else { return Ok(0) };
        let Some(&byte) = self.rest.split_off_first() else { return Ok(0) };
        if byte == b'\n' {
            self.line.update(|line| line.map(|line| line + 1));
        }
        *slot = byte;
        Ok(1)
    }
}
