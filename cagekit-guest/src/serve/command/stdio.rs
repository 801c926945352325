//! Creates a command's standard streams.
//!
//! Each function returns the guest's ends, which are non-blocking, and then the child's.

use std::io;
use std::os::fd::OwnedFd;

use rustix::pipe::PipeFlags;

use super::terminal;
use crate::wire::Streams;

/// One side's ends of a command's standard streams.
pub(super) struct StdioEnds {
    /// `None` if the command gets no input.
    pub(super) stdin: Option<OwnedFd>,
    pub(super) stdout: OwnedFd,
    /// `None` if standard error is the same as standard output.
    pub(super) stderr: Option<OwnedFd>,
}

pub(super) fn open_terminal(size: (u16, u16)) -> io::Result<(StdioEnds, StdioEnds)> {
    let (master, peer) = terminal::open(size)?;
    let guest_ends = StdioEnds { stdin: Some(master.try_clone()?), stdout: master, stderr: None };
    let child_ends = StdioEnds { stdin: Some(peer.try_clone()?), stdout: peer, stderr: None };
    Ok((guest_ends, child_ends))
}

pub(super) fn open_pipes(has_stdin: bool, streams: Streams) -> io::Result<(StdioEnds, StdioEnds)> {
    let stdin_pipe = if has_stdin { Some(pipe_to_child()?) } else { None };
    let (stdin, child_stdin) = stdin_pipe.unzip();
    let (stdout, child_stdout) = match streams {
        // The terminal only makes output prompt, so a sandbox that has none to give uses a pipe.
        Streams::OutputTerminal(size) => terminal::open(size).or_else(|_| pipe_from_child())?,
        Streams::Separate | Streams::Merged => pipe_from_child()?,
    };
    let stderr_pipe = if streams == Streams::Separate { Some(pipe_from_child()?) } else { None };
    let (stderr, child_stderr) = stderr_pipe.unzip();

    let guest_ends = StdioEnds { stdin, stdout, stderr };
    let child_ends = StdioEnds { stdin: child_stdin, stdout: child_stdout, stderr: child_stderr };
    Ok((guest_ends, child_ends))
}

fn pipe_from_child() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read_end, write_end) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&read_end, true)?;
    Ok((read_end, write_end))
}

fn pipe_to_child() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read_end, write_end) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&write_end, true)?;
    Ok((write_end, read_end))
}
