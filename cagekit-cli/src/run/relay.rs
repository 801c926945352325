//! Joins a process's streams and signals to this one's.

use std::os::fd::BorrowedFd;

use cagekit::{Exit, InputStream, OutputStream, Process, ProcessControl, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Signal;
use rustix::stdio;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_blocking;

use super::signals::Signals;
use super::terminal::{self, Terminal};

const PIECE_BYTES: usize = 256 * 1024;

pub(super) async fn relay(
    mut process: Process,
    mut signals: Signals,
    terminal: Option<&Terminal>,
) -> Result<Exit> {
    let control = process.control();
    tokio::spawn(feed(process.stdin.take()));
    let (stdout, stderr) = (process.stdout.take(), process.stderr.take());
    let mut ending = std::pin::pin!(async {
        let copying =
            (copy(stdout, stdio::stdout(), &*control), copy(stderr, stdio::stderr(), &*control));
        tokio::join!(process.wait(), copying.0, copying.1).0
    });
    loop {
        let signal = tokio::select! {
            exit = &mut ending => return exit,
            signal = signals.next() => signal,
        };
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
            // Only its output is left, and nobody reads that.
            _ if control.has_exited() => return control.wait().await,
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

/// If the reader has gone, the process learns of it as it would from a pipe.
async fn copy(
    from: Option<OutputStream>,
    to: BorrowedFd<'static>,
    process: &dyn ProcessControl,
) -> Option<()> {
    let (mut from, mut piece) = (from?, Vec::with_capacity(PIECE_BYTES));
    while from.read_buf(&mut piece).await.ok()? > 0 {
        let writing = spawn_blocking(move || {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                rest = &rest[patiently(to, PollFlags::OUT, || rustix::io::write(to, rest))?..];
            }
            piece.clear();
            Ok(piece)
        });
        piece = match writing.await.ok()? {
            Ok(piece) => piece,
            Err(errno) => return hang_up(errno, from, process).await,
        };
    }
    Some(())
}

/// A program that ignores the signal would be told by its next write, which nothing here can fail.
async fn hang_up(errno: Errno, mut from: OutputStream, process: &dyn ProcessControl) -> Option<()> {
    if errno != Errno::PIPE {
        crate::output::note(format!("writing the command's output failed: {errno}"));
    }
    process.signal(Signal::PIPE.as_raw());
    let grace = std::time::Duration::from_secs(1);
    if tokio::time::timeout(grace, process.wait()).await.is_err() && from.read_u8().await.is_ok() {
        process.kill();
    }
    None
}
