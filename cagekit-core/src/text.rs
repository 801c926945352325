//! Helpers for putting untrusted text into messages.

/// The most characters of untrusted text that a message repeats.
const MAX_QUOTED_CHARS: usize = 200;

/// Quotes `text` for a message. Long text is truncated, and control characters are escaped so that
/// a terminal does not act on them.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Quotes a path for a message, as [`quoted`] does for text.
pub fn shown(path: &std::path::Path) -> String {
    quoted(&path.to_string_lossy())
}

/// Quotes `text` so that a shell reads it as one word.
#[doc(hidden)]
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Returns advice for an unknown name: the most similar of the `known` names, and the full list if
/// it is short.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED_NAMES: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    let unknown: String = unknown.to_lowercase().chars().take(MAX_QUOTED_CHARS).collect();
    let similarity = |name: &str| strsim::jaro_winkler(&unknown, name);

    match known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        None => "there are none".to_owned(),
        // No known name is similar, so make no guess. A guess could be `public`, the network rule
        // that allows every public host, and the user would take it as advice.
        Some(nearest) if similarity(nearest) == 0.0 => {
            format!("use a known one ({})", known.join(", "))
        }
        Some(nearest) if known.len() > MAX_LISTED_NAMES => format!("did you mean `{nearest}`?"),
        Some(nearest) => format!("did you mean `{nearest}`? (known: {})", known.join(", ")),
    }
}

/// Shortens `text` to about `limit` bytes. It keeps the start and the end, and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head_end = text.floor_char_boundary(limit / 2);
    let tail_start = text.ceil_char_boundary(text.len() - limit / 2);
    format!(
        "{}\n[... {} bytes cut ...]\n{}",
        &text[..head_end],
        tail_start - head_end,
        &text[tail_start..]
    )
}

/// Replaces each control character that a terminal could act on with U+FFFD. Tabs and line endings
/// are kept.
pub fn inert(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t');
    text.replace(is_unsafe, "\u{fffd}")
}

/// Decodes UTF-8 that arrives in chunks, exactly as if it had arrived all at once.
#[derive(Debug, Default)]
pub struct Utf8Stream {
    /// The first bytes of a character that the next chunk may complete.
    partial: Vec<u8>,
}

impl Utf8Stream {
    /// Decodes the next chunk. An empty chunk ends the stream.
    pub fn decode(&mut self, chunk: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(chunk);

        let last_invalid = bytes.utf8_chunks().last().map_or(&[][..], |last| last.invalid());
        let may_complete = str::from_utf8(last_invalid).is_err_and(|e| e.error_len().is_none());
        if may_complete && !chunk.is_empty() {
            self.partial = bytes.split_off(bytes.len() - last_invalid.len());
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
