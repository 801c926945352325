//! Reads the browser's messages, which are JSON ended by NUL, in bounded memory.

use cagekit_core::OutputStream;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

/// The largest message, which has room for a screenshot or a whole snapshot.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The most JSON values in one message. A parsed value takes many times the memory of its text.
const MAX_VALUES: usize = 50_000;
const READ_BUFFER_BYTES: usize = 64 * 1024;

pub(super) enum Message {
    Json(Value),
    /// A message that is too large or is not JSON. Holds the id of the command that it answers.
    Unreadable(Option<u64>),
}

pub(super) struct MessageReader(BufReader<OutputStream>);

impl MessageReader {
    pub(super) fn new(stream: OutputStream) -> Self {
        Self(BufReader::with_capacity(READ_BUFFER_BYTES, stream))
    }

    /// Returns the next message, or `None` once the browser has ended.
    pub(super) async fn next(&mut self) -> Option<Message> {
        let mut bytes = Vec::new();
        let mut is_too_large = false;
        loop {
            let buffered = self.0.fill_buf().await.ok().filter(|buffered| !buffered.is_empty())?;
            let end = memchr::memchr(0, buffered);
            let part = &buffered[..end.unwrap_or(buffered.len())];
            is_too_large |= bytes.len() + part.len() > MAX_MESSAGE_BYTES;
            if !is_too_large {
                bytes.extend_from_slice(part);
            }
            let used = part.len() + usize::from(end.is_some());
            self.0.consume(used);
            // A flood of messages must not keep other tasks from running.
            tokio::task::coop::consume_budget().await;
            if end.is_some() {
                break;
            }
        }

        if is_too_large || count_values(&bytes) > MAX_VALUES {
            return Some(Message::Unreadable(leading_id(&bytes)));
        }
        replace_lone_surrogates(&mut bytes);
        Some(match serde_json::from_slice(&bytes) {
            Ok(message) => Message::Json(message),
            Err(_) => Message::Unreadable(leading_id(&bytes)),
        })
    }
}

/// Counts the commas and opening brackets outside strings.
fn count_values(json: &[u8]) -> usize {
    let mut count = 0;
    let mut index = 0;
    while let Some(&byte) = json.get(index) {
        index += 1;
        if matches!(byte, b',' | b'[' | b'{') {
            count += 1;
        } else if byte == b'"' {
            index = end_of_string(json, index);
        }
    }
    count
}

/// Returns the offset after the quote that ends the string whose content starts at `index`.
fn end_of_string(json: &[u8], mut index: usize) -> usize {
    while let Some(offset) = json.get(index..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        index += offset + 1;
        if json[index - 1] == b'"' {
            return index;
        }
        index += 1;
    }
    json.len()
}

/// A page's string can have half of a UTF-16 pair, which the browser escapes and a JSON parser
/// refuses. This turns each into U+FFFD.
fn replace_lone_surrogates(json: &mut [u8]) {
    const ESCAPE_BYTES: usize = 6;
    let unit_at = |json: &[u8], index: usize| {
        let digits = json.get(index..index + ESCAPE_BYTES)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };

    let mut index = 0;
    while let Some(offset) = json.get(index..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        index += offset;
        match (unit_at(json, index), unit_at(json, index + ESCAPE_BYTES)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => index += ESCAPE_BYTES,
            (Some(0xd800..=0xdfff), _) => {
                json[index..index + ESCAPE_BYTES].copy_from_slice(b"\\ufffd");
            }
            _ => {}
        }
        index += 2;
    }
}

/// Reads the id from a message that starts as `{"id":7,`.
fn leading_id(json: &[u8]) -> Option<u64> {
    let digits = json.strip_prefix(b"{\"id\":")?.split(|&byte| byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}
