//! `cagekit attach`: joins a terminal that a sandbox's clients share.
//!
//! The terminal must outlive this process. So, unlike in `exec`, nothing that happens here signals it
//! or closes its input: a signal, a hang-up or a failed write only detaches.

use std::io::{self, IsTerminal};
use std::time::Duration;

use cagekit::{Error, Exit, InputStream, OutputStream, Process, Program, Result};
use rustix::process::Signal;
use rustix::stdio;
use tokio::io::AsyncWriteExt;

use super::ServerFlags;
use super::detach_keys::DetachKeys;
use super::process::{ProcessFlags, use_terminal};
use crate::host::host_error;
use crate::run::signals::Signals;
use crate::run::streams::{self, StandardInput};
use crate::run::terminal::{self, RawTerminal};
use crate::{exit_code, output};

const DEFAULT_SCRIPT: &str = "command -v bash >/dev/null && exec bash || exec sh";

/// How long the keys before the detach keys get to leave. Exiting drops what has not been sent.
const LAST_KEYS_TIME: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct AttachFlags {
    /// The sandbox, as `cagekit ls` lists it
    id: String,
    /// The program to start if the terminal is not running yet [default: a shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
    /// The terminal's name. A sandbox can have several
    #[arg(long, default_value = "main")]
    name: String,
    /// The keys that detach, and leave the terminal running
    #[arg(long, env = "CAGEKIT_DETACH_KEYS", default_value = "ctrl-p,ctrl-q", value_name = "KEYS")]
    detach_keys: DetachKeys,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    server: ServerFlags,
}

/// Why this process has left the terminal.
enum Ending {
    Exited(Exit),
    Detached,
    Signalled(Signal),
}

/// Relays the terminal. Returns its program's exit code, or 0 after the detach keys.
pub(super) async fn attach(flags: AttachFlags) -> Result<i32> {
    if !io::stdin().is_terminal() {
        let cause = "`attach` needs a terminal as its standard input";
        return Err(Error::config(cause, "use `cagekit exec` in a script"));
    }
    let program: Program =
        if flags.command.is_empty() { DEFAULT_SCRIPT.into() } else { flags.command.into() };
    let mut command = flags.process.into_command(program)?;

    let sandbox = flags.server.to_connect()?.server().await?.find(&flags.id).await?;
    use_terminal(&mut command, sandbox.policy());
    // Catch signals first, so that no change of the window's size is missed, and so that none can
    // kill this process and leave the terminal raw.
    let signals = Signals::listen()?;
    let process = sandbox.attach(&flags.name, command).await?;

    let raw_terminal = RawTerminal::enter();
    if let Some(raw_terminal) = &raw_terminal {
        raw_terminal.note(&format!("attached; to detach, type {}", flags.detach_keys));
    }
    let ending = relay(process, signals, flags.detach_keys).await;

    let exited_normally = matches!(&ending, Ok(Ending::Exited(exit)) if exit.signal.is_none());
    if !exited_normally && let Some(raw_terminal) = &raw_terminal {
        raw_terminal.reset_screen_modes();
        // The cursor is wherever the program left it, so a message needs a new line.
        let _ = rustix::io::write(stdio::stderr(), b"\r\n");
    }
    drop(raw_terminal);

    let code = match ending? {
        Ending::Exited(exit) => return Ok(exit.exit_code),
        Ending::Detached => exit_code::SUCCESS,
        Ending::Signalled(signal) => exit_code::killed_by(signal),
    };
    output::note("detached; the terminal is still running");
    Ok(code)
}

async fn relay(mut process: Process, mut signals: Signals, keys: DetachKeys) -> Result<Ending> {
    let input = process.stdin.take();
    let output = process.stdout.take();

    let run_to_end = async {
        if let Some(output) = output {
            show_output(output).await?;
        }
        process.wait().await
    };
    let follow_window_size = async {
        loop {
            let signal = signals.next().await;
            if signal != Signal::WINCH {
                return signal;
            }
            let (columns, rows) = terminal::size();
            process.resize(columns, rows);
        }
    };

    tokio::select! {
        exit = run_to_end => exit.map(Ending::Exited),
        () = pass_keys(input, keys) => Ok(Ending::Detached),
        signal = follow_window_size => Ok(Ending::Signalled(signal)),
    }
}

/// Copies the terminal's output to standard output, until it ends.
async fn show_output(mut output: OutputStream) -> Result<()> {
    let mut buffer = Vec::new();
    while streams::read_output(&mut output, &mut buffer).await? {
        buffer = streams::write_output(stdio::stdout(), buffer)
            .await
            .map_err(host_error("writing the terminal's output"))?;
    }
    Ok(())
}

/// Passes on what the user types, until the detach keys or a hang-up.
async fn pass_keys(mut input: Option<InputStream>, mut keys: DetachKeys) {
    let mut standard_input = StandardInput::new();
    while let Some(typed) = standard_input.read().await {
        let mut passed_on = Vec::new();
        let is_detaching = keys.filter(typed, &mut passed_on);
        if let Some(input) = &mut input {
            // If the program takes no more input, the detach keys must still work.
            let _ = input.write_all(&passed_on).await;
        }
        if is_detaching {
            tokio::time::sleep(LAST_KEYS_TIME).await;
            return;
        }
    }
}
