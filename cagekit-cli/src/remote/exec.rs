//! `cagekit exec`: runs one command in a sandbox on a server, as if it ran directly.

use std::time::Duration;

use cagekit::Result;
use rustix::process::Signal;

use super::ServerFlags;
use super::process::{ProcessFlags, use_terminal};
use crate::arguments::parse_duration;
use crate::output;
use crate::run::relay::relay;
use crate::run::signals::Signals;
use crate::run::terminal::RawTerminal;

#[derive(clap::Args)]
pub(crate) struct ExecFlags {
    /// The sandbox, as `cagekit ls` lists it
    id: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// Give the command a terminal, not pipes
    #[arg(short, long)]
    tty: bool,
    /// Kill the command after this long, or as soon as the connection is lost
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    server: ServerFlags,
}

/// Runs the command, and returns its exit code.
pub(super) async fn exec(flags: ExecFlags) -> Result<i32> {
    let mut command = flags.process.into_command(flags.command)?;
    command.timeout = flags.timeout;

    let sandbox = flags.server.to_connect()?.id(flags.id).await?;
    // A spawned process does not hold off the idle timeout by itself.
    let _busy = sandbox.keep_busy();

    // A server's sandbox cannot be suspended with this process, so Ctrl-Z stops only this process.
    let signals = Signals::listen_except(&[Signal::TSTP])?;
    let mut raw_terminal = None;
    if flags.tty {
        use_terminal(&mut command, sandbox.policy());
        raw_terminal = RawTerminal::enter();
    }

    let process = sandbox.as_sandbox().spawn(command).await?;
    // The server ends the sandbox's lifetime, and only it knows the host that findings are about.
    let (closes_at, findings) = (None, None);
    let outcome = relay(process, signals, raw_terminal.as_ref(), closes_at, findings).await?;
    drop(raw_terminal);

    if outcome.exit.timed_out {
        output::note("the command was killed, because its --timeout ran out");
    }
    if let Some(limit) = outcome.exit.limit {
        output::note(format!("the command met the sandbox's `{}` limit", limit.name()));
    }
    Ok(outcome.finish())
}
