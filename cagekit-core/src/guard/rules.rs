//! The command guard's built-in rules: against wiping the root folder, shutdowns and fork bombs.

use std::collections::HashSet;

use super::name_and_arguments;
use super::splitter::Event;
use crate::text::quoted;
use crate::{Error, Result};

struct Rule {
    /// What the rule forbids, worded to follow "the built-in rule against".
    against: &'static str,
    cure: &'static str,
}

const WIPE_ROOT: Rule = Rule {
    against: "wiping the root folder",
    cure: "name the files or folders that you mean to remove",
};
const SHUTDOWN: Rule = Rule {
    against: "shutting down",
    cure: "leave the machine running, and use `kill` to stop a process that you started",
};
const FORK_BOMB: Rule = Rule {
    against: "fork bombs",
    cure: "start a bounded number of processes, for example with `xargs -P`",
};

impl Rule {
    fn refuse(&self, command: &str) -> Result<()> {
        let cause =
            format!("{} breaks the built-in rule against {}", quoted(command), self.against);
        Err(Error::policy_denied(cause, self.cure))
    }
}

/// Applies the rules that need only one simple command.
pub(super) fn check(words: &[String]) -> Result<()> {
    let Some((name, arguments)) = name_and_arguments(words) else { return Ok(()) };
    let rule = match name {
        "rm" if rm_wipes_root(arguments) => WIPE_ROOT,
        "find" if find_wipes_root(arguments) => WIPE_ROOT,
        _ if shuts_down(name, arguments) => SHUTDOWN,
        _ => return Ok(()),
    };
    rule.refuse(&words.join(" "))
}

fn rm_wipes_root(arguments: &[String]) -> bool {
    let mut options = arguments.iter().take_while(|word| *word != "--");
    let is_recursive = |word: &String| match word.strip_prefix("--") {
        Some(long) => "recursive".starts_with(long),
        None => word.starts_with('-') && word.contains(['r', 'R']),
    };
    options.clone().any(|word| word == "--no-preserve-root")
        || (options.any(is_recursive) && arguments.iter().any(|word| is_root(word)))
}

/// Whether `find` deletes from the root folder, with no test that would narrow it down.
fn find_wipes_root(arguments: &[String]) -> bool {
    const NOT_FILTERS: &[&str] =
        &["-H", "-L", "-P", "-delete", "-depth", "-mindepth", "-mount", "-print", "-xdev"];
    let is_filter = |word: &String| word.starts_with('-') && !NOT_FILTERS.contains(&word.as_str());
    arguments.iter().any(|word| is_root(word))
        && arguments.iter().any(|word| word == "-delete")
        && !arguments.iter().any(is_filter)
}

/// Whether `path` names the root folder or everything in it, in any form, such as `/tmp/../*`.
fn is_root(path: &str) -> bool {
    let folder = path.trim_end_matches('/').trim_end_matches('*');
    let mut depth = 0_usize;
    for part in folder.split('/') {
        match part {
            "" | "." => {}
            ".." => depth = depth.saturating_sub(1),
            _ => depth += 1,
        }
    }
    path.starts_with('/') && depth == 0
}

fn shuts_down(name: &str, arguments: &[String]) -> bool {
    let subcommand = || arguments.iter().map(String::as_str).find(|word| !word.starts_with('-'));
    match name {
        "shutdown" | "reboot" | "halt" | "poweroff" => arguments != ["--help"],
        "init" | "telinit" => matches!(subcommand(), Some("0" | "6")),
        "systemctl" => matches!(subcommand(), Some("poweroff" | "reboot" | "halt")),
        _ => false,
    }
}

/// Tracks the functions that one script defines, and detects a fork bomb: a function that starts
/// two copies of itself at once.
#[derive(Default)]
pub(super) struct FunctionTracker {
    /// The functions whose definitions are complete.
    defined: HashSet<String>,
    /// The function whose name has been read. The next group is its body.
    pending_name: Option<String>,
    /// The functions that are being defined, innermost last, each with the group depth outside its
    /// body.
    open_functions: Vec<(String, usize)>,
    /// How many groups enclose the current position.
    depth: usize,
    /// Whether the last command called the innermost open function, with no arguments and without
    /// waiting for it.
    forked_itself: bool,
}

impl FunctionTracker {
    /// Whether the command calls a function whose definition in this script is complete.
    pub(super) fn is_function_call(&self, words: &[String]) -> bool {
        words.first().is_some_and(|name| self.defined.contains(name))
    }

    /// Takes the script's next event, and fails at a fork bomb.
    pub(super) fn check(&mut self, event: &Event<'_>) -> Result<()> {
        let forked_itself = std::mem::take(&mut self.forked_itself);
        match event {
            Event::File { .. } => self.forked_itself = forked_itself,
            Event::Function(name) => self.pending_name = Some((*name).to_owned()),
            Event::GroupStart => {
                if let Some(name) = self.pending_name.take() {
                    self.open_functions.push((name, self.depth));
                }
                self.depth += 1;
            }
            Event::GroupEnd => {
                self.depth = self.depth.saturating_sub(1);
                if let Some((name, _)) =
                    self.open_functions.pop_if(|(_, depth)| *depth == self.depth)
                {
                    self.defined.insert(name);
                }
            }
            Event::Command { words, concurrent } => {
                if let Some((name, _)) = self.open_functions.last()
                    && words.first() == Some(name)
                {
                    if forked_itself {
                        return FORK_BOMB.refuse(&format!("{name}() {{ {name} | {name} & }}"));
                    }
                    self.forked_itself = *concurrent && words.len() == 1;
                }
            }
        }
        Ok(())
    }
}
