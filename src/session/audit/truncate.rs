//! Limits how much a call's arguments or result add to the audit log.

use cagekit_core::MAX_COMMAND_BYTES;
use serde_json::{Map, Value, json};

/// Longer text, such as a file's content, is recorded as its start, its size and its hash.
const MAX_TEXT_BYTES: usize = 4096;
const MAX_DEPTH: usize = 64;

/// Returns a copy of `value` without long text or deep nesting.
pub(super) fn truncate(value: &Value) -> Value {
    truncate_to_depth(value, MAX_DEPTH)
}

fn truncate_to_depth(value: &Value, depth: usize) -> Value {
    match value {
        Value::String(text) if text.len() > MAX_TEXT_BYTES => json!({
            "start": text[..text.floor_char_boundary(MAX_TEXT_BYTES)],
            "bytes": text.len(),
            "blake3": blake3::hash(text.as_bytes()).to_string(),
        }),
        Value::Array(_) | Value::Object(_) if depth == 0 => json!("[nested too deeply]"),
        Value::Array(items) => {
            items.iter().map(|item| truncate_to_depth(item, depth - 1)).collect()
        }
        Value::Object(fields) => Value::Object(truncate_fields(fields, depth - 1)),
        scalar => scalar.clone(),
    }
}

fn truncate_fields(fields: &Map<String, Value>, depth: usize) -> Map<String, Value> {
    let mut truncated = Map::new();
    for (name, value) in fields {
        // Never truncate `command` or `code`: padding could push the harmful part out of the log.
        let kept = if matches!(name.as_str(), "command" | "code") && is_runnable(value) {
            value.clone()
        } else {
            truncate_to_depth(value, depth)
        };
        truncated.insert(name.clone(), kept);
    }
    truncated
}

/// Whether the value is a script or an argument vector, and short enough for a sandbox to run.
fn is_runnable(value: &Value) -> bool {
    let parts = match value {
        Value::Array(arguments) => arguments.as_slice(),
        script => std::slice::from_ref(script),
    };
    let total_bytes: Option<usize> = parts.iter().map(|part| part.as_str().map(str::len)).sum();
    total_bytes.is_some_and(|bytes| bytes <= MAX_COMMAND_BYTES)
}
