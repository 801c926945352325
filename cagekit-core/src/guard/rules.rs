//! The built-in rules.

use std::collections::HashSet;

use super::name_and_arguments;
use super::splitter::Event;
use crate::text::quoted;
use crate::{Error, Result};

struct Rule {
    against: &'static str,
    cure: &'static str,
}

const WIPE: Rule = Rule {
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
        "rm" if rm_wipes_root(arguments) => WIPE,
        "find" if find_wipes_root(arguments) => WIPE,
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

fn find_wipes_root(arguments: &[String]) -> bool {
    const NOT_FILTERS: &[&str] =
        &["-H", "-L", "-P", "-delete", "-depth", "-mindepth", "-mount", "-print", "-xdev"];
    let is_filter = |word: &String| word.starts_with('-') && !NOT_FILTERS.contains(&word.as_str());
    arguments.iter().any(|word| is_root(word))
        && arguments.iter().any(|word| word == "-delete")
        && !arguments.iter().any(is_filter)
}

/// Is `path` the root or everything in it, however it is spelled?
fn is_root(path: &str) -> bool {
    let folder = path.trim_end_matches('/').trim_end_matches('*');
    let depth = folder.split('/').fold(0_usize, |depth, part| match part {
        "" | "." => depth,
        ".." => depth.saturating_sub(1),
        _ => depth + 1,
    });
    path.starts_with('/') && depth == 0
}

fn shuts_down(name: &str, arguments: &[String]) -> bool {
    let verb = || arguments.iter().map(String::as_str).find(|word| !word.starts_with('-'));
    match name {
        "shutdown" | "reboot" | "halt" | "poweroff" => arguments != ["--help"],
        "init" | "telinit" => matches!(verb(), Some("0" | "6")),
        "systemctl" => matches!(verb(), Some("poweroff" | "reboot" | "halt")),
        _ => false,
    }
}

/// Follows the functions of one script, to find one that starts two of itself at once.
#[derive(Default)]
pub(super) struct Functions {
    defined: HashSet<String>,
    /// The function whose body the next group is.
    declared: Option<String>,
    /// The functions being defined, innermost last, each with the group depth around it.
    open: Vec<(String, usize)>,
    depth: usize,
    /// The last command was the innermost function, with no arguments and not waited for.
    forked_itself: bool,
}

impl Functions {
    /// Does the command call a function that the script has defined, from outside that function?
    pub(super) fn defines(&self, words: &[String]) -> bool {
        words.first().is_some_and(|name| self.defined.contains(name))
    }

    pub(super) fn check(&mut self, event: &Event<'_>) -> Result<()> {
        let forked_itself = std::mem::take(&mut self.forked_itself);
        match event {
            Event::File { .. } => self.forked_itself = forked_itself,
            Event::Function(name) => self.declared = Some((*name).to_owned()),
            Event::GroupStart => {
                self.open.extend(self.declared.take().map(|name| (name, self.depth)));
                self.depth += 1;
            }
            Event::GroupEnd => {
                self.depth = self.depth.saturating_sub(1);
                let ended = self.open.pop_if(|(_, depth)| *depth == self.depth);
                self.defined.extend(ended.map(|(name, _)| name));
            }
            Event::Command { words, concurrent } => {
                if let Some((name, _)) = self.open.last()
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
