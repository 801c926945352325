//! Waits for the host, the commands and the clock, and gives each call its turn.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::command::Command;
use super::command::alarm::Alarm;
use super::command::launcher::Launcher;
use super::drains::Leftovers;
use super::files::FileCall;
use super::limits::Watch;
use super::limits::memory::SocketBuffers;
use super::processes::Processes;
use super::sockets::{Listeners, SocketCall};
use super::stream::{Outbox, Port};
use super::{Inherited, confine_self};
use crate::wire::{
    self, Body, Decoder, Failure, MAX_REQUEST, Outcome, Request, SETUP_STREAM, Setup, ToGuest,
    ToHost,
};

/// How long a burst of requests may keep the guest from its deadlines and its running calls.
const RECEIVE_TIME: Duration = Duration::from_millis(20);

/// What a call needs after its turn.
pub(super) enum Turn {
    /// Nothing until the host or one of its descriptors has news.
    Wait,
    /// Another turn soon.
    Again,
    Finished,
}

enum Work {
    Command(Command),
    File(FileCall),
    Socket(SocketCall),
}

struct Call {
    port: Port,
    work: Work,
    is_due: bool,
}

/// What woke the loop.
#[derive(Clone, Copy)]
enum Source {
    Host,
    HostDied,
    Children,
    Call(u32),
    Listener(SocketAddrV4),
    Leftovers,
    Outbox,
}

struct Guest {
    out: Outbox,
    calls: BTreeMap<u32, Call>,
    leftovers: Leftovers,
    listeners: Listeners,
    launcher: Launcher,
    processes: Processes,
    watch: Watch,
    /// Whether the decoder may still hold whole frames.
    has_frames_left: bool,
}

pub(super) fn run(inherited: Inherited) -> io::Result<()> {
    let Inherited { from_host, to_host, host_process, cgroup, bare } = inherited;
    let marks = bare.as_ref().map(|bare| bare.marks);
    let mut out = Outbox::new(to_host);
    let mut decoder = Decoder::new(MAX_REQUEST);
    out.flush()?;
    let Some(setup) = receive_setup(&from_host, host_process.as_ref(), &mut decoder)? else {
        return Ok(());
    };
    let sockets = setup.limits.watch_memory.and_then(|_| SocketBuffers::open());
    let prepared = confine_self(&setup, bare.as_ref()).and_then(|()| {
        let watch = Watch::new(&setup.limits, cgroup.oom_kills, cgroup.refused_forks, sockets)?;
        let launcher = Launcher::new(setup, cgroup.joins, bare.map(|bare| bare.fence))?;
        Ok((launcher, Processes::new(marks)?, watch))
    });
    let failure = prepared.as_ref().err().map(|error| ToHost::SetupFailed(error.to_string()));
    out.send(SETUP_STREAM, &failure.unwrap_or(ToHost::Ready));
    out.flush()?;
    let (launcher, processes, watch) = prepared?;

    let (calls, leftovers, listeners) = Default::default();
    let mut guest = Guest {
        out,
        calls,
        leftovers,
        listeners,
        launcher,
        processes,
        watch,
        has_frames_left: false,
    };
    loop {
        guest.receive_frames(&mut decoder)?;
        guest.take_turns();
        guest.out.flush()?;
        if guest.calls.values().all(Call::is_standing_by) {
            decoder.shrink();
            guest.out.shrink();
        }
        for source in guest.wait(&from_host, host_process.as_ref())? {
            match source {
                Source::Host if !read_some(&from_host, &mut decoder)? => return Ok(()),
                Source::HostDied => {
                    guest.processes.kill_all();
                    return Ok(());
                }
                Source::Children => guest.processes.reap(),
                Source::Call(stream) => guest.calls.get_mut(&stream).map_or((), Call::wake),
                Source::Listener(address) => guest.accept(address),
                Source::Leftovers => guest.leftovers.drain(&mut guest.out),
                Source::Host | Source::Outbox => {}
            }
        }
    }
}

/// Returns `None` if the host went away first.
fn receive_setup(
    from_host: &OwnedFd,
    host_process: Option<&OwnedFd>,
    decoder: &mut Decoder,
) -> io::Result<Option<Setup>> {
    loop {
        if let Some(frame) = decoder.next_frame().map_err(io::Error::other)? {
            if let Body::Message(bytes) = frame.body
                && let Ok(ToGuest::Setup(setup)) = wire::decode(bytes)
            {
                return Ok(Some(setup));
            }
            return Err(io::Error::other("the host did not begin with the set-up"));
        }
        let sources = [from_host].into_iter().chain(host_process);
        let mut fds: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
        let host_died = fds.get(1).is_some_and(|fd| !fd.revents().is_empty());
        if host_died || !read_some(from_host, decoder)? {
            return Ok(None);
        }
    }
}

/// Returns whether the stream is still open.
fn read_some(from_host: &OwnedFd, decoder: &mut Decoder) -> io::Result<bool> {
    match rustix::io::read(from_host, decoder.space()) {
        Ok(0) | Err(Errno::CONNRESET) => return Ok(false),
        Ok(count) => decoder.filled(count),
        Err(Errno::AGAIN | Errno::INTR) => {}
        Err(errno) => return Err(errno.into()),
    }
    Ok(true)
}

impl Call {
    fn wake(&mut self) {
        self.is_due = true;
    }

    fn alarm_time(&self) -> Option<Instant> {
        match &self.work {
            Work::Command(command) => command.alarm_time(),
            Work::File(_) | Work::Socket(_) => None,
        }
    }

    fn is_accepting(&self) -> bool {
        matches!(self.work, Work::Socket(SocketCall::Accepting))
    }

    fn is_standing_by(&self) -> bool {
        self.is_accepting() || matches!(self.work, Work::Socket(SocketCall::Datagrams(_)))
    }
}

/// Sends a stream's last two frames.
pub(super) fn finish(out: &mut Outbox, stream: u32, outcome: Result<Outcome, Failure>) {
    out.send(stream, &ToHost::Outcome(outcome));
    out.send(stream, &ToHost::End);
}

impl Guest {
    fn receive_frames(&mut self, decoder: &mut Decoder) -> io::Result<()> {
        let until = Instant::now() + RECEIVE_TIME;
        self.has_frames_left = false;
        while let Some(frame) = decoder.next_frame().map_err(io::Error::other)? {
            self.receive(frame.stream, frame.body)?;
            if Instant::now() >= until {
                self.has_frames_left = true;
                break;
            }
        }
        Ok(())
    }

    fn receive(&mut self, stream: u32, body: Body<'_>) -> io::Result<()> {
        match body {
            Body::Message(bytes) => match wire::decode(bytes).map_err(io::Error::other)? {
                ToGuest::Open(request) => self.open(stream, request),
                ToGuest::Cancel => self.cancel(stream),
                message => self.steer(stream, message),
            },
            Body::Data(_, bytes) => {
                if let Some(call) = self.calls.get_mut(&stream) {
                    let sink = match &call.work {
                        Work::Socket(socket) => socket.sink(),
                        Work::Command(_) | Work::File(_) => None,
                    };
                    call.port.push_input(&mut self.out, bytes, sink);
                    call.wake();
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, stream: u32, request: Request) {
        // What a cancelled command started must not see a call that came after the cancel.
        self.processes.finish_kills();
        let mut port = Port::new(stream);
        let opened = match request {
            Request::Spawn(spawn) => {
                let baseline = self.watch.before_command(&mut self.processes);
                let (launcher, processes) = (&self.launcher, &mut self.processes);
                Command::start(spawn, baseline, launcher, processes, &mut port, &mut self.out)
                    .map(Work::Command)
            }
            Request::Socket(socket) => {
                SocketCall::open(socket, &mut self.listeners, &port, &mut self.out)
                    .map(Work::Socket)
            }
            Request::Write { .. } if self.watch.refuses_writes(&mut self.processes) => {
                Err(Err(Errno::NOSPC.into()))
            }
            request => FileCall::open(request).map(Work::File),
        };
        match opened {
            Ok(work) => {
                let is_due = !matches!(work, Work::Command(_));
                self.calls.insert(stream, Call { port, work, is_due });
            }
            Err(outcome) => finish(&mut self.out, stream, outcome),
        }
    }

    fn accept(&mut self, address: SocketAddrV4) {
        if let Some((&stream, call)) = self.calls.iter_mut().find(|(_, call)| call.is_accepting())
            && let Work::Socket(socket) = &mut call.work
            && let Some(listener) = self.listeners.get_key_value(&address)
            && let Err(errno) = socket.accept(listener, &call.port, &mut self.out)
        {
            self.calls.remove(&stream);
            finish(&mut self.out, stream, Err(errno.into()));
        }
    }

    fn cancel(&mut self, stream: u32) {
        if let Some(Call { work: Work::File(_) | Work::Socket(_), .. }) = self.calls.get(&stream) {
            self.calls.remove(&stream);
            finish(&mut self.out, stream, Err(Failure::Cancelled));
        } else {
            // Even if the command has exited, since what it started may not have.
            self.processes.cancel(stream);
        }
    }

    /// A message for a stream that has ended crossed the end on its way, and means nothing now.
    fn steer(&mut self, stream: u32, message: ToGuest) {
        let Some(call) = self.calls.get_mut(&stream) else { return };
        call.wake();
        match (message, &mut call.work) {
            (ToGuest::InputEnd, _) => call.port.end_input(),
            (ToGuest::Credit(lane, bytes), _) => call.port.grant(lane, bytes),
            (ToGuest::Discard(lane), Work::Command(command)) => {
                self.leftovers.keep_pipe(command.take_pipe(lane));
            }
            (ToGuest::Discard(_), Work::Socket(socket)) => socket.stop_reading(),
            (ToGuest::Resize(columns, rows), Work::Command(command)) => {
                command.resize((columns, rows))
            }
            (ToGuest::Alarm { after, unless_printed }, Work::Command(command)) => {
                command.set_alarm(Alarm::new(after, unless_printed));
            }
            (ToGuest::Signal(signal), _) => self.processes.signal(stream, signal),
            _ => {}
        }
    }

    fn take_turns(&mut self) {
        self.watch.sample_if_due(&mut self.processes);
        self.processes.kill_overdue();
        self.processes.finish_kills();
        while let Some(ended) = self.processes.next_exit() {
            if let Some(call) = self.calls.get_mut(&ended.stream)
                && let Work::Command(command) = &mut call.work
            {
                let exit = self.watch.after_command(command.baseline, &ended, &mut self.processes);
                command.exited(exit, &call.port, &mut self.out);
                call.wake();
            }
        }
        let now = Instant::now();
        self.calls.retain(|&stream, call| {
            // The command may have printed the mark that turns its alarm off, so it gets a turn first.
            let is_overdue = |call: &Call| call.alarm_time().is_some_and(|due| due <= now);
            call.is_due |= is_overdue(call);
            let turn = match &mut call.work {
                _ if !call.is_due => Turn::Wait,
                Work::File(file) => file.take_turn(&mut call.port, &mut self.out),
                Work::Socket(socket) => {
                    socket.take_turn(&mut call.port, &mut self.out, &mut self.leftovers)
                }
                Work::Command(command) => {
                    command.take_turn(&mut call.port, &mut self.out, &mut self.leftovers)
                }
            };
            call.is_due = matches!(turn, Turn::Again);
            if matches!(turn, Turn::Finished) {
                return false;
            }
            if is_overdue(call)
                && let Work::Command(command) = &mut call.work
            {
                command.set_alarm(None);
                self.processes.signal(stream, libc::SIGINT);
                self.out.send(stream, &ToHost::AlarmRang);
            }
            true
        });
    }

    fn wait(&self, from_host: &OwnedFd, host_process: Option<&OwnedFd>) -> io::Result<Vec<Source>> {
        let (readable, writable) = (PollFlags::IN, PollFlags::OUT);
        let mut watched = vec![(Source::Children, self.processes.signals(), readable)];
        if !self.has_frames_left {
            watched.push((Source::Host, from_host, readable));
        }
        watched.extend(host_process.map(|fd| (Source::HostDied, fd, readable)));
        watched.extend(self.out.blocked_on().map(|fd| (Source::Outbox, fd, writable)));
        for (&stream, call) in &self.calls {
            let of_call = |(fd, flags)| (Source::Call(stream), fd, flags);
            match &call.work {
                Work::Command(command) => {
                    watched.extend(command.interests(&call.port).map(of_call))
                }
                Work::Socket(socket) => watched.extend(socket.interest(&call.port).map(of_call)),
                Work::File(_) => {}
            }
        }
        if self.calls.values().any(Call::is_accepting) {
            watched.extend(
                self.listeners.iter().map(|(&at, fd)| (Source::Listener(at), fd, readable)),
            );
        }
        watched.extend(self.leftovers.iter().map(|pipe| (Source::Leftovers, pipe, readable)));

        let is_behind = self.has_frames_left || self.processes.is_behind;
        let timeout = if is_behind || self.calls.values().any(|call| call.is_due) {
            Some(Duration::ZERO)
        } else {
            let due = [self.watch.next_sample(&self.processes), self.processes.next_deadline()];
            let alarms = self.calls.values().filter_map(Call::alarm_time);
            due.into_iter().flatten().chain(alarms).min().map(|at| at - Instant::now())
        };
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut fds: Vec<_> =
            watched.iter().map(|&(_, fd, flags)| PollFd::new(fd, flags)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;

        let ready = watched.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty());
        let mut sources: Vec<Source> = ready.map(|((source, ..), _)| *source).collect();
        sources.dedup_by(|a, b| matches!((a, b), (Source::Leftovers, Source::Leftovers)));
        sources.extend(self.processes.is_behind.then_some(Source::Children));
        Ok(sources)
    }
}
