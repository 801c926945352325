//! Visits each command that a program would run and each file that it would redirect to or from,
//! including those behind wrappers and inside inline scripts.

use super::splitter::{self, Event};
use super::{rules, wrappers};
use crate::{Program, Result};

/// How many levels of `sh -c` and `eval` are checked.
const MAX_SCRIPT_DEPTH: usize = 4;
/// How many wrappers around one command, such as `sudo`, are unwrapped.
const MAX_WRAPPERS: usize = 8;

/// One thing that a program would do.
#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    /// A simple command.
    Command(&'a [String]),
    /// A call of a function that the script defines. The built-in rules do not apply to it, because
    /// a script's own `shutdown() { .. }` is not the system's.
    FunctionCall(&'a [String]),
    /// The file of a redirection.
    File { path: &'a str, is_written: bool },
}

type Visitor<'f> = dyn FnMut(Operation<'_>) -> Result<()> + 'f;

/// Passes each operation of `program` to `visit`. Stops at the visitor's first error, or at a fork
/// bomb.
pub(super) fn visit_program(program: &Program, visit: &mut Visitor<'_>) -> Result<()> {
    match program {
        Program::Shell(text) | Program::Bash(text) => visit_script(text, 0, visit),
        Program::Argv(words) => visit_command(words, 0, visit),
    }
}

fn visit_script(text: &str, depth: usize, visit: &mut Visitor<'_>) -> Result<()> {
    let mut functions = rules::FunctionTracker::default();
    splitter::split(text, &mut |event| {
        functions.check(&event)?;
        match event {
            Event::Command { words, .. } if functions.is_function_call(words) => {
                visit(Operation::FunctionCall(words))
            }
            Event::Command { words, .. } => visit_command(words, depth, visit),
            Event::File { path, is_written } => visit(Operation::File { path, is_written }),
            _ => Ok(()),
        }
    })
}

/// Visits a command, and then the command inside each of its wrappers.
fn visit_command(words: &[String], depth: usize, visit: &mut Visitor<'_>) -> Result<()> {
    let layers = std::iter::successors(Some(words), |outer| wrappers::wrapped_command(outer));
    for layer in layers.take(1 + MAX_WRAPPERS) {
        visit(Operation::Command(layer))?;
        if depth < MAX_SCRIPT_DEPTH
            && let Some(text) = wrappers::inline_script(layer)
        {
            visit_script(&text, depth + 1, visit)?;
        }
    }
    Ok(())
}
