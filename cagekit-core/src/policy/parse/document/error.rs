//! The error of reading a document.

use std::fmt;

use crate::Error;

/// An error in a document. It knows its line but not its file, which
/// [`into_error`](Self::into_error) adds.
#[derive(Debug)]
pub(in crate::policy) struct ParseError {
    line: Option<usize>,
    cause: String,
    cure: String,
}

impl ParseError {
    pub(in crate::policy) fn new(
        line: Option<usize>,
        cause: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        Self { line, cause: cause.into(), cure: cure.into() }
    }

    pub(in crate::policy) fn line(&self) -> Option<usize> {
        self.line
    }

    /// Wraps a parser's own message. That may quote the document, so it is escaped and shortened.
    pub(super) fn syntax(format: &str, line: Option<usize>, message: &str) -> Self {
        let cause = format!("invalid {format}: {}", crate::text::quoted(message));
        let hint = if format == "JSON" { " (JSON has no comments or NaN)" } else { "" };
        Self::new(line, cause, format!("correct the syntax there{hint}"))
    }

    /// Attaches a line to an error that has none.
    pub(in crate::policy) fn from_error(line: Option<usize>, error: Error) -> Self {
        match error {
            Error::Config { cause, cure } => Self::new(line, cause, cure),
            other => Self::new(line, other.to_string(), "correct the policy"),
        }
    }

    /// Adds a hint if the error is near a space that editors do not show, such as a no-break space
    /// pasted from a web page.
    pub(in crate::policy) fn with_unusual_space_hint(mut self, text: &str) -> Self {
        let Some(line) = self.line else { return self };
        // Look at the previous line too, because YAML reports a bad key only on the line after it.
        let nearby_lines = text.lines().take(line).skip(line.saturating_sub(2));
        let is_unusual_space = |c: &char| c.is_whitespace() && !c.is_ascii();
        if let Some(space) = nearby_lines.flat_map(str::chars).find(is_unusual_space) {
            self.cure += &format!(", and look for an unusual space (U+{:04X})", u32::from(space));
        }
        self
    }

    /// Prefixes the cause with the key or the profile in which the error lies.
    pub(in crate::policy) fn within(self, place: &str) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    /// Converts to an [`Error::Config`] whose message starts with the file and the line, where
    /// known.
    pub(in crate::policy) fn into_error(self, file: Option<&str>) -> Error {
        let place = match (file, self.line) {
            (Some(file), Some(line)) => format!("{file}, line {line}: "),
            (Some(file), None) => format!("{file}: "),
            (None, Some(line)) => format!("line {line}: "),
            (None, None) => String::new(),
        };
        Error::config(place + &self.cause, self.cure)
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        error.into_error(None)
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.cure)
    }
}
