//! Connects the sandboxed command to this process's standard streams and signals.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

use cagekit::{Exit, InputStream, OutputStream, Process, ProcessControl, Result};
use rustix::io::Errno;
use rustix::process::Signal;
use rustix::stdio;
use signal_hook::consts::SIGINT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::job::Job;
use super::keys::{self, KeyScanner};
use super::scan::{Findings, Scanner};
use super::signals::Signals;
use super::streams::{self, StandardInput};
use super::terminal::{self, RawTerminal};
use crate::exit_code;
use crate::host::host_error;

/// How long a command gets to exit after SIGPIPE.
const SIGPIPE_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// How a command ended.
pub(crate) struct Outcome {
    pub(crate) exit: Exit,
    /// Whether this process received SIGINT while the command ran.
    was_interrupted: bool,
}

impl Outcome {
    /// Returns the exit code. If Ctrl-C has killed the command, this process dies of SIGINT instead,
    /// because a shell stops its script only if its child did.
    pub(crate) fn finish(self) -> i32 {
        if self.was_interrupted && self.exit.signal == Some(SIGINT) {
            let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
        }
        self.exit.exit_code
    }
}

/// Relays streams and signals until the command has exited and all its output has been written.
pub(crate) async fn relay(
    process: Process,
    signals: Signals,
    raw_terminal: Option<&RawTerminal>,
    closes_at: Option<SystemTime>,
    findings: Option<&Findings<'_>>,
) -> Result<Outcome> {
    let result = relay_to_end(process, signals, raw_terminal, closes_at, findings).await;

    let exited_normally = result.as_ref().is_ok_and(|outcome| outcome.exit.signal.is_none());
    if !exited_normally && let Some(raw_terminal) = raw_terminal {
        raw_terminal.reset_screen_modes();
    }
    result
}

async fn relay_to_end(
    mut process: Process,
    mut signals: Signals,
    raw_terminal: Option<&RawTerminal>,
    closes_at: Option<SystemTime>,
    findings: Option<&Findings<'_>>,
) -> Result<Outcome> {
    let control = process.control();
    let has_ended = Cell::new(false);
    let pending_writes = Cell::new(0);
    let mut was_interrupted = false;

    let (key_scanner, keys) = keys::channel(raw_terminal.and_then(RawTerminal::suspend_key));
    if let Some(stdin) = process.stdin.take() {
        // Input from a file or a pipe does not speak for the user.
        tokio::spawn(copy_input(stdin, raw_terminal.is_some().then_some(key_scanner)));
    }
    let stdout = process.stdout.take();
    let stderr = process.stderr.take();

    let run_to_end = async {
        let wait = async {
            let exit = process.wait().await;
            has_ended.set(true);
            exit
        };
        // A pseudo-terminal has no separate error stream, so its errors are in standard output.
        let stdout_scanner = findings.map(|findings| findings.scanner(stderr.is_none()));
        let stderr_scanner = findings.map(|findings| findings.scanner(true));
        let (exit, stdout_result, stderr_result) = tokio::join!(
            wait,
            copy_output(stdout, stdio::stdout(), &*control, &pending_writes, stdout_scanner),
            copy_output(stderr, stdio::stderr(), &*control, &pending_writes, stderr_scanner),
        );
        let exit = exit?;
        // The exit can arrive before the last output, which a lost connection then cuts short.
        stdout_result.and(stderr_result).map(|()| exit)
    };

    let mut job = Job::new(&*control, raw_terminal, keys, &pending_writes, closes_at)?;
    // This future ends only if a signal comes after the command's exit.
    let handle_signals = async {
        loop {
            let signal = tokio::select! {
                signal = signals.next() => signal,
                event = job.next_event() => {
                    job.handle(event, &mut signals).await;
                    continue;
                }
            };
            was_interrupted |= signal == Signal::INT;

            match signal {
                Signal::WINCH => {
                    let (columns, rows) = terminal::size();
                    control.resize(columns, rows);
                }
                Signal::TSTP => job.handle_stop_signal(&mut signals).await,
                _ if has_ended.get() => return signal,
                _ => job.forward(signal),
            }
        }
    };

    let exit = tokio::select! {
        // Output comes first, so that the job sees a write that is due as pending.
        biased;
        exit = run_to_end => exit?,
        // The command has exited, but its output is still being written. Had it run directly, it
        // would still be writing, and this signal would kill it. So report that.
        signal = handle_signals => {
            let mut exit = control.wait().await?;
            exit.exit_code = exit_code::killed_by(signal);
            exit.signal = Some(signal.as_raw());
            exit
        }
    };
    Ok(Outcome { exit, was_interrupted })
}

/// Copies this process's standard input to the command, until it ends or either side fails.
async fn copy_input(mut command_stdin: InputStream, key_scanner: Option<KeyScanner>) {
    let mut standard_input = StandardInput::new();
    while let Some(chunk) = standard_input.read().await {
        if let Some(key_scanner) = &key_scanner {
            key_scanner.scan(chunk);
        }
        if command_stdin.write_all(chunk).await.is_err() {
            return;
        }
    }
}

/// Copies one of the command's output streams to one of this process's.
///
/// If the reader has gone, the command gets SIGPIPE, as it would on a pipe. That is not an error.
async fn copy_output(
    source: Option<OutputStream>,
    destination: BorrowedFd<'static>,
    control: &dyn ProcessControl,
    pending_writes: &Cell<usize>,
    mut scanner: Option<Scanner<'_>>,
) -> Result<()> {
    let Some(mut source) = source else { return Ok(()) };
    let mut buffer = Vec::new();

    while streams::read_output(&mut source, &mut buffer).await? {
        if let Some(scanner) = &mut scanner {
            scanner.scan(&buffer);
        }

        pending_writes.set(pending_writes.get() + 1);
        let result = streams::write_output(destination, buffer).await;
        pending_writes.set(pending_writes.get() - 1);

        buffer = match result {
            Ok(emptied) => emptied,
            Err(errno) => {
                emulate_broken_pipe(source, control).await;
                if errno == Errno::PIPE {
                    return Ok(());
                }
                return Err(host_error("writing the command's output")(errno));
            }
        };
    }
    Ok(())
}

/// Sends the command SIGPIPE, and kills it if it is still running and writing after a grace period.
///
/// On a real pipe, a program that ignores SIGPIPE would get `EPIPE` from its next write. That write
/// cannot be made to fail from here, so the kill takes its place.
async fn emulate_broken_pipe(mut source: OutputStream, control: &dyn ProcessControl) {
    control.signal(Signal::PIPE.as_raw());
    let is_still_running =
        tokio::time::timeout(SIGPIPE_GRACE_PERIOD, control.wait()).await.is_err();
    if is_still_running && source.read_u8().await.is_ok() {
        control.kill();
    }
}
