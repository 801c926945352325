//! The languages that a cell may be in.

use std::fmt;
use std::str::FromStr;

use cagekit_core::text::shell_word;
use cagekit_core::{Error, Program, Result};
use serde::{Deserialize, Serialize};

use super::variant::parse_variant;

/// A language that [`run_code`](crate::SandboxHandle::run_code) runs.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[non_exhaustive]
pub enum Language {
    /// With `python3`.
    #[default]
    Python,
    /// JavaScript, with `node`.
    #[serde(alias = "javascript", alias = "js")]
    Node,
    /// With `bash`.
    Bash,
}

impl Language {
    /// Returns the part of a cell that a shell will run, for `deny_commands`: all of a bash cell,
    /// and the shell escapes of a Python cell.
    pub(crate) fn shell_script_in(self, code: &str) -> Option<Program> {
        match self {
            Self::Bash => Some(Program::bash(code)),
            Self::Node => None,
            Self::Python => {
                // Each command has a shell of its own, so a quote in one must not hide the next.
                let commands = shell_escapes_in(&code.replace("\\\n", ""));
                let lines: Vec<String> = commands
                    .iter()
                    .map(|command| format!("bash -c {}", shell_word(command)))
                    .collect();
                (!lines.is_empty()).then(|| Program::bash(lines.join("\n")))
            }
        }
    }
}

/// The magics that run the shell command of the same name.
const SHELL_MAGICS: [&str; 8] = ["cat", "cp", "ls", "mkdir", "mv", "pip", "rm", "rmdir"];

/// Returns the shell commands of a Python cell, outside its triple-quoted strings.
fn shell_escapes_in(code: &str) -> Vec<String> {
    let mut commands = Vec::new();
    let mut is_in_string = false;
    let mut lines = code.lines();
    while let Some(line) = lines.next() {
        if !is_in_string && matches!(line.split_whitespace().next(), Some("%%bash" | "%%sh")) {
            commands.push(lines.collect::<Vec<_>>().join("\n"));
            break;
        }
        match shell_escape_in(line).filter(|_| !is_in_string) {
            Some(command) => commands.push(command.to_owned()),
            None => {
                is_in_string ^=
                    (line.matches("\"\"\"").count() + line.matches("'''").count()) % 2 == 1
            }
        }
    }
    commands
}

/// Returns the command in a line such as `!ls`, `%pip list`, `%time !ls` or `names = !ls`.
fn shell_escape_in(mut line: &str) -> Option<&str> {
    loop {
        let (before, escape) = line.split_at(line.find(['!', '%'])?);
        let is_name = |character: char| character.is_alphanumeric() || "_., \t".contains(character);
        let target = before.trim().strip_suffix('=');
        if !before.trim().is_empty() && !target.is_some_and(|names| names.chars().all(is_name)) {
            return None;
        }
        let (sign, command) = escape.split_at(1);
        if sign == "!" || SHELL_MAGICS.contains(&command.split_whitespace().next()?) {
            return Some(command);
        }
        line = command.strip_prefix("time")?;
    }
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_variant(text, "language", &["python", "node", "bash"])
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
