//! The command guard, which refuses a command that is plainly a mistake before it runs.
//!
//! The command guard gives an early, clear answer, but it is not a security boundary. Any script
//! can hide a command from it, and it is the sandbox that confines the command. It is unrelated to
//! the guards on host folders, which belong to the [`policy`](crate::policy) and keep files
//! read-only.
//!
//! [`CommandGuard::check`] applies the built-in rules and the policy's `deny_commands` patterns.
//! [`CommandGuard::concerns`] lists the lesser signs of an attempt to escape, which do not refuse a
//! command.

// How a script is checked:
//
// 1. `lexer` turns it into words and operators, and `splitter` groups those into simple commands.
// 2. `walk` visits each command, and uses `wrappers` to look inside `sudo ..` and `sh -c '..'`.
// 3. `rules` (the built-in rules), `escapes` (the escape heuristics) and `pattern` (the user's
//    patterns) each check what `walk` has found.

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
use walk::Operation;

/// Refuses commands that wipe the root folder, fork bombs, shutdowns, plain attempts to escape, and
/// commands that match the user's own patterns.
///
/// # Example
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
    /// A pattern is a list of words with `*` and `?` wildcards. It is matched against the start of
    /// each simple command. A pattern that is empty, or that could never match, is an
    /// [`Error::Config`].
    pub fn new(patterns: &[String]) -> Result<Self> {
        let patterns = patterns.iter().map(|text| Pattern::new(text)).collect::<Result<_>>()?;
        Ok(Self { patterns })
    }

    /// Fails with [`Error::PolicyDenied`] if a rule refuses `program`. The time is linear in the
    /// program's length.
    pub fn check(&self, program: &Program) -> Result<()> {
        walk::visit_program(program, &mut |operation| {
            if let Operation::Command(words) = operation {
                rules::check(words)?;
            }
            escapes::refuse_critical(operation)?;
            match operation {
                Operation::Command(words) | Operation::FunctionCall(words) => {
                    self.check_patterns(words)
                }
                Operation::File { .. } => Ok(()),
            }
        })
    }

    /// Returns the signs of an escape attempt in `program` that [`check`](Self::check) allows. Each
    /// is listed once, and the most severe comes first.
    pub fn concerns(&self, program: &Program) -> Vec<Concern> {
        let mut concerns = Vec::new();
        // The walk fails only at a fork bomb, which `check` refuses.
        let _ = walk::visit_program(program, &mut |operation| {
            escapes::find_concerns(operation, &mut |concern| {
                if concern.severity < Severity::Critical && !concerns.contains(&concern) {
                    concerns.push(concern);
                }
            });
            Ok(())
        });
        concerns.sort_by_key(|concern| std::cmp::Reverse(concern.severity));
        concerns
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
