//! The user's own `deny_commands` patterns.

use super::wildcard;
use crate::text::quoted;
use crate::{Error, Result};

/// Ends each word of a pattern or a command. No real argument can hold it.
const WORD_END: char = '\0';

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    as_written: String,
    /// The words, then a `*` for whatever follows them.
    wildcard: String,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self> {
        if text.trim().is_empty() || text.contains(WORD_END) {
            return Err(Error::config(
                "a pattern in `deny_commands` is empty or holds a NUL character",
                "remove it, or write the start of a command, such as \"git push\"",
            ));
        }
        if text.split_whitespace().any(|word| matches!(word, "|" | "||" | "&" | "&&" | ";")) {
            return Err(Error::config(
                format!("the `deny_commands` pattern {} spans several commands", quoted(text)),
                "write one pattern for each, since each command is judged by itself",
            ));
        }
        Ok(Self { as_written: text.to_owned(), wildcard: joined(text.split_whitespace()) + "*" })
    }

    pub(super) fn as_written(&self) -> &str {
        &self.as_written
    }
}

/// The first pattern that matches the start of a command, with or without its program's folder.
pub(super) fn first_match<'a>(patterns: &'a [Pattern], words: &[String]) -> Option<&'a Pattern> {
    if patterns.is_empty() {
        return None;
    }
    let command = joined(words.iter().map(String::as_str));
    let without_folder = words.first()?.rfind('/').and_then(|slash| command.get(slash + 1..));
    patterns.iter().find(|pattern| {
        let matches = |command| wildcard::matches(&pattern.wildcard, command);
        matches(&command) || without_folder.is_some_and(matches)
    })
}

fn joined<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.flat_map(|word| word.chars().chain([WORD_END])).collect()
}
