//! Code that keeps its state between calls, and the packages that it imports.

mod call;
mod frames;
mod install;
mod interpreter;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use cagekit_core::text::{quoted, suggest};
use cagekit_core::{Denial, Error, Limit, Result};
use serde::{Deserialize, Serialize};

pub use call::RunCode;
pub use install::Manager;
pub(crate) use interpreter::{Cell, Interpreters};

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

impl FromStr for Language {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        by_name(text, "language", ["python", "node", "bash"])
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

fn by_name<T: serde::de::DeserializeOwned, const N: usize>(
    text: &str,
    what: &str,
    names: [&str; N],
) -> Result<T> {
    serde_json::from_value(text.trim().to_lowercase().into()).map_err(|_| {
        Error::invalid_argument(format!("unknown {what} {}", quoted(text)), suggest(text, names))
    })
}

/// The result of one cell of code.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeOutput {
    /// What it and its children printed, after what background jobs have since the last cell.
    pub stdout: String,
    /// The same, of standard error.
    pub stderr: String,
    /// Its last expression's value as text, unless that is `None` or `undefined`.
    pub value: Option<String>,
    /// What it raised.
    pub error: Option<CodeError>,
    /// The matplotlib figures that it made, as PNG.
    pub images: Vec<Vec<u8>>,
    /// Whether anything was cut or left out, to stay within `max_output`.
    pub truncated: bool,
    /// Whether it was interrupted for running past its timeout.
    pub timed_out: bool,
    /// Whether earlier cells' variables are gone, since the interpreter ended before or in this one.
    pub state_lost: bool,
    /// The limit that ended the interpreter.
    pub limit: Option<Limit>,
    /// What the network policy refused while it ran.
    pub denials: Vec<Denial>,
    /// How long it took.
    pub duration: Duration,
}

/// What a cell raised.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CodeError {
    /// The exception's class. It is `ExitStatus` in bash, and `InterpreterExit` if that ended.
    pub name: String,
    /// Its message.
    pub message: String,
    /// Its traceback, as the language prints it.
    pub traceback: String,
}

impl CodeOutput {
    /// Whether it ran to its end without an error.
    pub fn success(&self) -> bool {
        self.error.is_none() && !self.timed_out
    }

    pub(crate) fn summary(&self) -> serde_json::Value {
        serde_json::json!({
            "error": self.error.as_ref().map(|error| &error.name),
            "timed_out": self.timed_out,
            "state_lost": self.state_lost,
            "limit": self.limit,
            "images": self.images.len(),
        })
    }
}
