//! Splits shell text into words and operators. The lexer never fails, and never backtracks.

/// The placeholder for an expansion in a word, whose value is unknown. If the word is parsed again,
/// as a script for `sh -c` is, the placeholder contains no command.
const UNKNOWN_VALUE: &str = "${}";

/// In both lists, an operator comes before any operator that is its prefix, because the first match
/// wins.
const OPERATORS: &[&str] = &[";;&", ";;", ";&", "&&", "||", "|&", ";", "&", "|", "(", ")", "\n"];
const REDIRECTIONS: &[&str] =
    &["<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "<", ">"];

pub(super) enum Token<'a> {
    /// A word. `text` has its quotes removed, and `raw` is as it was written.
    Word {
        text: String,
        raw: &'a str,
    },
    Operator(&'static str),
    Redirection(&'static str),
    /// The `()` after a function's name.
    EmptyParentheses,
}

/// A callback that checks the commands inside a substitution, such as `$(..)`. It must read from
/// the lexer up to the closing `)`.
pub(super) type SubstitutionHandler<'f> = dyn FnMut(&mut Lexer<'_>) + 'f;

/// A here-document whose body has not been reached yet.
struct HereDocument {
    end_marker: String,
    /// Whether tabs may precede the end marker, as with `<<-`.
    strips_tabs: bool,
}

pub(super) struct Lexer<'a> {
    /// The text that has not been read yet.
    rest: &'a str,
    /// The here-documents whose bodies start on the next line.
    here_documents: Vec<HereDocument>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(script: &'a str) -> Self {
        Self { rest: script, here_documents: Vec::new() }
    }

    /// Reads the next token, and calls `on_substitution` for each command substitution in it.
    pub(super) fn next(
        &mut self,
        on_substitution: &mut SubstitutionHandler<'_>,
    ) -> Option<Token<'a>> {
        self.skip_blanks();
        if self.rest.is_empty() {
            return None;
        }

        if let Some(inside) = self.rest.strip_prefix('(')
            && let Some(rest) = inside.trim_start_matches(is_blank).strip_prefix(')')
        {
            self.rest = rest;
            return Some(Token::EmptyParentheses);
        }

        // An arithmetic command and a process substitution each count as one unknown word.
        if self.eat("((") {
            self.skip_nested('(', ')', 2);
            return Some(Token::Word { text: UNKNOWN_VALUE.to_owned(), raw: UNKNOWN_VALUE });
        }
        if self.eat("<(") || self.eat(">(") {
            on_substitution(self);
            return Some(Token::Word { text: UNKNOWN_VALUE.to_owned(), raw: UNKNOWN_VALUE });
        }

        // Skip the file descriptor of a redirection such as `2>`.
        let after_descriptor = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if after_descriptor.starts_with(['<', '>']) {
            self.rest = after_descriptor;
        }
        if let Some(redirection) = self.eat_any(REDIRECTIONS) {
            return Some(Token::Redirection(redirection));
        }
        if let Some(operator) = self.eat_any(OPERATORS) {
            if operator == "\n" {
                self.skip_here_documents();
            }
            return Some(Token::Operator(operator));
        }

        let start = self.rest;
        let text = self.word(on_substitution);
        Some(Token::Word { text, raw: start.get(..start.len() - self.rest.len())? })
    }

    /// Registers a here-document, whose body is skipped after the next newline.
    pub(super) fn expect_here_document(&mut self, end_marker: String, strips_tabs: bool) {
        self.here_documents.push(HereDocument { end_marker, strips_tabs });
    }

    /// Consumes the `{` of a function's body, which some shells accept with no space after it.
    pub(super) fn eat_brace(&mut self) -> bool {
        self.skip_blanks();
        self.eat("{")
    }

    /// Skips ahead until `depth` open brackets have been closed.
    pub(super) fn skip_nested(&mut self, open: char, close: char, mut depth: usize) {
        while depth > 0
            && let Some(c) = self.next_char()
        {
            match c {
                '\\' => {
                    self.next_char();
                }
                _ if c == open => depth += 1,
                _ if c == close => depth -= 1,
                _ => {}
            }
        }
    }

    /// Reads one word, and returns it without its quotes and escapes.
    fn word(&mut self, on_substitution: &mut SubstitutionHandler<'_>) -> String {
        let mut text = String::new();
        let mut in_quotes = false;
        while (in_quotes || !self.rest.starts_with(ends_word))
            && let Some(c) = self.next_char()
        {
            match c {
                '"' => in_quotes = !in_quotes,
                '\'' if !in_quotes => text.push_str(self.take_until('\'')),
                '$' if !in_quotes && self.eat("'") => {
                    text.push_str(self.take_until_unescaped('\''))
                }
                '\\' => match self.next_char() {
                    None | Some('\n') => {}
                    Some(c) if in_quotes && !"\"$\\`".contains(c) => text.extend(['\\', c]),
                    Some(c) => text.push(c),
                },
                _ if self.skip_expansion(c, on_substitution) => text.push_str(UNKNOWN_VALUE),
                _ => text.push(c),
            }
        }
        text
    }

    /// If `first` starts an expansion, consumes the rest of that expansion and returns true.
    fn skip_expansion(
        &mut self,
        first: char,
        on_substitution: &mut SubstitutionHandler<'_>,
    ) -> bool {
        match first {
            '`' => on_substitution(&mut Lexer::new(self.take_until_unescaped('`'))),
            '$' if self.eat("((") => self.skip_nested('(', ')', 2),
            '$' if self.eat("(") => on_substitution(self),
            '$' if self.eat("{") => self.skip_nested('{', '}', 1),
            _ => return false,
        }
        true
    }

    /// Skips blanks, line continuations and a comment.
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start_matches(is_blank);
        while self.eat("\\\n") {
            self.rest = self.rest.trim_start_matches(is_blank);
        }
        if self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }

    fn skip_here_documents(&mut self) {
        for document in std::mem::take(&mut self.here_documents) {
            while !self.rest.is_empty() {
                let mut line = self.take_until('\n').trim_end_matches('\r');
                if document.strips_tabs {
                    line = line.trim_start_matches('\t');
                }
                if line == document.end_marker {
                    break;
                }
            }
        }
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let first = chars.next();
        self.rest = chars.as_str();
        first
    }

    fn take_until(&mut self, end: char) -> &'a str {
        self.take_until_first(|c| c == end)
    }

    fn take_until_unescaped(&mut self, end: char) -> &'a str {
        let mut escaped = false;
        self.take_until_first(|c| {
            let found = c == end && !escaped;
            escaped = c == '\\' && !escaped;
            found
        })
    }

    /// Returns the text before the first character that `is_end` accepts, and consumes that
    /// character too.
    fn take_until_first(&mut self, is_end: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_once(is_end).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    /// Consumes `prefix` if the text starts with it, and returns whether it did.
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    fn eat_any(&mut self, prefixes: &[&'static str]) -> Option<&'static str> {
        prefixes.iter().copied().find(|prefix| self.eat(prefix))
    }
}

/// Whether `word` has the form `NAME=value` or `NAME+=value`.
pub(super) fn is_assignment(word: &str) -> bool {
    let after_name = word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    after_name.len() < word.len() && (after_name.starts_with('=') || after_name.starts_with("+="))
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r')
}

fn ends_word(c: char) -> bool {
    is_blank(c) || matches!(c, '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}
