//! Commands: what to run, how to start it, and what comes back.
//!
//! A [`Program`] is a shell script or an argument vector. A [`Command`] adds the environment and
//! the working directory.
//!
//! - `run` is the builder for a command that runs to its end, and `output` is its result.
//! - `collect` does that work: it writes the input, captures the output and enforces the timeout.
//!   It bounds the output with `head_and_tail`.
//! - `spawn` is the builder for a command that runs on its own, and `process` is the handle to it.

mod collect;
mod head_and_tail;
mod output;
mod process;
mod run;
mod spawn;

use std::collections::BTreeMap;
use std::time::Duration;

pub use collect::{Listener, OutputChunk, RunRequest, wait_or_kill};
pub use head_and_tail::HeadAndTail;
pub use output::{Cut, Exit, Limit, Output};
pub use process::{InputStream, OutputStream, Process, ProcessControl};
pub use run::Run;
pub use spawn::Spawn;

use crate::text::quoted;
use crate::{Error, Result, check_path};

/// The most bytes that a command's text and environment may take together.
pub const MAX_COMMAND_BYTES: usize = 4 << 20;

/// The most bytes in [`Command::user`].
const MAX_USER_BYTES: usize = 256;

/// A shell script or an argument vector. A string converts to a script, and a list converts to an
/// argument vector.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Program {
    /// A script for `/bin/sh`.
    Shell(String),
    /// A script for `bash`, or for `/bin/sh` in a sandbox that has no bash.
    Bash(String),
    /// A program, looked up in the sandbox's `PATH`, and its arguments. No shell sees them.
    Argv(Vec<String>),
}

impl Program {
    /// A script for `bash`, or for `/bin/sh` in a sandbox that has no bash.
    pub fn bash(script: impl Into<String>) -> Self {
        Self::Bash(script.into())
    }

    /// The argument vector, or the script as a single word.
    fn words(&self) -> &[String] {
        match self {
            Self::Shell(script) | Self::Bash(script) => std::slice::from_ref(script),
            Self::Argv(argv) => argv,
        }
    }
}

impl std::fmt::Display for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.words().join(" "))
    }
}

impl From<String> for Program {
    fn from(script: String) -> Self {
        Self::Shell(script)
    }
}

impl From<&String> for Program {
    fn from(script: &String) -> Self {
        Self::Shell(script.clone())
    }
}

impl From<&str> for Program {
    fn from(script: &str) -> Self {
        Self::Shell(script.to_owned())
    }
}

impl<S: AsRef<str>> From<&[S]> for Program {
    fn from(argv: &[S]) -> Self {
        Self::Argv(argv.iter().map(|arg| arg.as_ref().to_owned()).collect())
    }
}

impl<S: AsRef<str>, const N: usize> From<[S; N]> for Program {
    fn from(argv: [S; N]) -> Self {
        argv.as_slice().into()
    }
}

impl<S: Into<String>> From<Vec<S>> for Program {
    fn from(argv: Vec<S>) -> Self {
        Self::Argv(argv.into_iter().map(Into::into).collect())
    }
}

/// A program with its environment, working directory and input, as a [`Sandbox`](crate::Sandbox)
/// receives it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command {
    /// What to run.
    pub program: Program,
    /// Environment variables to add to the sandbox's own.
    pub env: BTreeMap<String, String>,
    /// The working directory. A relative path starts at the workspace.
    pub cwd: Option<String>,
    /// The account to run as, if not the sandbox's own: a name or a number, and after a colon perhaps
    /// a group. Only a sandbox whose user is root can switch.
    pub user: Option<String>,
    /// Whether the caller will write to standard input. If not, standard input is empty.
    pub pipe_stdin: bool,
    /// The columns and rows of a terminal to run the command on, instead of pipes.
    pub terminal: Option<(u16, u16)>,
    /// How long the command may run before it is killed. A backend that enforces this returns true
    /// from [`enforces_timeout`](crate::ProcessControl::enforces_timeout). With any other backend,
    /// the caller enforces it.
    pub timeout: Option<Duration>,
    /// Whether the command runs as a shell's job does, so that Ctrl-Z can stop it.
    #[doc(hidden)]
    pub is_job: bool,
    /// The first settings of the command's terminal, in the guest's encoding.
    #[doc(hidden)]
    pub terminal_settings: Option<Vec<u8>>,
    /// Where standard output and standard error go, if the command has no terminal.
    #[doc(hidden)]
    pub streams: Streams,
}

/// Where a command's standard output and standard error go.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Streams {
    /// Each has a pipe.
    Separate,
    /// Both arrive on standard output, in the order in which they were written.
    Merged,
    /// Like `Merged`, through a device that programs take for a terminal, so that they write each
    /// line at once.
    LineBuffered,
}

impl Command {
    /// Creates a command with the sandbox's environment and working directory, and no input.
    pub fn new(program: impl Into<Program>) -> Self {
        Self {
            program: program.into(),
            env: BTreeMap::new(),
            cwd: None,
            user: None,
            pipe_stdin: false,
            terminal: None,
            timeout: None,
            is_job: false,
            terminal_settings: None,
            streams: Streams::Separate,
        }
    }

    /// Fails if no system could run the command: if it is empty or too large, or has a NUL
    /// character, or an invalid variable name, user or working directory.
    pub fn validate(&self) -> Result<()> {
        let words = self.program.words();
        if words.is_empty() {
            return Err(Error::invalid_argument("the argument list is empty", "name a program"));
        }

        let strings = || words.iter().chain(self.env.keys()).chain(self.env.values());
        // Each string takes one more byte, for its terminating NUL.
        let size: usize = strings().map(|text| text.len() + 1).sum();
        if size > MAX_COMMAND_BYTES {
            return Err(Error::invalid_argument(
                format!("the command takes {size} bytes, and the limit is {MAX_COMMAND_BYTES}"),
                "write it to a file, or pass the data on stdin",
            ));
        }
        if strings().any(|text| text.contains('\0')) {
            return Err(Error::invalid_argument(
                "the command or its environment has a NUL character",
                "remove it, or pass binary data on stdin",
            ));
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            return Err(Error::invalid_argument(
                format!("{} is not a variable's name", quoted(name)),
                "give the name and the value separately",
            ));
        }
        if let Some(user) = &self.user
            && (user.is_empty() || user.len() > MAX_USER_BYTES || user.contains(char::is_control))
        {
            return Err(Error::invalid_argument(
                format!("{} is not a user", quoted(user)),
                "give a name such as `postgres`, a number, or `USER:GROUP`",
            ));
        }
        if let Some(cwd) = &self.cwd {
            check_path(cwd)?;
        }
        Ok(())
    }
}
