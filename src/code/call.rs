//! The builder behind `sandbox.run_code(..)`.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::policy::{IntoDuration, IntoSize};
use cagekit_core::{Command, Program, Result};
use serde_json::json;

use super::{Cell, CodeOutput, Language};
use crate::session::Session;

/// A cell of code that runs when awaited. Dropping the future ends its interpreter.
#[must_use = "nothing runs until this is awaited"]
pub struct RunCode {
    session: Arc<Session>,
    code: String,
    language: Result<Language>,
    timeout: Result<Duration>,
    max_output: Result<u64>,
}

impl RunCode {
    pub(crate) fn new(session: Arc<Session>, code: String) -> Self {
        let (timeout, max_output) =
            (session.policy.call_timeout.duration(), session.policy.max_output.bytes());
        Self {
            session,
            code,
            language: Ok(Language::Python),
            timeout: Ok(timeout),
            max_output: Ok(max_output),
        }
    }

    /// Chooses the language, by its name or its [`Language`]. The default is Python.
    pub fn language(self, language: impl ToString) -> Self {
        Self { language: language.to_string().parse(), ..self }
    }

    /// Interrupts it after this long, instead of after the policy's `call_timeout`.
    pub fn timeout(self, timeout: impl IntoDuration) -> Self {
        Self { timeout: timeout.into_duration().map_err(crate::as_argument), ..self }
    }

    /// Keeps this much of each stream, instead of the policy's `max_output`.
    pub fn max_output(self, size: impl IntoSize) -> Self {
        Self {
            max_output: size.into_size().map(|size| size.bytes()).map_err(crate::as_argument),
            ..self
        }
    }

    async fn run(self) -> Result<CodeOutput> {
        let (session, code) = (&self.session, &self.code);
        let cell = Cell {
            language: self.language?,
            code,
            timeout: self.timeout?,
            max_output: self.max_output?,
        };
        let verdict = match cell.language {
            Language::Bash => session.screen(&Command::new(Program::bash(code))),
            _ => Ok(()),
        };
        let arguments = json!({ "code": code, "language": cell.language });
        let ticket = session.admit("run_code", &arguments, None, verdict).await?;
        ticket
            .close(
                session.interpreters.run(&session.own_context(), cell).await,
                CodeOutput::summary,
            )
            .await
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
