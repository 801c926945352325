//! The languages that a cell may be in.

use std::fmt;
use std::str::FromStr;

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
                let (first_line, body) = code.trim_start().split_once('\n').unwrap_or_default();
                if matches!(first_line.split_whitespace().next(), Some("%%bash" | "%%sh")) {
                    return Some(Program::bash(body));
                }
                let code = code.replace("\\\n", "");
                let commands: Vec<&str> = code.lines().filter_map(shell_escape_in).collect();
                (!commands.is_empty()).then(|| Program::bash(commands.join("\n")))
            }
        }
    }
}

/// Returns the command in a line such as `!ls`, `%pip list` or `names = !ls`.
fn shell_escape_in(line: &str) -> Option<&str> {
    let (before, command) = line.split_once(['!', '%'])?;
    let is_target = |character: char| character.is_alphanumeric() || "_., \t".contains(character);
    let target = before.trim().strip_suffix('=');
    let is_escape = before.trim().is_empty() || target.is_some_and(|t| t.chars().all(is_target));
    is_escape.then_some(command)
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
