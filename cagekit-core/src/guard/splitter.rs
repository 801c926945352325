//! Finds the simple commands in a script. It is lenient: bad syntax is the shell's to report.

use super::lexer::{Lexer, Token, is_assignment};
use crate::Result;

/// How many levels of `$(..)` are looked into. Deeper ones are skipped.
const MAX_SUBSTITUTION_DEPTH: usize = 16;

/// Reserved words that a command may follow.
const KEYWORDS: &[&str] =
    &["!", "do", "done", "elif", "else", "esac", "fi", "if", "then", "until", "while"];

pub(super) enum Event<'a> {
    /// A simple command, without its assignments and redirections.
    Command {
        words: &'a [String],
        /// It runs at the same time as the next one.
        concurrent: bool,
    },
    /// The file of a redirection.
    File { path: &'a str, is_written: bool },
    /// The start of a function's definition.
    Function(&'a str),
    /// A `{` or `(`.
    GroupStart,
    /// A `}` or `)`.
    GroupEnd,
}

type Sink<'f> = dyn FnMut(Event<'_>) -> Result<()> + 'f;

/// Hands each event of `script` to `sink`, and stops at its first error.
pub(super) fn split(script: &str, sink: &mut Sink<'_>) -> Result<()> {
    Splitter::new(sink, 0).run(&mut Lexer::new(script))
}

/// What the coming words are. Only those of a command are judged.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Command,
    /// The word after `function`.
    FunctionName,
    /// The file or end marker after this operator.
    RedirectionTarget(&'static str),
    /// The words from `case` to `in`.
    CaseSubject,
    /// The `a|b)` of a `case`.
    CasePattern,
    /// The items of `name=(a b)`, or of a glob such as `@(a|b)`.
    ListItem,
    /// The inside of `[[ .. ]]`.
    Condition,
}

struct Splitter<'s, 'f> {
    sink: &'s mut Sink<'f>,
    depth: usize,
    expect: Expect,
    words: Vec<String>,
    open_subshells: usize,
    /// A `(` here would open a list and not a subshell.
    list_may_follow: bool,
}

impl<'s, 'f> Splitter<'s, 'f> {
    fn new(sink: &'s mut Sink<'f>, depth: usize) -> Self {
        let (expect, words) = (Expect::Command, Vec::new());
        Self { sink, depth, expect, words, open_subshells: 0, list_may_follow: false }
    }

    /// Reads to the end of the script or, in a substitution, to its `)`.
    fn run(mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        while let Some(token) = self.next_token(lexer)? {
            let list_may_follow = std::mem::take(&mut self.list_may_follow);
            match (self.expect, token) {
                (_, Token::Word { text, raw }) => self.word(text, raw, lexer)?,
                (Expect::CasePattern | Expect::ListItem, Token::Operator(")")) => {
                    self.expect = Expect::Command;
                }
                (Expect::CaseSubject | Expect::CasePattern, _) => {}
                (Expect::ListItem | Expect::Condition, _) => {}
                (_, Token::Redirection(operator)) => {
                    self.expect = Expect::RedirectionTarget(operator)
                }
                (_, Token::EmptyParentheses) if list_may_follow => {}
                (_, Token::EmptyParentheses) => self.function(lexer)?,
                (_, Token::Operator("(")) if list_may_follow => self.expect = Expect::ListItem,
                (_, Token::Operator(")")) if self.depth > 0 && self.open_subshells == 0 => break,
                (_, Token::Operator(operator)) => self.operator(operator)?,
            }
        }
        self.end_command(false)
    }

    fn next_token<'a>(&mut self, lexer: &mut Lexer<'a>) -> Result<Option<Token<'a>>> {
        let mut verdict = Ok(());
        let token = lexer.next(&mut |inside| {
            if self.depth < MAX_SUBSTITUTION_DEPTH && verdict.is_ok() {
                verdict = Splitter::new(self.sink, self.depth + 1).run(inside);
            } else {
                inside.skip_nested('(', ')', 1);
            }
        });
        verdict.map(|()| token)
    }

    fn word(&mut self, text: String, raw: &str, lexer: &mut Lexer<'_>) -> Result<()> {
        match (self.expect, raw) {
            (Expect::Command, _) => return self.command_word(text, raw),
            (Expect::FunctionName, _) => {
                self.words.push(text);
                return self.function(lexer);
            }
            (Expect::RedirectionTarget(operator), _) => {
                if matches!(operator, "<<" | "<<-") {
                    lexer.expect_here_document(text, operator == "<<-");
                } else if operator != "<<<" {
                    (self.sink)(Event::File { path: &text, is_written: operator.contains('>') })?;
                }
                self.expect = Expect::Command;
            }
            (Expect::CaseSubject, "in") => self.expect = Expect::CasePattern,
            (Expect::CasePattern, "esac") | (Expect::Condition, "]]") => {
                self.expect = Expect::Command
            }
            _ => {}
        }
        Ok(())
    }

    fn command_word(&mut self, text: String, raw: &str) -> Result<()> {
        self.list_may_follow = raw.ends_with(['=', '@', '?', '*', '+', '!']) && raw != "!";
        match raw {
            _ if !self.words.is_empty() => self.words.push(text),
            "{" => (self.sink)(Event::GroupStart)?,
            "}" => (self.sink)(Event::GroupEnd)?,
            "[[" => self.expect = Expect::Condition,
            "case" => self.expect = Expect::CaseSubject,
            "function" => self.expect = Expect::FunctionName,
            _ if KEYWORDS.contains(&raw) || is_assignment(raw) => {}
            _ => self.words.push(text),
        }
        Ok(())
    }

    fn function(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        self.expect = Expect::Command;
        if let Some(name) = std::mem::take(&mut self.words).last() {
            (self.sink)(Event::Function(name))?;
        }
        if lexer.eat_brace() { (self.sink)(Event::GroupStart) } else { Ok(()) }
    }

    fn operator(&mut self, operator: &str) -> Result<()> {
        self.end_command(matches!(operator, "|" | "|&" | "&"))?;
        self.expect = Expect::Command;
        match operator {
            ";;" | ";&" | ";;&" => self.expect = Expect::CasePattern,
            "(" => {
                self.open_subshells += 1;
                (self.sink)(Event::GroupStart)?;
            }
            ")" if self.open_subshells > 0 => {
                self.open_subshells -= 1;
                (self.sink)(Event::GroupEnd)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn end_command(&mut self, concurrent: bool) -> Result<()> {
        if !self.words.is_empty() {
            (self.sink)(Event::Command { words: &self.words, concurrent })?;
            self.words.clear();
        }
        Ok(())
    }
}
