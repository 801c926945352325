//! The builder behind `sandbox.spawn(..)`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::BoxFuture;
use crate::{Command, Process, Program, Result, Sandbox};

/// A command that starts when awaited, and then runs on its own with no timeout.
///
/// # Example
///
/// The `spawn` method of a sandbox handle or of a [`ToolContext`](crate::tools::ToolContext)
/// returns this builder.
///
/// ```
/// # use cagekit_core::{Process, Result, tools::ToolContext};
/// async fn start_web_server(sandbox: &ToolContext) -> Result<Process> {
///     sandbox
///         .spawn(["python3", "-m", "http.server", "8000"])
///         .cwd("site")
///         .env("PYTHONUNBUFFERED", "1")
///         .await
/// }
/// ```
#[must_use = "nothing starts until this is awaited"]
pub struct Spawn {
    sandbox: Arc<dyn Sandbox>,
    command: Command,
}

impl Spawn {
    #[doc(hidden)]
    pub fn new(sandbox: Arc<dyn Sandbox>, program: Program) -> Self {
        Self { sandbox, command: Command { pipe_stdin: true, ..Command::new(program) } }
    }

    /// Sets an environment variable for this process.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.command.env.insert(name.into(), value.into());
        self
    }

    /// Runs the process on a terminal of this size. All its output then arrives on standard output.
    pub fn pty(mut self, columns: u16, rows: u16) -> Self {
        self.command.terminal = Some((columns, rows));
        self.command.env.entry("TERM".to_owned()).or_insert_with(|| "xterm-256color".to_owned());
        self
    }

    /// Runs the command as another user of the image: a name, a number or `USER:GROUP`. The policy's
    /// `user` must be `root`.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.command.user = Some(user.into());
        self
    }

    /// Sets the working directory. A relative path starts at the workspace.
    pub fn cwd(mut self, path: impl Into<String>) -> Self {
        self.command.cwd = Some(path.into());
        self
    }

    /// Sets [`Command::timeout`]. The caller, such as the server, must then wait with
    /// `wait_or_kill`, because a backend need not enforce the timeout.
    #[doc(hidden)]
    pub fn kill_after(mut self, timeout: Option<Duration>) -> Self {
        self.command.timeout = timeout;
        self
    }

    /// Sets [`Command::streams`].
    #[doc(hidden)]
    pub fn streams(mut self, streams: crate::Streams) -> Self {
        self.command.streams = streams;
        self
    }

    /// Sets [`Command::is_job`] and [`Command::terminal_settings`]. The caller must then answer the
    /// job's stops, or Ctrl-Z would leave it stopped for ever.
    #[doc(hidden)]
    pub fn job(mut self, terminal_settings: Option<Vec<u8>>) -> Self {
        self.command.is_job = true;
        self.command.terminal_settings = terminal_settings;
        self
    }
}

impl IntoFuture for Spawn {
    type Output = Result<Process>;
    type IntoFuture = BoxFuture<'static, Result<Process>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.sandbox.spawn(self.command).await })
    }
}

impl fmt::Debug for Spawn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawn").field("program", &self.command.program).finish_non_exhaustive()
    }
}
