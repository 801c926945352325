//! Finds the simple commands in a script. Invalid syntax is tolerated, because the shell will
//! report it.

use super::lexer::{Lexer, Token, is_assignment};
use crate::Result;

/// How many levels of `$(..)` are checked. Deeper levels are skipped.
const MAX_SUBSTITUTION_DEPTH: usize = 16;

/// Reserved words that a command may follow.
const KEYWORDS: &[&str] =
    &["!", "do", "done", "elif", "else", "esac", "fi", "if", "then", "until", "while"];

/// A part of a script that the rules care about.
pub(super) enum Event<'a> {
    /// A simple command, without its assignments and redirections.
    Command {
        words: &'a [String],
        /// Whether the command runs at the same time as the next one, as it does before `|` or `&`.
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

type EventHandler<'f> = dyn FnMut(Event<'_>) -> Result<()> + 'f;

/// Passes each event of `script` to `on_event`, and stops at the first error that it returns.
pub(super) fn split(script: &str, on_event: &mut EventHandler<'_>) -> Result<()> {
    Splitter::new(on_event, 0).run(&mut Lexer::new(script))
}

/// The splitter's state: what the next words mean. Only the words of a command are checked.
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
    on_event: &'s mut EventHandler<'f>,
    /// How many substitutions enclose this text.
    depth: usize,
    expect: Expect,
    /// The words of the current command so far.
    words: Vec<String>,
    open_subshells: usize,
    /// Whether a `(` at this point would open a list, and not a subshell.
    list_may_follow: bool,
}

impl<'s, 'f> Splitter<'s, 'f> {
    fn new(on_event: &'s mut EventHandler<'f>, depth: usize) -> Self {
        Self {
            on_event,
            depth,
            expect: Expect::Command,
            words: Vec::new(),
            open_subshells: 0,
            list_may_follow: false,
        }
    }

    /// Reads to the end of the script or, in a substitution, to its `)`.
    fn run(mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        while let Some(token) = self.next_token(lexer)? {
            let list_may_follow = std::mem::take(&mut self.list_may_follow);
            match (self.expect, token) {
                (_, Token::Word { text, raw }) => self.on_word(text, raw, lexer)?,
                (Expect::CasePattern | Expect::ListItem, Token::Operator(")")) => {
                    self.expect = Expect::Command;
                }
                (Expect::CaseSubject | Expect::CasePattern, _) => {}
                (Expect::ListItem | Expect::Condition, _) => {}
                (_, Token::Redirection(operator)) => {
                    self.expect = Expect::RedirectionTarget(operator)
                }
                (_, Token::EmptyParentheses) if list_may_follow => {}
                (_, Token::EmptyParentheses) => self.on_function_definition(lexer)?,
                (_, Token::Operator("(")) if list_may_follow => self.expect = Expect::ListItem,
                (_, Token::Operator(")")) if self.depth > 0 && self.open_subshells == 0 => break,
                (_, Token::Operator(operator)) => self.on_operator(operator)?,
            }
        }
        self.end_command(false)
    }

    /// Reads the next token, and splits the commands of each substitution inside it.
    fn next_token<'a>(&mut self, lexer: &mut Lexer<'a>) -> Result<Option<Token<'a>>> {
        let mut result = Ok(());
        let token = lexer.next(&mut |inside| {
            if self.depth < MAX_SUBSTITUTION_DEPTH && result.is_ok() {
                result = Splitter::new(self.on_event, self.depth + 1).run(inside);
            } else {
                inside.skip_nested('(', ')', 1);
            }
        });
        result?;
        Ok(token)
    }

    fn on_word(&mut self, text: String, raw: &str, lexer: &mut Lexer<'_>) -> Result<()> {
        match (self.expect, raw) {
            (Expect::Command, _) => return self.on_command_word(text, raw),
            (Expect::FunctionName, _) => {
                self.words.push(text);
                return self.on_function_definition(lexer);
            }
            (Expect::RedirectionTarget(operator), _) => {
                if matches!(operator, "<<" | "<<-") {
                    lexer.expect_here_document(text, operator == "<<-");
                } else if operator != "<<<" {
                    (self.on_event)(Event::File {
                        path: &text,
                        is_written: operator.contains('>'),
                    })?;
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

    /// Handles a word in a command. Reserved words and assignments count only at the command's
    /// start.
    fn on_command_word(&mut self, text: String, raw: &str) -> Result<()> {
        self.list_may_follow = raw.ends_with(['=', '@', '?', '*', '+', '!']) && raw != "!";
        match raw {
            _ if !self.words.is_empty() => self.words.push(text),
            "{" => (self.on_event)(Event::GroupStart)?,
            "}" => (self.on_event)(Event::GroupEnd)?,
            "[[" => self.expect = Expect::Condition,
            "case" => self.expect = Expect::CaseSubject,
            "function" => self.expect = Expect::FunctionName,
            _ if KEYWORDS.contains(&raw) || is_assignment(raw) => {}
            _ => self.words.push(text),
        }
        Ok(())
    }

    /// Handles the start of a function's definition. The last word is the function's name.
    fn on_function_definition(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        self.expect = Expect::Command;
        if let Some(name) = std::mem::take(&mut self.words).last() {
            (self.on_event)(Event::Function(name))?;
        }
        if lexer.eat_brace() {
            (self.on_event)(Event::GroupStart)?;
        }
        Ok(())
    }

    fn on_operator(&mut self, operator: &str) -> Result<()> {
        self.end_command(matches!(operator, "|" | "|&" | "&"))?;
        self.expect = Expect::Command;
        match operator {
            ";;" | ";&" | ";;&" => self.expect = Expect::CasePattern,
            "(" => {
                self.open_subshells += 1;
                (self.on_event)(Event::GroupStart)?;
            }
            ")" if self.open_subshells > 0 => {
                self.open_subshells -= 1;
                (self.on_event)(Event::GroupEnd)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn end_command(&mut self, concurrent: bool) -> Result<()> {
        if !self.words.is_empty() {
            (self.on_event)(Event::Command { words: &self.words, concurrent })?;
            self.words.clear();
        }
        Ok(())
    }
}
