//! Tells the user which flag would bring a program that a command could not find.
//!
//! The program may have been wanted far below the command, as by a recipe of `make`. The only trace
//! of that is a message in the output, so the output is searched for the usual ones.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cagekit::policy::ResolvedPolicy;
use cagekit_core::text::shown;
use regex::bytes::Regex;

use super::agents;
use crate::output;

/// How many different names are checked. Later ones are dropped.
const MAX_NAMES: usize = 1024;
const MAX_NOTES: usize = 8;

/// A name or a path. The sandbox chooses it, so it can hold nothing that a terminal or a shell
/// would act on.
const NAME: &str = "([A-Za-z0-9_./+@-]+)";
const MAX_NAME_BYTES: usize = 1024;
/// A quotation mark, which in a UTF-8 locale may be a curly one.
const QUOTE: &str = r#"(?:['"`]|‘|’)"#;

/// The messages, with who prints each.
const MESSAGES: [&str; 11] = [
    // The shells, old versions of make, and the guest.
    "(?:^|: )NAME: (?:[Cc]ommand )?not found",
    "(?:^|: )NAME: cannot execute: required file not found",
    "NAME: bad interpreter",
    // zsh and fish.
    "(?:command not found|Unknown command): NAME",
    // A shell that was given a path, make, env, xargs, timeout, git and gcc.
    "(?:: |run |exec |command |execute )QUOTE?NAMEQUOTE?: (?:execvp: )?No such file or directory",
    // Python and Ruby.
    "No such file or directory(?:: QUOTE| - )NAME",
    // Node.
    "spawn(?:Sync)? NAME ENOENT",
    // Go.
    "QUOTENAMEQUOTE: executable file not found",
    // Java.
    "Cannot run program QUOTENAMEQUOTE",
    // rustc and pre-commit.
    "(?:linker|Executable) QUOTENAMEQUOTE not found",
    // uv and cargo.
    "(?:Failed to spawn:|could not execute process) QUOTENAME",
];

/// Finds the lines that may hold a message. It is much faster than the search for the messages.
static CANDIDATES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let phrases =
        "not found|No such file|ENOENT|bad interpreter|Unknown command|Cannot run program";
    Regex::new(&format!("{phrases}|Failed to spawn|could not execute")).ok()
});

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = MESSAGES.map(|message| message.replace("NAME", NAME).replace("QUOTE", QUOTE));
    patterns.iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

/// The names that the output says were not found.
#[derive(Default)]
pub(super) struct MissingPrograms {
    names: BTreeSet<String>,
}

impl MissingPrograms {
    pub(super) fn scan_lines(&mut self, lines: &[u8]) {
        let is_candidate = |text| CANDIDATES.as_ref().is_some_and(|regex| regex.is_match(text));
        if lines.is_empty() || !is_candidate(lines) {
            return;
        }

        for line in lines.split(|&byte| byte == b'\n').filter(|line| is_candidate(line)) {
            for pattern in PATTERNS.iter() {
                if let Some(name) = pattern.captures(line).and_then(|groups| groups.get(1))
                    && name.len() <= MAX_NAME_BYTES
                    && self.names.len() < MAX_NAMES
                {
                    self.names.insert(String::from_utf8_lossy(name.as_bytes()).into_owned());
                }
            }
        }
    }

    /// Prints the flags. Call this after the sandbox has closed, so that it cannot learn from the
    /// time this takes which programs the host has.
    pub(super) fn report(&self, policy: &ResolvedPolicy) {
        for (venv, flag) in policy.venvs_without_interpreter() {
            output::note(format!(
                "{} is read-only, because the sandbox lacks its Python; if you trust that, add `{flag}`",
                shown(venv)
            ));
        }

        // With an image, an agent on the host would not help.
        if let Some(command) = &policy.command
            && self.names.contains(command)
            && policy.shows_host_system()
        {
            agents::suggest_installing(command);
        }

        let with_flags =
            self.names.iter().filter_map(|name| Some((name, policy.flag_for_program(name)?)));
        for (name, flag) in with_flags.take(MAX_NOTES) {
            output::note(format!("the sandbox could not find `{name}`; to bring it, add `{flag}`"));
        }
    }
}
