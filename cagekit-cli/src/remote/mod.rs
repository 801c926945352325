//! `cagekit ls`, `exec`, `attach` and `kill`, which work on the sandboxes of a server.
//!
//! Each subcommand has a module. They share [`ServerFlags`], and `process`, which describes the
//! process that `exec` or `attach` starts. `detach_keys` finds the keys that end `attach`. The
//! terminal, the signals and the streams are handled by the same code as in `cagekit run`.

mod attach;
mod detach_keys;
mod exec;
mod kill;
mod list;
mod process;

use std::path::PathBuf;

use cagekit::{Connect, Result};

use crate::token;

#[derive(clap::Subcommand)]
pub(crate) enum RemoteCommand {
    /// List your sandboxes on a server
    Ls(list::ListFlags),
    /// Run a command in a sandbox on a server
    Exec(exec::ExecFlags),
    /// Join the shared terminal of a sandbox on a server. It runs on when you detach
    Attach(attach::AttachFlags),
    /// Close sandboxes on a server
    Kill(kill::KillFlags),
}

/// Runs a subcommand, and returns its exit code.
pub(crate) async fn run(command: RemoteCommand) -> Result<i32> {
    match command {
        RemoteCommand::Ls(flags) => list::list(flags).await,
        RemoteCommand::Exec(flags) => exec::exec(flags).await,
        RemoteCommand::Attach(flags) => attach::attach(flags).await,
        RemoteCommand::Kill(flags) => kill::kill(flags).await,
    }
}

/// The flags that say how to reach the server. The token is not one, because any user of the machine
/// can read a command line.
#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
struct ServerFlags {
    /// The server's URL. Put its token in CAGEKIT_TOKEN
    #[arg(
        long,
        env = "CAGEKIT_SERVER",
        hide_env_values = true,
        default_value = "http://127.0.0.1:8700",
        value_name = "URL"
    )]
    server: String,
    /// Verify the server with the certificates in this PEM file, instead of the system's
    #[arg(long, env = "CAGEKIT_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl ServerFlags {
    fn to_connect(&self) -> Result<Connect> {
        let mut connect = cagekit::connect(&self.server).token(token::from_env()?);
        if let Some(path) = &self.ca_file {
            connect = connect.ca_file(path);
        }
        Ok(connect)
    }
}
