//! Helpers for putting untrusted text into messages.

const MAX_QUOTED_CHARS: usize = 200;

/// Quotes `text` for a message: shortened, with control characters escaped so that it stays text
/// in a terminal.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The same, for a path.
pub fn shown(path: &std::path::Path) -> String {
    quoted(&path.to_string_lossy())
}

/// The cure for an unknown name: the nearest of the `known` ones, and all of them if they are few.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const FEW: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    let unknown: String = unknown.to_lowercase().chars().take(MAX_QUOTED_CHARS).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&unknown, name);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".to_owned(),
        // A guess could be `public`, and would be taken for advice.
        Some(nearest) if likeness(nearest) == 0.0 => {
            format!("use a known one ({})", known.join(", "))
        }
        Some(nearest) if known.len() > FEW => format!("did you mean `{nearest}`?"),
        Some(nearest) => format!("did you mean `{nearest}`? (known: {})", known.join(", ")),
    }
}

/// Keeps about `limit` bytes of `text`, from its head and its tail, and marks what was cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(limit / 2);
    let tail = text.ceil_char_boundary(text.len() - limit / 2);
    format!("{}\n[... {} bytes cut ...]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Replaces the control characters that could steer a terminal. Tabs and line ends stay.
pub fn inert(text: &str) -> String {
    let is_live = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t');
    text.replace(is_live, "\u{fffd}")
}

/// Decodes UTF-8 that arrives in pieces, exactly as if it had arrived whole.
#[derive(Debug, Default)]
pub struct Utf8Stream {
    /// The start of a character that the next piece may complete.
    partial: Vec<u8>,
}

impl Utf8Stream {
    /// Decodes the next piece. An empty piece ends the stream.
    pub fn decode(&mut self, piece: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(piece);
        let last_invalid = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_complete = str::from_utf8(last_invalid).is_err_and(|e| e.error_len().is_none());
        if may_complete && !piece.is_empty() {
            self.partial = bytes.split_off(bytes.len() - last_invalid.len());
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
