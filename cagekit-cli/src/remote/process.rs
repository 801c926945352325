//! Describes the process that `exec` or `attach` starts.

use cagekit::backend::Command;
use cagekit::policy::ResolvedPolicy;
use cagekit::{Error, Program, Result};
use cagekit_core::text::quoted;

use crate::run::{terminal, terminfo};

/// The flags that `exec` and `attach` share.
#[derive(clap::Args)]
pub(super) struct ProcessFlags {
    /// Set an environment variable. Without a value, pass your own on
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// The working directory in the sandbox [default: the workspace]
    #[arg(long, value_name = "PATH")]
    cwd: Option<String>,
    /// The user to run as, in a sandbox whose `user` is root
    #[arg(long)]
    user: Option<String>,
}

impl ProcessFlags {
    /// Returns a command that takes input, on pipes.
    pub(super) fn into_command(self, program: impl Into<Program>) -> Result<Command> {
        let mut command = Command::new(program);
        command.pipe_stdin = true;
        command.cwd = self.cwd;
        command.user = self.user;
        for variable in self.env {
            let (name, value) = parse_variable(&variable)?;
            command.env.insert(name, value);
        }
        Ok(command)
    }
}

/// Puts a command on a terminal of the same size and kind as the caller's.
pub(super) fn use_terminal(command: &mut Command, policy: &ResolvedPolicy) {
    command.terminal = Some(terminal::size());
    // The server is another machine, which may lack the caller's terminfo entry.
    let has_callers_system = false;
    for (name, value) in terminfo::env_vars(policy, has_callers_system) {
        command.env.entry(name.to_owned()).or_insert(value);
    }
}

/// Parses `NAME=VALUE`, or `NAME` for the caller's own value.
fn parse_variable(text: &str) -> Result<(String, String)> {
    if let Some((name, value)) = text.split_once('=') {
        return Ok((name.to_owned(), value.to_owned()));
    }
    let value = std::env::var(text).map_err(|_| {
        let cause = format!("the variable {} is not set, or is not UTF-8", quoted(text));
        Error::config(cause, "set it, or write `--env NAME=VALUE`")
    })?;
    Ok((text.to_owned(), value))
}
