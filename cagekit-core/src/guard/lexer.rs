//! Cuts shell text into words and operators. It never fails, and only moves forward.

/// Stands in a word for an expansion, whose value is unknown. Read again, it runs nothing.
const UNKNOWN: &str = "${}";

/// Longer ones come before their prefixes.
const OPERATORS: &[&str] = &[";;&", ";;", ";&", "&&", "||", "|&", ";", "&", "|", "(", ")", "\n"];
const REDIRECTIONS: &[&str] =
    &["<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "<", ">"];

pub(super) enum Token<'a> {
    /// A word without its quotes, and as it was written.
    Word {
        text: String,
        raw: &'a str,
    },
    Operator(&'static str),
    Redirection(&'static str),
    /// The `()` after a function's name.
    EmptyParentheses,
}

/// Judges the commands of a substitution, reading the lexer up to the `)` that ends them.
pub(super) type Substitution<'f> = dyn FnMut(&mut Lexer<'_>) + 'f;

pub(super) struct Lexer<'a> {
    rest: &'a str,
    /// The end markers of here-documents that start on the next line, and if tabs may precede each.
    here_documents: Vec<(String, bool)>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(script: &'a str) -> Self {
        Self { rest: script, here_documents: Vec::new() }
    }

    pub(super) fn next(&mut self, substitution: &mut Substitution<'_>) -> Option<Token<'a>> {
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
        if self.eat("((") {
            self.skip_nested('(', ')', 2);
            return Some(Token::Word { text: UNKNOWN.to_owned(), raw: UNKNOWN });
        }
        if self.eat("<(") || self.eat(">(") {
            substitution(self);
            return Some(Token::Word { text: UNKNOWN.to_owned(), raw: UNKNOWN });
        }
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
        let text = self.word(substitution);
        Some(Token::Word { text, raw: start.get(..start.len() - self.rest.len())? })
    }

    pub(super) fn expect_here_document(&mut self, end_marker: String, indented: bool) {
        self.here_documents.push((end_marker, indented));
    }

    /// Takes the `{` of a function's body, which some shells accept with no space after it.
    pub(super) fn eat_brace(&mut self) -> bool {
        self.skip_blanks();
        self.eat("{")
    }

    /// Skips to the end of `depth` open brackets.
    pub(super) fn skip_nested(&mut self, open: char, close: char, mut depth: usize) {
        while depth > 0
            && let Some(c) = self.take()
        {
            match c {
                '\\' => drop(self.take()),
                _ if c == open => depth += 1,
                _ if c == close => depth -= 1,
                _ => {}
            }
        }
    }

    fn word(&mut self, substitution: &mut Substitution<'_>) -> String {
        let mut text = String::new();
        let mut in_quotes = false;
        while (in_quotes || !self.rest.starts_with(ends_word))
            && let Some(c) = self.take()
        {
            match c {
                '"' => in_quotes = !in_quotes,
                '\'' if !in_quotes => text.push_str(self.take_until('\'')),
                '$' if !in_quotes && self.eat("'") => {
                    text.push_str(self.take_until_unescaped('\''))
                }
                '\\' => match self.take() {
                    None | Some('\n') => {}
                    Some(c) if in_quotes && !"\"$\\`".contains(c) => text.extend(['\\', c]),
                    Some(c) => text.push(c),
                },
                _ if self.expansion(c, substitution) => text.push_str(UNKNOWN),
                _ => text.push(c),
            }
        }
        text
    }

    /// Reads the rest of the expansion that starts with `first`, if one does.
    fn expansion(&mut self, first: char, substitution: &mut Substitution<'_>) -> bool {
        match first {
            '`' => substitution(&mut Lexer::new(self.take_until_unescaped('`'))),
            '$' if self.eat("((") => self.skip_nested('(', ')', 2),
            '$' if self.eat("(") => substitution(self),
            '$' if self.eat("{") => self.skip_nested('{', '}', 1),
            _ => return false,
        }
        true
    }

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
        for (end_marker, indented) in std::mem::take(&mut self.here_documents) {
            while !self.rest.is_empty() {
                let line = self.take_until('\n').trim_end_matches('\r');
                if end_marker == if indented { line.trim_start_matches('\t') } else { line } {
                    break;
                }
            }
        }
    }

    fn take(&mut self) -> Option<char> {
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

    fn take_until_first(&mut self, is_end: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_once(is_end).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, prefixes: &[&'static str]) -> Option<&'static str> {
        prefixes.iter().copied().find(|prefix| self.eat(prefix))
    }
}

/// Is `word` of the form `NAME=value` or `NAME+=value`?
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
