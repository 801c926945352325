//! An error in a document, before it is known which file that is.

use std::fmt;

use crate::Error;

#[derive(Debug)]
pub(in crate::policy) struct Problem {
    line: Option<usize>,
    cause: String,
    cure: String,
}

impl Problem {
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

    /// A parser's own message, which may quote the text and so is escaped and shortened.
    pub(super) fn syntax(format: &str, line: Option<usize>, message: &str) -> Self {
        let cause = format!("invalid {format}: {}", crate::text::quoted(message));
        let hint = if format == "JSON" { " (JSON has no comments or NaN)" } else { "" };
        Self::new(line, cause, format!("correct the syntax there{hint}"))
    }

    pub(in crate::policy) fn from_error(line: Option<usize>, error: Error) -> Self {
        match error {
            Error::Config { cause, cure } => Self::new(line, cause, cure),
            other => Self::new(line, other.to_string(), "correct the policy"),
        }
    }

    /// Points out a space that no editor shows, such as a no-break space pasted from a web page.
    pub(in crate::policy) fn noting_odd_spaces(mut self, text: &str) -> Self {
        // YAML notices a bad key only on the line after it.
        let near = self
            .line
            .into_iter()
            .flat_map(|line| text.lines().take(line).skip(line.saturating_sub(2)));
        if let Some(space) = near.flat_map(str::chars).find(|c| c.is_whitespace() && !c.is_ascii())
        {
            self.cure += &format!(", and look for an unusual space (U+{:04X})", u32::from(space));
        }
        self
    }

    pub(in crate::policy) fn within(self, place: &str) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    /// Makes an [`Error::Config`] that starts with the file and the line, as far as they are known.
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

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        problem.into_error(None)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.cure)
    }
}
