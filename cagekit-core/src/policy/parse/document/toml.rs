//! Builds a document from TOML text.

use toml::de::{DeTable, DeValue};

use super::{LineIndex, Node, ParseError, Value, duplicate_key, nested_depth};

pub(in crate::policy) fn parse(text: &str) -> Result<Node, ParseError> {
    let lines = LineIndex::new(text);
    let (table, errors) = DeTable::parse_recoverable(text);
    let root = DeValue::Table(table.into_inner());
    let document = match errors.first() {
        Some(error) => Err(to_parse_error(error, text, &lines)),
        None => convert(&root, 0, 0, &lines),
    };
    drop_iteratively(root);
    document
}

/// Converts the parser's error. Only its message is used: its `Display` shows the whole line, which
/// may hold a secret.
fn to_parse_error(error: &toml::de::Error, text: &str, lines: &LineIndex) -> ParseError {
    let line = error.span().map(|span| lines.line_at(span.start));
    match error.span().and_then(|span| text.get(span)) {
        Some(key) if error.message() == "duplicate key" => duplicate_key(key, line),
        _ => ParseError::syntax("TOML", line, error.message()),
    }
}

/// Converts one value. `offset` is the position in the text that gives the node its line.
fn convert(
    value: &DeValue<'_>,
    offset: usize,
    depth: usize,
    lines: &LineIndex,
) -> Result<Node, ParseError> {
    let line = Some(lines.line_at(offset));
    let bad_number = || ParseError::new(line, "a number is out of range", "put it in quotes");
    let value = match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Boolean(value) => Value::Boolean(*value),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Float(number) => Value::Number(number.as_str().parse().map_err(|_| bad_number())?),
        DeValue::Integer(number) => {
            let value =
                i128::from_str_radix(number.as_str(), number.radix()).map_err(|_| bad_number())?;
            let keeps_its_spelling = number.radix() == 10 && !number.as_str().starts_with('+');
            if keeps_its_spelling { Value::Integer(value) } else { Value::Number(value as f64) }
        }
        DeValue::Array(items) => {
            let depth = nested_depth(depth, line)?;
            let items =
                items.iter().map(|item| convert(item.get_ref(), item.span().start, depth, lines));
            Value::List(items.collect::<Result<_, _>>()?)
        }
        DeValue::Table(table) => {
            let depth = nested_depth(depth, line)?;
            let entries = table.iter().map(|(key, value)| {
                let node = convert(value.get_ref(), key.span().start, depth, lines)?;
                Ok((key.get_ref().to_string(), node))
            });
            Value::Table(entries.collect::<Result<_, ParseError>>()?)
        }
    };
    Ok(Node { line, value })
}

/// Drops a tree without recursion. The parser limits dotted keys and inline tables separately, so
/// together they can nest deep enough to overflow a thread's stack.
fn drop_iteratively(root: DeValue<'_>) {
    let mut pending = vec![root];
    while let Some(value) = pending.pop() {
        match value {
            DeValue::Array(items) => {
                pending.extend(items.into_iter().map(|item| item.into_inner()))
            }
            DeValue::Table(table) => {
                pending.extend(table.into_iter().map(|(_, item)| item.into_inner()))
            }
            _ => {}
        }
    }
}
