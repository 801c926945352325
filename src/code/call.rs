//! The builder behind `sandbox.run_code(..)`.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::policy::{IntoDuration, IntoSize};
use cagekit_core::{Command, Result};
use serde_json::json;

use super::contexts::Interpreters;
use super::interpreter::Cell;
use super::language::Language;
use super::output::CodeOutput;
use crate::errors::as_argument_error;
use crate::session::{Caller, CheckedSandbox, Session};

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
    session: Arc<Session>,
    interpreters: Arc<Interpreters>,
    code: String,
    context: Option<String>,
    // A bad setting is kept as an error, and reported when the cell is awaited.
    language: Result<Language>,
    timeout: Result<Duration>,
    max_output: Result<u64>,
}

impl RunCode {
    pub(crate) fn new(
        session: &Arc<Session>,
        interpreters: &Arc<Interpreters>,
        code: String,
    ) -> Self {
        Self {
            session: Arc::clone(session),
            interpreters: Arc::clone(interpreters),
            code,
            context: None,
            language: Ok(Language::Python),
            timeout: Ok(session.policy.call_timeout.duration()),
            max_output: Ok(session.policy.max_output.bytes()),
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

    async fn run(self) -> Result<CodeOutput> {
        let cell = Cell {
            language: self.language?,
            context: self.context.as_deref(),
            code: &self.code,
            timeout: self.timeout?,
            max_output: self.max_output?,
            is_for_model: false,
        };

        let admission = &self.session.admission;
        let verdict = match cell.language.shell_script_in(cell.code) {
            Some(script) => admission.check_command(Caller::Program, &Command::new(script)),
            None => Ok(()),
        };
        let mut arguments = json!({ "code": cell.code, "language": cell.language });
        if let Some(context) = cell.context {
            arguments["context"] = json!(context);
        }
        let call = admission.admit(Caller::Program, "run_code", &arguments, verdict).await?;

        let sandbox = CheckedSandbox::tool_context(&self.session, Caller::BuiltIn);
        let result = self.interpreters.run(&sandbox, cell).await;
        call.finish(result, CodeOutput::summary).await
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
