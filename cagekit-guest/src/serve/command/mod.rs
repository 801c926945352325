//! A running command: moves bytes between its pipes and its stream.

pub(super) mod alarm;
pub(super) mod launcher;
mod terminal;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;

use self::alarm::Alarm;
use self::launcher::Launcher;
use super::drains::Leftovers;
use super::errno;
use super::event_loop::Turn;
use super::limits::Baseline;
use super::processes::Processes;
use super::stream::{Outbox, Port};
use crate::sys::spawn::SpawnError;
use crate::wire::{Exit, Failure, Lane, MAX_CHUNK, Outcome, Program, Spawn, ToHost};

pub(super) struct Command {
    pub(super) baseline: Baseline,
    stdin: Option<OwnedFd>,
    outputs: [Output; 2],
    terminal: Option<OwnedFd>,
    announce: bool,
    has_exited: bool,
}

struct Output {
    lane: Lane,
    pipe: Option<OwnedFd>,
    /// After the exit, how much of the command's own output is still in the pipe. A background job
    /// may hold the pipe open for ever, so its end cannot be waited for.
    left: Option<usize>,
    alarm: Option<Alarm>,
}

impl Command {
    /// Starts the command, or gives the outcome of a call that ended before it began.
    pub(super) fn start(
        spawn: Spawn,
        baseline: Baseline,
        launcher: &Launcher,
        processes: &mut Processes,
        port: &mut Port,
        out: &mut Outbox,
    ) -> Result<Self, Result<Outcome, Failure>> {
        let cannot_start = |error: io::Error| Err(Failure::Start(errno(&error)));
        let (ours, theirs) = match spawn.terminal {
            Some(size) => on_a_terminal(size),
            None => on_pipes(spawn.stdin),
        }
        .map_err(cannot_start)?;
        let terminal =
            ours.stdin.as_ref().filter(|_| spawn.terminal.is_some()).map(OwnedFd::try_clone);
        let terminal = terminal.transpose().map_err(cannot_start)?;

        let their_stderr = theirs.stderr.as_ref().unwrap_or(&theirs.stdout).as_fd();
        let stdio = (theirs.stdin.as_ref().map(AsFd::as_fd), theirs.stdout.as_fd(), their_stderr);
        let pid = match launcher.launch(&spawn, stdio, processes.mark(port.stream)) {
            Ok(pid) => pid,
            Err(SpawnError::Confine(error)) => return Err(cannot_start(error)),
            Err(SpawnError::Cwd(error)) => return Err(Err(Failure::Cwd(errno(&error)))),
            Err(SpawnError::Exec(error)) => return Err(explain(&spawn.program, error, port, out)),
        };
        processes.adopt(pid, port.stream, spawn.timeout);
        if spawn.announce {
            out.send(port.stream, &ToHost::Started { pid: pid.as_raw_pid().unsigned_abs() });
        }
        let output = |lane, pipe| Output { lane, pipe, left: None, alarm: None };
        let outputs = [output(Lane::Output, Some(ours.stdout)), output(Lane::Errors, ours.stderr)];
        let (stdin, announce) = (ours.stdin, spawn.announce);
        Ok(Self { baseline, stdin, outputs, terminal, announce, has_exited: false })
    }

    pub(super) fn resize(&self, size: (u16, u16)) {
        self.terminal.iter().for_each(|terminal| drop(terminal::resize(terminal, size)));
    }

    pub(super) fn set_alarm(&mut self, alarm: Option<Alarm>) {
        let [_, errors] = &mut self.outputs;
        errors.alarm = alarm;
    }

    pub(super) fn alarm_time(&self) -> Option<Instant> {
        let [_, errors] = &self.outputs;
        errors.alarm.as_ref().map(|alarm| alarm.due)
    }

    /// The descriptors that would let the command's bytes move.
    pub(super) fn interests(&self, port: &Port) -> impl Iterator<Item = (&OwnedFd, PollFlags)> {
        let stdin = self.stdin.as_ref().filter(|_| port.has_input());
        let with_credit = self.outputs.iter().filter(|output| port.credit(output.lane) > 0);
        with_credit
            .filter_map(|output| Some((output.pipe.as_ref()?, PollFlags::IN)))
            .chain(stdin.map(|pipe| (pipe, PollFlags::OUT)))
    }

    /// Stops sending a lane, and gives up its pipe.
    pub(super) fn take_pipe(&mut self, lane: Lane) -> Option<OwnedFd> {
        self.outputs.iter_mut().find(|output| output.lane == lane)?.pipe.take()
    }

    /// Reports the exit at once, even if the host has no room for the rest of the output.
    pub(super) fn exited(&mut self, exit: Exit, port: &Port, out: &mut Outbox) {
        self.has_exited = true;
        self.stdin = None;
        for output in &mut self.outputs {
            let waiting =
                output.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
            // A terminal does not count what is still on its way through.
            output.left =
                Some(self.terminal.as_ref().map_or(waiting.unwrap_or(0) as usize, |_| MAX_CHUNK));
        }
        out.send(port.stream, &ToHost::Outcome(Ok(Outcome::Exited(exit))));
    }

    pub(super) fn take_turn(
        &mut self,
        port: &mut Port,
        out: &mut Outbox,
        leftovers: &mut Leftovers,
    ) -> Turn {
        if let Some(stdin) = &self.stdin
            && port.write_input(out, stdin) != Ok(false)
        {
            // A terminal has no end of input but the key for it.
            let _ = self.terminal.as_ref().map(|terminal| rustix::io::write(terminal, b"\x04"));
            self.stdin = None;
            out.send(port.stream, &ToHost::InputClosed);
        }
        for output in &mut self.outputs {
            if output.pump(port, out, leftovers) && self.announce {
                out.send(port.stream, &ToHost::LaneEnd(output.lane));
            }
        }
        if self.has_exited && self.outputs.iter().all(|output| output.pipe.is_none()) {
            out.send(port.stream, &ToHost::End);
            return Turn::Finished;
        }
        // Nothing says when a terminal that a background job holds has been read to its end.
        let is_draining =
            self.has_exited && self.terminal.is_some() && port.credit(Lane::Output) > 0;
        if is_draining { Turn::Again } else { Turn::Wait }
    }
}

impl Output {
    /// Sends one chunk. Returns whether that ended the lane.
    fn pump(&mut self, port: &mut Port, out: &mut Outbox, leftovers: &mut Leftovers) -> bool {
        let Some(pipe) = &self.pipe else { return false };
        match port.send_from(out, self.lane, pipe, self.left.unwrap_or(usize::MAX)) {
            Ok(count @ 1..) => {
                self.left = self.left.map(|left| left - count);
                self.alarm.take_if(|alarm| alarm.finds_mark(out.last_sent(count)));
            }
            // With credit to spare, an empty pipe means that a background job took what was left.
            Err(Errno::AGAIN) if port.credit(self.lane) > 0 => self.left = self.left.and(Some(0)),
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => self.pipe = None,
        }
        if self.left == Some(0) {
            leftovers.keep_pipe(self.pipe.take());
        }
        self.pipe.is_none()
    }
}

/// Answers as a shell does when a program cannot be run: a line of standard error, and 126 or 127.
fn explain(
    program: &Program,
    error: io::Error,
    port: &mut Port,
    out: &mut Outbox,
) -> Result<Outcome, Failure> {
    let name: String = match program {
        Program::Argv(argv) => argv.first().map_or("", String::as_str).chars().take(256).collect(),
        Program::Shell(_) | Program::Bash(_) => "/bin/sh".to_owned(),
    };
    let (code, reason) = match errno(&error) {
        libc::E2BIG => return Err(Failure::Start(libc::E2BIG)),
        libc::ENOENT => (127, "command not found".to_owned()),
        _ => (126, error.to_string()),
    };
    port.send(out, Lane::Errors, format!("{name}: {reason}\n").as_bytes());
    Ok(Outcome::Exited(Exit { code, signalled: false, timed_out: false, limit: None }))
}

/// One side of a command's streams. A terminal has no standard error of its own.
struct Ends {
    stdin: Option<OwnedFd>,
    stdout: OwnedFd,
    stderr: Option<OwnedFd>,
}

fn on_a_terminal(size: (u16, u16)) -> io::Result<(Ends, Ends)> {
    let both = |end: OwnedFd| {
        io::Result::Ok(Ends { stdin: Some(end.try_clone()?), stdout: end, stderr: None })
    };
    let (ours, theirs) = terminal::open(size)?;
    Ok((both(ours)?, both(theirs)?))
}

fn on_pipes(has_stdin: bool) -> io::Result<(Ends, Ends)> {
    let (stdin, their_stdin) = has_stdin.then(pipe_to_child).transpose()?.unzip();
    let ((stdout, their_stdout), (stderr, their_stderr)) = (pipe_from_child()?, pipe_from_child()?);
    let theirs = Ends { stdin: their_stdin, stdout: their_stdout, stderr: Some(their_stderr) };
    Ok((Ends { stdin, stdout, stderr: Some(stderr) }, theirs))
}

/// The guest's end, which never blocks, and the child's.
fn pipe_from_child() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    Ok((ours, theirs))
}

fn pipe_to_child() -> io::Result<(OwnedFd, OwnedFd)> {
    let (theirs, ours) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    Ok((ours, theirs))
}
