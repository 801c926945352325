//! Connects the sandboxed command to this process's standard streams and signals.
//!
//! The standard streams may be regular files, and their flags are shared with the calling shell. So
//! they are never made non-blocking: each read and write runs on a blocking thread instead.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cagekit::{Exit, InputStream, OutputStream, Process, ProcessControl, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Signal;
use rustix::stdio;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_blocking;

use super::job::Job;
use super::keys::{self, KeyScanner};
use super::scan::{Findings, Scanner};
use super::signals::Signals;
use super::terminal::{self, FOREGROUND_POLL_INTERVAL, RawTerminal};
use crate::exit_code;
use crate::host::host_error;

const CHUNK_BYTES: usize = 256 * 1024;
/// How long a command gets to exit after SIGPIPE.
const SIGPIPE_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// How a command ended.
pub(super) struct Outcome {
    pub(super) exit: Exit,
    /// Whether this process received SIGINT while the command ran.
    pub(super) was_interrupted: bool,
}

/// Relays streams and signals until the command has exited and all its output has been written.
pub(super) async fn relay(
    mut process: Process,
    mut signals: Signals,
    raw_terminal: Option<&RawTerminal>,
    closes_at: Option<SystemTime>,
    findings: &Findings<'_>,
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
        let stdout_scanner = findings.scanner(stderr.is_none());
        let (exit, stdout_result, stderr_result) = tokio::join!(
            wait,
            copy_output(stdout, stdio::stdout(), &*control, &pending_writes, stdout_scanner),
            copy_output(
                stderr,
                stdio::stderr(),
                &*control,
                &pending_writes,
                findings.scanner(true)
            ),
        );
        stdout_result.and(stderr_result).map_err(host_error("writing the command's output"))?;
        exit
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
    let mut buffer = vec![0; CHUNK_BYTES];
    let own_terminal = terminal::open_without_blocking().map(Arc::new);
    loop {
        // A background job may not read its terminal.
        while terminal::is_background_job() {
            tokio::time::sleep(FOREGROUND_POLL_INTERVAL).await;
        }

        let own_terminal = own_terminal.clone();
        let read_task = spawn_blocking(move || {
            let stdin = own_terminal.as_deref().map_or(stdio::stdin(), AsFd::as_fd);
            let result =
                retry_io(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..]));
            (result, buffer)
        });
        let Ok((result, filled)) = read_task.await else { return };
        buffer = filled;

        let count = match result {
            Ok(count @ 1..) => count,
            // The job was moved to the background during the read.
            Err(Errno::IO) if terminal::has_job_control() => {
                tokio::time::sleep(FOREGROUND_POLL_INTERVAL).await;
                continue;
            }
            Ok(0) | Err(_) => return,
        };
        if let Some(key_scanner) = &key_scanner {
            key_scanner.scan(&buffer[..count]);
        }
        if command_stdin.write_all(&buffer[..count]).await.is_err() {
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
    mut scanner: Scanner<'_>,
) -> rustix::io::Result<()> {
    let Some(mut source) = source else { return Ok(()) };
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);

    // A read error just ends the copy, because waiting for the process reports a lost sandbox.
    while source.read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
        scanner.scan(&buffer);

        let write_task = spawn_blocking(move || {
            write_all(destination, &buffer)?;
            buffer.clear();
            Ok(buffer)
        });
        pending_writes.set(pending_writes.get() + 1);
        let result = write_task.await.unwrap_or(Err(Errno::IO));
        pending_writes.set(pending_writes.get() - 1);

        buffer = match result {
            Ok(emptied) => emptied,
            Err(errno) => {
                emulate_broken_pipe(source, control).await;
                return if errno == Errno::PIPE { Ok(()) } else { Err(errno) };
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

fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        let written = retry_io(fd, PollFlags::OUT, || rustix::io::write(fd, bytes))?;
        bytes = &bytes[written..];
    }
    Ok(())
}

/// Runs a read or a write, and waits as if `fd` were blocking. Another program may have made even a
/// standard stream non-blocking. Also retries after `EINTR`.
fn retry_io(
    fd: BorrowedFd<'_>,
    wait_for: PollFlags,
    mut operation: impl FnMut() -> rustix::io::Result<usize>,
) -> rustix::io::Result<usize> {
    loop {
        match operation() {
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&fd, wait_for)], None);
            }
            Err(Errno::INTR) => {}
            result => return result,
        }
    }
}
