//! A running command: moves bytes between its pipes and its stream.
//!
//! [`stdio`] creates the pipes or the [`terminal`], and [`spawner`] starts the process. [`alarm`]
//! times one piece of a long-lived command's work. [`job`] stops a command at Ctrl-Z,
//! and [`signal_keys`] makes that key work on an old gVisor. Reaping and killing are in
//! [`processes`](super::processes).

pub(super) mod alarm;
pub(super) mod job;
mod signal_keys;
pub(super) mod spawner;
mod stdio;
mod terminal;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::Signal;

use self::alarm::Alarm;
use self::job::{Job, JobEvent};
use self::signal_keys::SignalKeys;
use self::spawner::Spawner;
use super::call::{CallResult, Opened, Turn};
use super::drains::Drains;
use super::errno;
use super::limits::Baseline;
use super::processes::Processes;
use super::stream::{InputStatus, Outbox, Stream};
use crate::sys::spawn::SpawnError;
use crate::wire::{Exit, Failure, Lane, MAX_CHUNK_BYTES, Outcome, Program, Spawn, Streams, ToHost};

/// Ctrl-D, which a terminal takes as the end of input.
const END_OF_INPUT_KEY: &[u8] = b"\x04";

// The exit codes that a shell gives when it cannot run a program.
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

/// How much of a program's name is quoted in an error message.
const MAX_NAME_CHARS: usize = 256;

/// What a job's standard error gets if the job is killed for breaking its suspension.
const KILLED_WHILE_SUSPENDED: &[u8] =
    b"cagekit: the command was killed, because one of its processes ran or died while it was stopped\n";

pub(super) struct Command {
    pub(super) baseline: Baseline,
    stdin: Option<OwnedFd>,
    /// Standard output, then standard error.
    outputs: [Output; 2],
    /// The master end of the command's terminal, if it has one.
    terminal: Option<OwnedFd>,
    /// Whether its output comes through a terminal, which need not be its controlling one.
    is_output_a_terminal: bool,
    signal_keys: Option<SignalKeys>,
    /// See [`Spawn::report_events`].
    report_events: bool,
    has_exited: bool,
}

/// One of a command's output pipes, and the lane that it is sent on.
struct Output {
    lane: Lane,
    pipe: Option<OwnedFd>,
    /// After the exit, how many bytes of the command's own output are still in the pipe. The guest
    /// cannot wait for the end of the pipe instead, because a background job may hold it open for
    /// ever.
    remaining: Option<usize>,
    alarm: Option<Alarm>,
}

impl Command {
    /// Starts the command. If it is a job, it is also put in `job_slot`.
    pub(super) fn start(
        spawn: Spawn,
        baseline: Baseline,
        spawner: &Spawner,
        processes: &mut Processes,
        job_slot: &mut Option<Job>,
        stream: &mut Stream,
        outbox: &mut Outbox,
    ) -> Result<Opened<Self>, Failure> {
        let start_failure = |error: io::Error| Failure::Start(errno(&error));

        let user = spawner.find_user(&spawn, processes.mark(stream.id))?;
        let streams = match spawn.streams {
            // In bare mode, a command could not open that terminal again, as `/dev/stderr`.
            Streams::OutputTerminal(_) if spawner.is_bare() => Streams::Merged,
            streams => streams,
        };
        let open_pipes = || stdio::open_pipes(spawn.has_stdin, streams);
        let ends = match (spawn.terminal_size, &user) {
            (Some(size), _) => stdio::open_terminal(size),
            (None, Some(user)) => user.make_pipes(open_pipes),
            (None, None) => open_pipes(),
        };
        let (guest_ends, child_ends) = ends.map_err(start_failure)?;
        let terminal = match &guest_ends.stdin {
            Some(master) if spawn.terminal_size.is_some() => {
                Some(master.try_clone().map_err(start_failure)?)
            }
            _ => None,
        };

        let peer = child_ends.stdin.as_ref().filter(|_| terminal.is_some());
        if let (Some(peer), Some(settings)) = (peer, &spawn.terminal_settings) {
            terminal::configure(peer, settings).map_err(start_failure)?;
        }
        let mut signal_keys = None;
        if spawn.is_job {
            if job_slot.is_some() {
                return Err(Failure::Start(libc::EBUSY));
            }
            job::lead_session(peer).map_err(start_failure)?;
            if let Some(peer) = peer {
                signal_keys = SignalKeys::if_needed(peer).map_err(start_failure)?;
            }
        }

        let pid = match spawner.spawn(&spawn, user.as_ref(), &child_ends, processes.mark(stream.id))
        {
            Ok(pid) => pid,
            Err(SpawnError::Confine(error)) => return Err(start_failure(error)),
            Err(SpawnError::Cwd(error)) => return Err(Failure::Cwd(errno(&error))),
            Err(SpawnError::Exec(error)) => {
                let outcome = report_exec_failure(&spawn.program, error, stream, outbox)?;
                return Ok(Opened::Finished(outcome));
            }
        };
        processes.register(pid, stream.id, spawn.timeout);
        if spawn.is_job {
            let peer = child_ends.stdin.filter(|_| terminal.is_some());
            *job_slot = Some(Job::new(stream.id, pid, peer));
        }
        if spawn.report_events {
            outbox.send(stream.id, &ToHost::Started { pid: pid.as_raw_pid().unsigned_abs() });
        }

        Ok(Opened::InProgress(Self {
            baseline,
            stdin: guest_ends.stdin,
            outputs: [
                Output::new(Lane::Output, Some(guest_ends.stdout)),
                Output::new(Lane::Stderr, guest_ends.stderr),
            ],
            is_output_a_terminal: terminal.is_some()
                || matches!(streams, Streams::OutputTerminal(_)),
            terminal,
            signal_keys,
            report_events: spawn.report_events,
            has_exited: false,
        }))
    }

    /// Sets the terminal's columns and rows, if the command has a terminal.
    pub(super) fn resize(&self, size: (u16, u16)) {
        if let Some(master) = &self.terminal {
            let _ = terminal::resize(master, size);
        }
        if let Some(signal_keys) = &self.signal_keys {
            signal_keys.signal_foreground(Signal::WINCH);
        }
    }

    pub(super) fn set_alarm(&mut self, alarm: Option<Alarm>) {
        let [_, stderr] = &mut self.outputs;
        stderr.alarm = alarm;
    }

    pub(super) fn alarm_time(&self) -> Option<Instant> {
        let [_, stderr] = &self.outputs;
        stderr.alarm.as_ref().map(|alarm| alarm.due)
    }

    /// Returns the pipes to poll: each output whose lane has credit, and standard input if there is
    /// data for it.
    pub(super) fn interests(&self, stream: &Stream) -> impl Iterator<Item = (&OwnedFd, PollFlags)> {
        let stdin = if stream.has_input() { self.stdin.as_ref() } else { None };
        let with_credit = self.outputs.iter().filter(|output| stream.credit(output.lane) > 0);
        with_credit
            .filter_map(|output| Some((output.pipe.as_ref()?, PollFlags::IN)))
            .chain(stdin.map(|pipe| (pipe, PollFlags::OUT)))
    }

    /// Stops sending a lane, and returns its pipe.
    pub(super) fn take_pipe(&mut self, lane: Lane) -> Option<OwnedFd> {
        self.outputs.iter_mut().find(|output| output.lane == lane)?.pipe.take()
    }

    /// Reports the exit at once, even if the host has no room yet for the rest of the output.
    pub(super) fn report_exit(&mut self, exit: Exit, stream: &Stream, outbox: &mut Outbox) {
        self.has_exited = true;
        self.stdin = None;
        for output in &mut self.outputs {
            let buffered = match &output.pipe {
                Some(pipe) => rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize,
                None => 0,
            };
            // On a terminal, `FIONREAD` leaves out the bytes that are still on their way through
            // the kernel, so allow a whole chunk instead.
            output.remaining =
                Some(if self.is_output_a_terminal { MAX_CHUNK_BYTES } else { buffered });
        }
        outbox.send(stream.id, &ToHost::Outcome(Ok(Outcome::Exited(exit))));
    }

    /// Tells the host what has happened to this command, which is the sandbox's job.
    pub(super) fn report_job_event(
        &mut self,
        event: JobEvent,
        stream: &mut Stream,
        outbox: &mut Outbox,
        drains: &mut Drains,
    ) {
        match event {
            JobEvent::Stopped(signal) => outbox.send(stream.id, &ToHost::Stopped(signal)),
            JobEvent::Suspended { is_complete } => {
                // A program's last output before it stops is what puts the screen in order.
                loop {
                    let credit = stream.credit(Lane::Output);
                    self.forward_outputs(stream, outbox, drains);
                    if stream.credit(Lane::Output) == credit {
                        break;
                    }
                }
                outbox.send(stream.id, &ToHost::Suspended { is_complete });
            }
            JobEvent::Killed => {
                let [_, stderr] = &self.outputs;
                let is_lane_open = self.terminal.is_some() || stderr.pipe.is_some();
                if is_lane_open && stream.credit(Lane::Stderr) >= KILLED_WHILE_SUSPENDED.len() {
                    stream.send(outbox, Lane::Stderr, KILLED_WHILE_SUSPENDED);
                }
            }
        }
    }

    fn forward_outputs(&mut self, stream: &mut Stream, outbox: &mut Outbox, drains: &mut Drains) {
        for output in &mut self.outputs {
            let lane_has_ended = output.forward_chunk(stream, outbox, drains);
            if lane_has_ended && self.report_events {
                outbox.send(stream.id, &ToHost::LaneEnd(output.lane));
            }
        }
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
        drains: &mut Drains,
    ) -> Turn {
        self.forward_input(stream, outbox);
        self.forward_outputs(stream, outbox, drains);

        if self.has_exited && self.outputs.iter().all(|output| output.pipe.is_none()) {
            outbox.send(stream.id, &ToHost::End);
            return Turn::Finished;
        }

        // If a background job holds the terminal open, `poll` reports nothing when the last output
        // has been read. So keep reading until a read comes back empty.
        let is_draining_terminal =
            self.has_exited && self.is_output_a_terminal && stream.credit(Lane::Output) > 0;
        if is_draining_terminal { Turn::Again } else { Turn::Wait }
    }

    /// Writes buffered input to the command. Closes its standard input after the last byte, or if a
    /// write fails.
    fn forward_input(&mut self, stream: &mut Stream, outbox: &mut Outbox) {
        let Some(stdin) = &self.stdin else { return };
        let status = match &self.signal_keys {
            Some(keys) => stream.write_input_with(outbox, |input| keys.write(stdin, input)),
            None => stream.write_input(outbox, stdin),
        };
        if status == Ok(InputStatus::Pending) {
            return;
        }

        // A terminal cannot be half closed, so the only way to end its input is the key for that.
        if let Some(master) = &self.terminal {
            let _ = rustix::io::write(master, END_OF_INPUT_KEY);
        }
        self.stdin = None;
        outbox.send(stream.id, &ToHost::InputClosed);
    }
}

impl Output {
    fn new(lane: Lane, pipe: Option<OwnedFd>) -> Self {
        Self { lane, pipe, remaining: None, alarm: None }
    }

    /// Sends one chunk to the host. Returns whether the lane ended in this call.
    fn forward_chunk(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
        drains: &mut Drains,
    ) -> bool {
        let Some(pipe) = &self.pipe else { return false };
        match stream.send_from(outbox, self.lane, pipe, self.remaining.unwrap_or(usize::MAX)) {
            Ok(count @ 1..) => {
                if let Some(remaining) = &mut self.remaining {
                    *remaining -= count;
                }
                if let Some(alarm) = &mut self.alarm
                    && alarm.scan_for_marker(outbox.last_sent(count))
                {
                    self.alarm = None;
                }
            }
            Err(Errno::AGAIN) => {
                // If the lane has credit, `EAGAIN` means that the pipe is empty. After the exit,
                // that means that a background job has read the bytes that were left.
                if stream.credit(self.lane) > 0 && self.remaining.is_some() {
                    self.remaining = Some(0);
                }
            }
            Ok(0) | Err(_) => self.pipe = None,
        }

        if self.remaining == Some(0)
            && let Some(pipe) = self.pipe.take()
        {
            drains.add_pipe(pipe);
        }
        self.pipe.is_none()
    }
}

/// Reports a failed `exec` as a shell would: with a line on standard error, and exit code 126 or
/// 127.
fn report_exec_failure(
    program: &Program,
    error: io::Error,
    stream: &mut Stream,
    outbox: &mut Outbox,
) -> CallResult {
    let name: String = match program {
        Program::Argv(argv) => {
            argv.first().map_or("", String::as_str).chars().take(MAX_NAME_CHARS).collect()
        }
        Program::Shell(_) | Program::Bash(_) => "/bin/sh".to_owned(),
    };
    let (code, reason) = match errno(&error) {
        libc::E2BIG => return Err(Failure::Start(libc::E2BIG)),
        libc::ENOENT => (EXIT_NOT_FOUND, "command not found".to_owned()),
        _ => (EXIT_NOT_EXECUTABLE, error.to_string()),
    };
    stream.send(outbox, Lane::Stderr, format!("{name}: {reason}\n").as_bytes());
    Ok(Outcome::Exited(Exit { code, signalled: false, timed_out: false, limit: None }))
}
