//! The builder behind `sandbox.run_code(..)`.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::Result;
use cagekit_core::policy::{IntoDuration, IntoSize};

use super::cell::{Cell, Surroundings};
use super::language::Language;
use super::output::CodeOutput;
use crate::errors::as_argument_error;
use crate::handle::HandleCalls;

/// A cell of code that runs when it is awaited.
///
/// Dropping the future while the cell runs kills the interpreter, which loses its state.
///
/// ```no_run
/// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
/// let output = sandbox.run_code("[1, 2, 3].length").language("node").timeout("5s").await?;
/// assert_eq!(output.value.as_deref(), Some("3"));
/// # Ok(()) }
/// ```
#[must_use = "nothing runs until this is awaited"]
pub struct RunCode {
    sandbox: Arc<dyn HandleCalls>,
    code: String,
    context: Option<String>,
    surroundings: Surroundings,
    // A bad setting is kept as an error, and reported when the cell is awaited.
    language: Result<Language>,
    timeout: Result<Duration>,
    max_output: Result<u64>,
}

impl RunCode {
    pub(crate) fn new(sandbox: Arc<dyn HandleCalls>, code: String) -> Self {
        Self {
            code,
            context: None,
            surroundings: Surroundings::default(),
            language: Ok(Language::Python),
            timeout: Ok(sandbox.policy().call_timeout.duration()),
            max_output: Ok(sandbox.policy().max_output.bytes()),
            sandbox,
        }
    }

    /// Chooses the language, by its name or its [`Language`]. The default is Python.
    pub fn language(mut self, language: impl ToString) -> Self {
        self.language = language.to_string().parse();
        self
    }

    /// Runs the cell in the context of this name, which has interpreters and variables of its own.
    /// The first cell that names a context makes it. The default one is named `default`.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.context = Some(name.into());
        self
    }

    /// Interrupts the cell after this long, instead of after the policy's `call_timeout`.
    pub fn timeout(mut self, timeout: impl IntoDuration) -> Self {
        self.timeout = timeout.into_duration().map_err(as_argument_error);
        self
    }

    /// Keeps this much of each output stream, instead of the policy's `max_output`.
    pub fn max_output(mut self, size: impl IntoSize) -> Self {
        self.max_output = size.into_size().map(|size| size.bytes()).map_err(as_argument_error);
        self
    }

    /// Sets what a server adds to a cell of a local sandbox.
    #[doc(hidden)]
    pub fn surroundings(mut self, surroundings: Surroundings) -> Self {
        self.surroundings = surroundings;
        self
    }

    async fn run(self) -> Result<CodeOutput> {
        let cell = Cell {
            language: self.language?,
            context: self.context.as_deref(),
            code: &self.code,
            timeout: self.timeout?,
            max_output: self.max_output?,
            is_for_model: false,
            surroundings: &self.surroundings,
        };
        self.sandbox.run_cell(cell).await
    }
}

impl IntoFuture for RunCode {
    type Output = Result<CodeOutput>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for RunCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunCode").field("language", &self.language).finish_non_exhaustive()
    }
}
