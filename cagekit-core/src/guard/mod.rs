//! Guard rails for commands.
//!
//! They give an early, clear answer to a command that is plainly a mistake. They are no boundary:
//! any script can hide a command from them, and it is the sandbox that confines it.

mod concern;
mod escapes;
mod lexer;
mod pattern;
mod rules;
mod splitter;
mod walk;
pub(crate) mod wildcard;
mod wrappers;

use crate::text::quoted;
use crate::{Error, Program, Result};
pub use concern::{Concern, Severity};
use pattern::Pattern;
use walk::Seen;

/// Refuses commands that wipe the root, fork bombs, shutdowns, plain attempts to escape, and the
/// user's own patterns.
///
/// ```
/// use cagekit_core::{Program, guard::CommandGuard};
///
/// let guard = CommandGuard::new(&["git push".to_owned()])?;
/// assert!(guard.check(&Program::Shell("make && git push origin".into())).is_err());
/// assert!(guard.check(&Program::Shell("echo git push".into())).is_ok());
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct CommandGuard {
    patterns: Vec<Pattern>,
}

impl CommandGuard {
    /// Makes a guard with the built-in rules and `patterns`.
    ///
    /// A pattern is words with `*` and `?` wildcards, matched against the start of each simple
    /// command. One that is empty, or that could never match, is an [`Error::Config`].
    pub fn new(patterns: &[String]) -> Result<Self> {
        Ok(Self {
            patterns: patterns.iter().map(|text| Pattern::new(text)).collect::<Result<_>>()?,
        })
    }

    /// Gives [`Error::PolicyDenied`] if a rule refuses `program`. Takes time linear in its length.
    pub fn check(&self, program: &Program) -> Result<()> {
        walk::program(program, &mut |seen| {
            if let Seen::Command(words) = seen {
                rules::check(words)?;
            }
            escapes::refuse_critical(seen)?;
            match seen {
                Seen::Command(words) | Seen::FunctionCall(words) => self.check_patterns(words),
                Seen::File { .. } => Ok(()),
            }
        })
    }

    /// The signs of an escape in `program` that [`check`](Self::check) lets pass, each once and
    /// the gravest first.
    pub fn concerns(&self, program: &Program) -> Vec<Concern> {
        let mut found = Vec::new();
        // The walk fails only at a fork bomb, which `check` refuses.
        let _ = walk::program(program, &mut |seen| {
            escapes::find(seen, &mut |concern| {
                if concern.severity < Severity::Critical && !found.contains(&concern) {
                    found.push(concern);
                }
            });
            Ok(())
        });
        found.sort_by_key(|concern| std::cmp::Reverse(concern.severity));
        found
    }

    fn check_patterns(&self, words: &[String]) -> Result<()> {
        let Some(pattern) = pattern::first_match(&self.patterns, words) else { return Ok(()) };
        Err(Error::policy_denied(
            format!(
                "{} matches the deny_commands pattern {}",
                quoted(&words.join(" ")),
                quoted(pattern.as_written())
            ),
            "do the task without this command, or ask the user to allow it",
        ))
    }
}

/// Splits a command into its program's name, without any folder, and its arguments.
fn name_and_arguments(words: &[String]) -> Option<(&str, &[String])> {
    let (program, arguments) = words.split_first()?;
    Some((program.rsplit('/').next()?, arguments))
}
