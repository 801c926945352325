//! Joins a process's streams and signals to this one's.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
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
use super::terminal::{self, Terminal};

const PIECE_BYTES: usize = 256 * 1024;

/// Gives how it ended, and whether this process was interrupted.
pub(super) async fn relay(
    mut process: Process,
    mut signals: Signals,
    terminal: Option<&Terminal>,
    refused_writes: &RefusedWrites<'_>,
) -> Result<(Exit, bool)> {
    let (control, has_ended) = (process.control(), Cell::new(false));
    let mut was_interrupted = false;
    tokio::spawn(feed(process.stdin.take()));
    let (stdout, stderr) = (process.stdout.take(), process.stderr.take());
    let mut ending = std::pin::pin!(async {
        let waiting = async {
            let exit = process.wait().await;
            has_ended.set(true);
            exit
        };
        // A terminal has one stream, with the errors in it.
        let in_stdout = stderr.is_none().then_some(refused_writes);
        let out = copy(stdout, stdio::stdout(), &*control, in_stdout);
        let err = copy(stderr, stdio::stderr(), &*control, Some(refused_writes));
        let (exit, out, err) = tokio::join!(waiting, out, err);
        out.and(err).map_err(crate::failed("writing the command's output")).and(exit)
    });
    loop {
        let signal = tokio::select! {
            exit = &mut ending => return exit.map(|exit| (exit, was_interrupted)),
            signal = signals.next() => signal,
        };
        was_interrupted |= signal == Signal::INT;
        match signal {
            Signal::WINCH => {}
            // It leads a session of its own, where only SIGSTOP stops it.
            Signal::TSTP => {
                control.signal(Signal::STOP.as_raw());
                terminal.iter().for_each(|terminal| terminal.give_back());
                let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
                terminal.iter().for_each(|terminal| terminal.make_raw());
                control.signal(Signal::CONT.as_raw());
            }
            // On a pipe of its own, it would still be writing, and the signal would end it.
            _ if has_ended.get() => {
                let mut exit = control.wait().await?;
                (exit.exit_code, exit.signal) = (128 + signal.as_raw(), Some(signal.as_raw()));
                return Ok((exit, was_interrupted));
            }
            other => control.signal(other.as_raw()),
        }
        let (columns, rows) = terminal::size();
        control.resize(columns, rows);
    }
}

/// The caller's streams may be files, and their flags are shared with it, so they are used as they
/// are, on other threads. This waits if someone has made one non-blocking.
fn patiently(
    fd: BorrowedFd<'_>,
    ready: PollFlags,
    mut act: impl FnMut() -> rustix::io::Result<usize>,
) -> rustix::io::Result<usize> {
    loop {
        match act() {
            Err(Errno::AGAIN) => _ = rustix::event::poll(&mut [PollFd::new(&fd, ready)], None),
            Err(Errno::INTR) => {}
            done => return done,
        }
    }
}

async fn feed(to: Option<InputStream>) -> Option<()> {
    let (mut to, mut piece) = (to?, vec![0; PIECE_BYTES]);
    loop {
        // Reading would stop this process, even if the command wants no input.
        while terminal::is_in_the_background() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let reading = spawn_blocking(move || {
            (
                patiently(stdio::stdin(), PollFlags::IN, || {
                    rustix::io::read(stdio::stdin(), &mut piece[..])
                }),
                piece,
            )
        });
        let count;
        (count, piece) = reading.await.ok()?;
        to.write_all(&piece[..count.ok().filter(|&count| count > 0)?]).await.ok()?;
    }
}

/// If the reader has gone, the process learns of it as it would from a pipe, and that is no error.
async fn copy(
    from: Option<OutputStream>,
    to: BorrowedFd<'static>,
    process: &dyn ProcessControl,
    refused_writes: Option<&RefusedWrites<'_>>,
) -> rustix::io::Result<()> {
    let (Some(mut from), mut piece) = (from, Vec::with_capacity(PIECE_BYTES)) else {
        return Ok(());
    };
    // A lost sandbox shows in the wait.
    while from.read_buf(&mut piece).await.is_ok_and(|count| count > 0) {
        if let Some(refused_writes) = refused_writes {
            refused_writes.look_at(&piece);
        }
        let writing = spawn_blocking(move || {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                rest = &rest[patiently(to, PollFlags::OUT, || rustix::io::write(to, rest))?..];
            }
            piece.clear();
            Ok(piece)
        });
        piece = match writing.await.unwrap_or(Err(Errno::IO)) {
            Ok(piece) => piece,
            Err(errno) => {
                hang_up(from, process).await;
                return if errno == Errno::PIPE { Ok(()) } else { Err(errno) };
            }
        };
    }
    Ok(())
}

/// A program that ignores the signal would be told by its next write, which nothing here can fail.
async fn hang_up(mut from: OutputStream, process: &dyn ProcessControl) {
    const GRACE: Duration = Duration::from_secs(1);
    process.signal(Signal::PIPE.as_raw());
    if tokio::time::timeout(GRACE, process.wait()).await.is_err() && from.read_u8().await.is_ok() {
        process.kill();
    }
}
