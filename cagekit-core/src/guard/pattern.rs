//! The user's own `deny_commands` patterns.

use super::wildcard;
use crate::text::quoted;
use crate::{Error, Result};

/// The terminator after each word, when a pattern or a command is joined into one string. No real
/// argument can contain it.
const WORD_TERMINATOR: char = '\0';

/// One entry of `deny_commands`.
#[derive(Debug, Clone)]
pub(super) struct Pattern {
    as_written: String,
    /// The joined words, followed by a `*` that matches any further arguments.
    wildcard: String,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self> {
        if text.trim().is_empty() || text.contains(WORD_TERMINATOR) {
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
        Ok(Self {
            as_written: text.to_owned(),
            wildcard: join_words(text.split_whitespace()) + "*",
        })
    }

    pub(super) fn as_written(&self) -> &str {
        &self.as_written
    }
}

/// Returns the first pattern that matches the start of a command, with or without its program's
/// folder.
pub(super) fn first_match<'a>(patterns: &'a [Pattern], words: &[String]) -> Option<&'a Pattern> {
    if patterns.is_empty() {
        return None;
    }
    let command = join_words(words.iter().map(String::as_str));
    let without_folder = words.first()?.rfind('/').and_then(|slash| command.get(slash + 1..));
    patterns.iter().find(|pattern| {
        let matches = |command| wildcard::matches(&pattern.wildcard, command);
        matches(&command) || without_folder.is_some_and(matches)
    })
}

fn join_words<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let mut text = String::new();
    for word in words {
        text.push_str(word);
        text.push(WORD_TERMINATOR);
    }
    text
}
