//! Makes a model's tool calls.

use cagekit::tools::MAX_RESULT_BYTES;
use cagekit::{SandboxHandle, Value};

/// Calls a tool that must succeed within the size limit, and returns the result's text.
pub(crate) async fn call_ok(sandbox: &SandboxHandle, tool: &str, arguments: Value) -> String {
    let result = sandbox.call_tool(tool, arguments).await.unwrap();
    assert!(!result.is_error && result.text.len() <= MAX_RESULT_BYTES, "{tool}: {}", result.text);
    result.text
}

/// Calls a tool that must report an error, and returns the result's text.
pub(crate) async fn call_error(sandbox: &SandboxHandle, tool: &str, arguments: Value) -> String {
    let result = sandbox.call_tool(tool, arguments).await.unwrap();
    assert!(result.is_error, "{tool}: {}", result.text);
    result.text
}

/// Asserts that `text` has each of the `parts`.
#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Returns the width and the height of a PNG image.
pub(crate) fn png_size(png: &[u8]) -> (u32, u32) {
    assert!(png.starts_with(b"\x89PNG"));
    let number = |offset: usize| u32::from_be_bytes(png[offset..offset + 4].try_into().unwrap());
    (number(16), number(20))
}
