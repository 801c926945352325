//! The builder behind `sandbox.run(..)`.

use std::fmt;
use std::sync::Arc;

use crate::BoxFuture;
use crate::policy::{IntoDuration, IntoSize};
use crate::text::Utf8Stream;
use crate::{Command, Error, Listener, Output, Program, Result, RunRequest, Sandbox};

/// A command that runs to its end when awaited. Dropping the future kills all that it started.
///
/// # Example
///
/// The `run` method of a sandbox handle or of a [`ToolContext`](crate::tools::ToolContext) returns
/// this builder.
///
/// ```
/// # use cagekit_core::{Result, tools::ToolContext};
/// async fn run_tests(sandbox: &ToolContext) -> Result<bool> {
///     let output = sandbox
///         .run(["pytest", "-q"])
///         .cwd("project")
///         .env("CI", "1")
///         .timeout("5m")
///         .on_stdout(|text| print!("{text}"))
///         .await?;
///     Ok(output.success())
/// }
/// ```
#[must_use = "nothing runs until this is awaited"]
pub struct Run<'a> {
    sandbox: Arc<dyn Sandbox>,
    request: RunRequest<'a>,
    check: bool,
    /// The first invalid setting. Setters cannot fail, so awaiting the builder returns this error.
    error: Option<Error>,
}

impl<'a> Run<'a> {
    #[doc(hidden)]
    pub fn new(sandbox: Arc<dyn Sandbox>, program: Program) -> Self {
        Self { sandbox, request: RunRequest::new(Command::new(program)), check: false, error: None }
    }

    /// Sets the command's standard input, which is otherwise empty.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.request.stdin = bytes.into();
        self
    }

    /// Sets an environment variable for this command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.command.env.insert(name.into(), value.into());
        self
    }

    /// Runs the command as another user of the image: a name, a number or `USER:GROUP`. The policy's
    /// `user` must be `root`.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.request.command.user = Some(user.into());
        self
    }

    /// Sets the working directory. A relative path starts at the workspace.
    pub fn cwd(mut self, path: impl Into<String>) -> Self {
        self.request.command.cwd = Some(path.into());
        self
    }

    /// Kills the command after this long, such as `"30s"`. The default is the policy's
    /// `call_timeout`.
    pub fn timeout(mut self, timeout: impl IntoDuration) -> Self {
        self.request.timeout = self.value_or_save_error("timeout", timeout.into_duration());
        self
    }

    /// Keeps this much of each output stream, such as `"1MiB"`. The default is the policy's
    /// `max_output`.
    pub fn max_output(mut self, size: impl IntoSize) -> Self {
        let size = self.value_or_save_error("max_output", size.into_size());
        self.request.max_output = size.map(|size| size.bytes());
        self
    }

    /// If `check` is true, turns any result but [success](Output::success) into an
    /// [`Error::CommandFailed`].
    pub fn check(mut self, check: bool) -> Self {
        self.check = check;
        self
    }

    /// Passes standard output to `listener` as it arrives. No character is split between chunks.
    pub fn on_stdout(mut self, listener: impl FnMut(&str) + Send + 'a) -> Self {
        self.request.on_stdout = Some(text_listener(listener));
        self
    }

    /// Passes standard error to `listener` as it arrives. No character is split between chunks.
    pub fn on_stderr(mut self, listener: impl FnMut(&str) + Send + 'a) -> Self {
        self.request.on_stderr = Some(text_listener(listener));
        self
    }

    /// Passes the exact bytes of standard output to `listener`. It replaces
    /// [`on_stdout`](Self::on_stdout).
    pub fn on_stdout_bytes(mut self, listener: impl FnMut(&[u8]) + Send + 'a) -> Self {
        self.request.on_stdout = Some(byte_listener(listener));
        self
    }

    /// Passes the exact bytes of standard error to `listener`. It replaces
    /// [`on_stderr`](Self::on_stderr).
    pub fn on_stderr_bytes(mut self, listener: impl FnMut(&[u8]) + Send + 'a) -> Self {
        self.request.on_stderr = Some(byte_listener(listener));
        self
    }

    /// Sets [`Command::streams`].
    #[doc(hidden)]
    pub fn streams(mut self, streams: crate::Streams) -> Self {
        self.request.command.streams = streams;
        self
    }

    /// Returns the parsed value of the setting `name`, or saves its error for the await.
    fn value_or_save_error<T>(&mut self, name: &str, parsed: Result<T>) -> Option<T> {
        let error = match parsed {
            Ok(value) => return Some(value),
            Err(Error::Config { cause, cure }) => {
                Error::invalid_argument(format!("`{name}`: {cause}"), cure)
            }
            Err(other) => other,
        };
        self.error.get_or_insert(error);
        None
    }
}

/// Wraps `listener` so that it receives decoded text, and never an empty string.
fn text_listener<'a>(mut listener: impl FnMut(&str) + Send + 'a) -> Listener<'a> {
    let mut stream = Utf8Stream::default();
    Box::new(move |chunk| {
        let text = stream.decode(chunk);
        if !text.is_empty() {
            listener(&text);
        }
    })
}

/// Wraps `listener` so that it does not receive the empty chunk that ends the stream.
fn byte_listener<'a>(mut listener: impl FnMut(&[u8]) + Send + 'a) -> Listener<'a> {
    Box::new(move |chunk| {
        if !chunk.is_empty() {
            listener(chunk);
        }
    })
}

impl<'a> IntoFuture for Run<'a> {
    type Output = Result<Output>;
    type IntoFuture = BoxFuture<'a, Result<Output>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if let Some(error) = self.error {
                return Err(error);
            }
            let output = self.sandbox.run(self.request).await?;
            if self.check && !output.success() {
                return Err(Error::CommandFailed(output.into()));
            }
            Ok(output)
        })
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
