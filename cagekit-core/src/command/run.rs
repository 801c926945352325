//! The builder behind `sandbox.run(..)`.

use std::fmt;
use std::sync::Arc;

use crate::BoxFuture;
use crate::policy::{IntoDuration, IntoSize};
use crate::text::Utf8Stream;
use crate::{Command, Error, Listener, Output, Program, Result, RunRequest, Sandbox};

/// A command that runs to its end when awaited. Dropping the future kills all that it started.
#[must_use = "nothing runs until this is awaited"]
pub struct Run<'a> {
    sandbox: Arc<dyn Sandbox>,
    request: RunRequest<'a>,
    check: bool,
    /// The first bad setting, kept until the await.
    error: Option<Error>,
}

impl<'a> Run<'a> {
    #[doc(hidden)]
    pub fn new(sandbox: Arc<dyn Sandbox>, program: Program) -> Self {
        Self { sandbox, request: RunRequest::new(Command::new(program)), check: false, error: None }
    }

    /// Gives it standard input. Otherwise that is empty.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.request.stdin = bytes.into();
        self
    }

    /// Sets a variable for this command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.command.env.insert(name.into(), value.into());
        self
    }

    /// Sets its working directory. A relative one starts at the workspace.
    pub fn cwd(mut self, path: impl Into<String>) -> Self {
        self.request.command.cwd = Some(path.into());
        self
    }

    /// Kills it after this long, such as `"30s"`, instead of after the policy's `call_timeout`.
    pub fn timeout(mut self, timeout: impl IntoDuration) -> Self {
        self.request.timeout = self.accept("timeout", timeout.into_duration());
        self
    }

    /// Keeps this much of each stream, such as `"1MiB"`, instead of the policy's `max_output`.
    pub fn max_output(mut self, size: impl IntoSize) -> Self {
        self.request.max_output = self.accept("max_output", size.into_size()).map(|s| s.bytes());
        self
    }

    /// Makes anything but [success](Output::success) an [`Error::CommandFailed`].
    pub fn check(mut self, check: bool) -> Self {
        self.check = check;
        self
    }

    /// Passes standard output to `listener` as it arrives. No character is split between pieces.
    pub fn on_stdout(mut self, listener: impl FnMut(&str) + Send + 'a) -> Self {
        self.request.on_stdout = Some(as_text(listener));
        self
    }

    /// Passes standard error to `listener` as it arrives. No character is split between pieces.
    pub fn on_stderr(mut self, listener: impl FnMut(&str) + Send + 'a) -> Self {
        self.request.on_stderr = Some(as_text(listener));
        self
    }

    /// Like [`on_stdout`](Self::on_stdout), which it replaces, with the exact bytes.
    pub fn on_stdout_bytes(mut self, listener: impl FnMut(&[u8]) + Send + 'a) -> Self {
        self.request.on_stdout = Some(as_bytes(listener));
        self
    }

    /// Like [`on_stderr`](Self::on_stderr), which it replaces, with the exact bytes.
    pub fn on_stderr_bytes(mut self, listener: impl FnMut(&[u8]) + Send + 'a) -> Self {
        self.request.on_stderr = Some(as_bytes(listener));
        self
    }

    fn accept<T>(&mut self, name: &str, parsed: Result<T>) -> Option<T> {
        let as_argument = |error| match error {
            Error::Config { cause, cure } => {
                Error::invalid_argument(format!("`{name}`: {cause}"), cure)
            }
            other => other,
        };
        parsed.map_err(|error| self.error.get_or_insert(as_argument(error))).ok()
    }
}

fn as_text<'a>(mut listener: impl FnMut(&str) + Send + 'a) -> Listener<'a> {
    let mut stream = Utf8Stream::default();
    Box::new(move |piece| {
        let text = stream.decode(piece);
        if !text.is_empty() {
            listener(&text);
        }
    })
}

fn as_bytes<'a>(mut listener: impl FnMut(&[u8]) + Send + 'a) -> Listener<'a> {
    Box::new(move |piece| {
        if !piece.is_empty() {
            listener(piece);
        }
    })
}

impl<'a> IntoFuture for Run<'a> {
    type Output = Result<Output>;
    type IntoFuture = BoxFuture<'a, Result<Output>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            self.error.map_or(Ok(()), Err)?;
            match self.sandbox.run(self.request).await? {
                output if self.check && !output.success() => {
                    Err(Error::CommandFailed(output.into()))
                }
                output => Ok(output),
            }
        })
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
