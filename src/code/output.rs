//! The result of a cell of code.

use std::time::Duration;

use cagekit_core::{Denial, Limit};
use serde::Serialize;
use serde_json::{Value, json};

/// The result of one cell of code. A cell that raises an exception still gives one of these.
///
/// ```no_run
/// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
/// let output = sandbox.run_code("print('dividing'); 1 / 0").await?;
/// assert_eq!(output.stdout, "dividing\n");
/// assert_eq!(output.error.map(|error| error.name).as_deref(), Some("ZeroDivisionError"));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeOutput {
    /// Standard output of the cell and its children. Output of background jobs since the previous
    /// cell comes first.
    pub stdout: String,
    /// Standard error, collected in the same way as `stdout`.
    pub stderr: String,
    /// The value of the cell's last expression as text, unless it is `None` or `undefined`.
    pub value: Option<String>,
    /// The exception that the cell raised.
    pub error: Option<CodeError>,
    /// The matplotlib figures that the cell made, as PNG.
    pub images: Vec<Vec<u8>>,
    /// Whether anything was cut or left out, to stay within `max_output`.
    pub truncated: bool,
    /// Whether the cell was interrupted for running past its timeout.
    pub timed_out: bool,
    /// Whether the variables of earlier cells are gone, because the interpreter ended before this
    /// cell or during it.
    pub state_lost: bool,
    /// The limit that ended the interpreter, if one did.
    pub limit: Option<Limit>,
    /// The connections that the network policy refused while the cell ran.
    pub denials: Vec<Denial>,
    /// How long the cell took.
    pub duration: Duration,
}

/// An exception that a cell raised.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CodeError {
    /// The exception's class. It is `ExitStatus` when a bash cell ends with a status other than 0,
    /// and `InterpreterExit` when the interpreter itself ended.
    pub name: String,
    /// The exception's message.
    pub message: String,
    /// The traceback, as the language prints it.
    pub traceback: String,
}

impl CodeOutput {
    /// Whether the cell ran to its end without an error.
    pub fn success(&self) -> bool {
        self.error.is_none() && !self.timed_out
    }

    /// Describes the outcome for the audit log, without any of the output.
    pub(crate) fn summary(&self) -> Value {
        json!({
            "error": self.error.as_ref().map(|error| &error.name),
            "timed_out": self.timed_out,
            "state_lost": self.state_lost,
            "limit": self.limit,
            "images": self.images.len(),
        })
    }
}
