//! Connects the sandboxed command to this process's standard streams and signals.
//!
//! The standard streams may be regular files, and their flags are shared with the calling shell. So
//! they are never made non-blocking: each read and write runs on a blocking thread instead.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::pin::pin;
use std::time::Duration;

use cagekit::{Exit, InputStream, OutputStream, Process, ProcessControl, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Signal;
use rustix::stdio;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_blocking;

use super::guards::RefusedWrites;
use super::signals::Signals;
use super::terminal::{self, RawTerminal};
use crate::exit_code;
use crate::host::host_error;

const CHUNK_BYTES: usize = 256 * 1024;
/// How often a background job checks whether it has been brought to the foreground.
const FOREGROUND_POLL_INTERVAL: Duration = Duration::from_millis(200);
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
    refused_writes: &RefusedWrites<'_>,
) -> Result<Outcome> {
    let control = process.control();
    let has_exited = Cell::new(false);
    let mut was_interrupted = false;

    if let Some(stdin) = process.stdin.take() {
        tokio::spawn(copy_input(stdin));
    }
    let stdout = process.stdout.take();
    let stderr = process.stderr.take();

    let mut run_to_end = pin!(async {
        let wait = async {
            let exit = process.wait().await;
            has_exited.set(true);
            exit
        };
        // A pseudo-terminal has no separate error stream, so its errors are in standard output.
        let stdout_scanner = if stderr.is_none() { Some(refused_writes) } else { None };
        let (exit, stdout_result, stderr_result) = tokio::join!(
            wait,
            copy_output(stdout, stdio::stdout(), &*control, stdout_scanner),
            copy_output(stderr, stdio::stderr(), &*control, Some(refused_writes)),
        );
        stdout_result.and(stderr_result).map_err(host_error("writing the command's output"))?;
        exit
    });

    loop {
        let signal = tokio::select! {
            exit = &mut run_to_end => return exit.map(|exit| Outcome { exit, was_interrupted }),
            signal = signals.next() => signal,
        };
        was_interrupted |= signal == Signal::INT;

        match signal {
            // The size is passed on below, after every signal.
            Signal::WINCH => {}
            Signal::TSTP => suspend(&*control, raw_terminal),
            // The command has exited, but its output is still being written. Had it run directly,
            // it would still be writing, and this signal would kill it. So report that.
            _ if has_exited.get() => {
                let mut exit = control.wait().await?;
                exit.exit_code = exit_code::killed_by(signal);
                exit.signal = Some(signal.as_raw());
                return Ok(Outcome { exit, was_interrupted });
            }
            _ => control.signal(signal.as_raw()),
        }

        let (columns, rows) = terminal::size();
        control.resize(columns, rows);
    }
}

/// Stops the command and then this process, as Ctrl-Z does. Returns when this process is continued.
fn suspend(control: &dyn ProcessControl, raw_terminal: Option<&RawTerminal>) {
    // The command leads a session of its own, where SIGTSTP would not stop it. Only SIGSTOP does.
    control.signal(Signal::STOP.as_raw());
    if let Some(raw_terminal) = raw_terminal {
        raw_terminal.restore();
    }

    let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);

    if let Some(raw_terminal) = raw_terminal {
        raw_terminal.make_raw();
    }
    control.signal(Signal::CONT.as_raw());
}

/// Copies this process's standard input to the command, until it ends or either side fails.
async fn copy_input(mut command_stdin: InputStream) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        // A background job that reads its terminal is stopped, even if the command wants no input.
        while terminal::is_background_job() {
            tokio::time::sleep(FOREGROUND_POLL_INTERVAL).await;
        }

        let read_task = spawn_blocking(move || {
            let stdin = stdio::stdin();
            let result =
                retry_io(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..]));
            (result, buffer)
        });
        let Ok((Ok(count), filled)) = read_task.await else { return };
        buffer = filled;

        if count == 0 || command_stdin.write_all(&buffer[..count]).await.is_err() {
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
    scanner: Option<&RefusedWrites<'_>>,
) -> rustix::io::Result<()> {
    let Some(mut source) = source else { return Ok(()) };
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);

    // A read error just ends the copy, because waiting for the process reports a lost sandbox.
    while source.read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
        if let Some(scanner) = scanner {
            scanner.scan(&buffer);
        }

        let write_task = spawn_blocking(move || {
            write_all(destination, &buffer)?;
            buffer.clear();
            Ok(buffer)
        });
        buffer = match write_task.await.unwrap_or(Err(Errno::IO)) {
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

/// Runs a read or a write as if `fd` were blocking, even if another program has made it
/// non-blocking. Also retries after `EINTR`.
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
