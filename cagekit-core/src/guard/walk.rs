//! Visits what a program would run and open, behind wrappers and inside inline scripts.

use super::splitter::{self, Event};
use super::{rules, wrappers};
use crate::{Program, Result};

/// How many levels of `sh -c` and `eval` are looked into.
const MAX_SCRIPT_DEPTH: usize = 4;
/// How many wrappers, such as `sudo`, are looked behind.
const MAX_WRAPPERS: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Seen<'a> {
    Command(&'a [String]),
    /// A script's own `shutdown() { .. }` is not the system's.
    FunctionCall(&'a [String]),
    /// The file of a redirection.
    File {
        path: &'a str,
        is_written: bool,
    },
}

type Visitor<'f> = dyn FnMut(Seen<'_>) -> Result<()> + 'f;

/// Stops at the visitor's first error, or at a fork bomb.
pub(super) fn program(program: &Program, visit: &mut Visitor<'_>) -> Result<()> {
    match program {
        Program::Shell(text) | Program::Bash(text) => script(text, 0, visit),
        Program::Argv(words) => command(words, 0, visit),
    }
}

fn script(text: &str, depth: usize, visit: &mut Visitor<'_>) -> Result<()> {
    let mut functions = rules::Functions::default();
    splitter::split(text, &mut |event| {
        functions.check(&event)?;
        match event {
            Event::Command { words, .. } if functions.defines(words) => {
                visit(Seen::FunctionCall(words))
            }
            Event::Command { words, .. } => command(words, depth, visit),
            Event::File { path, is_written } => visit(Seen::File { path, is_written }),
            _ => Ok(()),
        }
    })
}

fn command(words: &[String], depth: usize, visit: &mut Visitor<'_>) -> Result<()> {
    let layers = std::iter::successors(Some(words), |outer| wrappers::wrapped_command(outer));
    for layer in layers.take(1 + MAX_WRAPPERS) {
        visit(Seen::Command(layer))?;
        if depth < MAX_SCRIPT_DEPTH
            && let Some(text) = wrappers::inline_script(layer)
        {
            script(&text, depth + 1, visit)?;
        }
    }
    Ok(())
}
