//! The event loop: waits for the host, the commands and the clock, and gives each call its turn.
//! The [parent module](super) has an overview.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::Inherited;
use super::call::{Call, CallKind, Opened, Turn, finish_call};
use super::command::Command;
use super::command::alarm::Alarm;
use super::command::job::Job;
use super::command::spawner::Spawner;
use super::drains::Drains;
use super::files::FileCall;
use super::forwarded_calls::ForwardedCalls;
use super::limits::LimitMonitor;
use super::machine::MachineView;
use super::pause::Pause;
use super::processes::Processes;
use super::sockets::{Listeners, SocketCall};
use super::startup::{Initialised, initialise, read_from_host, receive_setup};
use super::stream::{Outbox, Stream};
use super::usage::UsageMeter;
use crate::wire::{
    self, Decoder, Failure, FrameBody, MAX_REQUEST_BYTES, Outcome, Request, SETUP_STREAM, ToGuest,
    ToHost,
};

/// The longest time spent on the host's frames in one round, so that a burst of requests cannot
/// hold up deadlines and running calls.
const MAX_RECEIVE_TIME: Duration = Duration::from_millis(20);

/// Something that wakes the loop.
#[derive(Clone, Copy)]
enum Event {
    HostReadable,
    HostWritable,
    HostDied,
    ChildExited,
    /// A descriptor of the call with this stream id is ready.
    CallReady(u32),
    /// A connection is waiting at the listener with this address.
    ListenerReady(SocketAddrV4),
    DrainReadable,
    /// A command is waiting for the answer to a system call.
    CallForwarded,
    /// The watch on the private files has sent a report.
    DiskReported,
}

/// A descriptor to poll, what to poll it for, and what it means when it is ready.
struct Interest<'a> {
    event: Event,
    fd: &'a OwnedFd,
    flags: PollFlags,
}

struct Guest {
    outbox: Outbox,
    /// The calls in progress, by stream id.
    calls: BTreeMap<u32, Call>,
    drains: Drains,
    listeners: Listeners,
    spawner: Spawner,
    forwarded_calls: ForwardedCalls,
    processes: Processes,
    limits: LimitMonitor,
    machine: MachineView,
    usage: UsageMeter,
    job: Option<Job>,
    pause: Pause,
    /// Whether the decoder may still hold complete frames, because `MAX_RECEIVE_TIME` ran out.
    has_unread_frames: bool,
}

/// Serves the host until it disconnects or dies.
pub(crate) fn serve(inherited: Inherited) -> io::Result<()> {
    let Inherited { from_host, to_host, host_liveness, cgroup, machine_files, bare, to_watch } =
        inherited;
    let host_liveness = host_liveness.as_ref();
    let mut outbox = Outbox::new(to_host);
    let mut decoder = Decoder::new(MAX_REQUEST_BYTES);

    // A new outbox holds the greeting.
    outbox.flush()?;
    let Some(setup) = receive_setup(&from_host, host_liveness, &mut decoder)? else {
        return Ok(());
    };

    // A container's guest inherits no socket. Its watch is in a helper container.
    let to_watch = match to_watch {
        None if setup.limits.disk_watch.is_some() => Some(crate::disk::connect_to_watch()?),
        inherited => inherited,
    };
    let initialised = initialise(setup, cgroup, machine_files, bare, to_watch);
    let reply = match &initialised {
        Ok(_) => ToHost::Ready,
        Err(error) => ToHost::SetupFailed(error.to_string()),
    };
    outbox.send(SETUP_STREAM, &reply);
    outbox.flush()?;
    let Initialised { spawner, processes, limits, machine, usage, forwarded_calls } = initialised?;

    let mut guest = Guest {
        outbox,
        calls: BTreeMap::new(),
        drains: Drains::default(),
        listeners: Listeners::new(),
        spawner,
        forwarded_calls,
        processes,
        limits,
        machine,
        usage,
        job: None,
        pause: Pause::default(),
        has_unread_frames: false,
    };
    guest.run(&from_host, host_liveness, &mut decoder)
}

impl Guest {
    fn run(
        &mut self,
        from_host: &OwnedFd,
        host_liveness: Option<&OwnedFd>,
        decoder: &mut Decoder,
    ) -> io::Result<()> {
        loop {
            // The sample comes first, because a call may remove the files that it should count.
            self.usage.sample_if_due(&mut self.limits, &self.processes);
            self.receive_frames(decoder)?;

            self.limits.sample_if_due(&mut self.processes);
            if self.processes.any_alive() {
                self.machine.renew(&self.limits, &self.processes);
            }
            self.processes.kill_overdue();
            self.processes.finish_kills();
            self.report_exits();
            self.supervise_job();
            self.pause.supervise(&mut self.processes, &mut self.outbox);
            self.take_turns();
            self.usage.answer_calls(&mut self.limits, &self.processes, &mut self.outbox);

            self.outbox.flush()?;
            if self.calls.values().all(Call::is_on_standby) {
                decoder.shrink();
                self.outbox.shrink();
            }

            for event in self.wait(from_host, host_liveness)? {
                match event {
                    Event::HostReadable => {
                        if !read_from_host(from_host, decoder)? {
                            return Ok(());
                        }
                    }
                    // The next round flushes the outbox.
                    Event::HostWritable => {}
                    Event::HostDied => {
                        self.processes.kill_all_if_bare();
                        return Ok(());
                    }
                    Event::ChildExited => self.processes.reap(),
                    Event::CallReady(stream_id) => {
                        if let Some(call) = self.calls.get_mut(&stream_id) {
                            call.wake();
                        }
                    }
                    Event::ListenerReady(address) => self.accept(address),
                    Event::DrainReadable => self.drains.drain(&mut self.outbox),
                    Event::DiskReported => self.limits.take_disk_reports(&mut self.processes),
                    Event::CallForwarded => {
                        self.forwarded_calls.answer(&self.limits, &self.processes)
                    }
                }
            }
        }
    }

    fn receive_frames(&mut self, decoder: &mut Decoder) -> io::Result<()> {
        let deadline = Instant::now() + MAX_RECEIVE_TIME;
        self.has_unread_frames = false;
        while let Some(frame) = decoder.next_frame().map_err(io::Error::other)? {
            self.handle_frame(frame.stream, frame.body)?;
            if Instant::now() >= deadline {
                self.has_unread_frames = true;
                break;
            }
        }
        Ok(())
    }

    fn handle_frame(&mut self, stream_id: u32, body: FrameBody<'_>) -> io::Result<()> {
        match body {
            FrameBody::Message(bytes) => match wire::decode(bytes).map_err(io::Error::other)? {
                ToGuest::Open(request) => self.open(stream_id, request),
                ToGuest::Cancel => self.cancel(stream_id),
                message => self.handle_control_message(stream_id, message),
            },
            FrameBody::Data(_, bytes) => self.handle_input(stream_id, bytes),
        }
        Ok(())
    }

    fn handle_input(&mut self, stream_id: u32, bytes: &[u8]) {
        let Some(call) = self.calls.get_mut(&stream_id) else { return };
        let sink = match &call.kind {
            CallKind::Socket(socket) => socket.sink(),
            CallKind::Command(_) | CallKind::File(_) => None,
        };
        call.stream.push_input(&mut self.outbox, bytes, sink);
        call.wake();
    }

    fn open(&mut self, stream_id: u32, request: Request) {
        // The processes of a cancelled command must be killed before any later call starts, so that
        // they cannot observe it.
        self.processes.finish_kills();

        if request == Request::Pause && !self.pause.is_on() && self.job.is_none() {
            self.pause.begin(stream_id, &mut self.processes);
            return;
        }

        if request == Request::Usage {
            self.usage.open_call(stream_id);
            return;
        }

        let mut stream = Stream::new(stream_id);
        match self.open_call(request, &mut stream) {
            Ok(Opened::InProgress(kind)) => {
                // A new command has nothing to do until one of its pipes is ready.
                let is_due = !matches!(kind, CallKind::Command(_));
                self.calls.insert(stream_id, Call { stream, kind, is_due });
            }
            Ok(Opened::Finished(outcome)) => finish_call(&mut self.outbox, stream_id, Ok(outcome)),
            Err(failure) => finish_call(&mut self.outbox, stream_id, Err(failure)),
        }
    }

    /// Opens the kind of call that `request` asks for.
    fn open_call(
        &mut self,
        request: Request,
        stream: &mut Stream,
    ) -> Result<Opened<CallKind>, Failure> {
        match request {
            // `open` has dealt with a pause that can begin.
            Request::Pause if self.pause.is_on() => Ok(Opened::Finished(Outcome::Done)),
            Request::Pause => Err(Failure::HasJob),
            Request::Resume => {
                self.pause.resume(&mut self.processes, &mut self.outbox)?;
                Ok(Opened::Finished(Outcome::Done))
            }
            Request::Spawn(_) if self.pause.is_on() => Err(Failure::Paused),
            Request::Spawn(spawn) => {
                let baseline = self.limits.before_command(&mut self.processes);
                self.machine.renew(&self.limits, &self.processes);
                let opened = Command::start(
                    spawn,
                    baseline,
                    &self.spawner,
                    &mut self.processes,
                    &mut self.job,
                    stream,
                    &mut self.outbox,
                )?;
                Ok(opened.map(CallKind::Command))
            }
            Request::Socket(socket) => {
                let opened =
                    SocketCall::open(socket, &mut self.listeners, stream, &mut self.outbox)?;
                Ok(opened.map(CallKind::Socket))
            }
            request => Ok(FileCall::open(request, self.limits.write_budget())?.map(CallKind::File)),
        }
    }

    /// Gives the connection that waits at `address` to the first call that is accepting.
    fn accept(&mut self, address: SocketAddrV4) {
        let accepting = self.calls.iter_mut().find(|(_, call)| call.is_accepting());
        let Some((&stream_id, call)) = accepting else { return };
        let CallKind::Socket(socket) = &mut call.kind else { return };
        let Some(listener) = self.listeners.get(&address) else { return };

        if let Err(errno) = socket.accept(listener, address, &call.stream, &mut self.outbox) {
            self.calls.remove(&stream_id);
            finish_call(&mut self.outbox, stream_id, Err(errno.into()));
        }
    }

    fn cancel(&mut self, stream_id: u32) {
        match self.calls.get(&stream_id).map(|call| &call.kind) {
            Some(CallKind::File(_) | CallKind::Socket(_)) => {
                self.calls.remove(&stream_id);
                finish_call(&mut self.outbox, stream_id, Err(Failure::Cancelled));
            }
            // Kill even if the command's call is over, since processes that it started may still
            // run.
            Some(CallKind::Command(_)) | None => self.processes.cancel(stream_id),
        }
    }

    fn handle_control_message(&mut self, stream_id: u32, message: ToGuest) {
        // The host may have sent the message before it saw the stream's `End`, so an unknown stream
        // is not an error.
        let Some(call) = self.calls.get_mut(&stream_id) else { return };
        call.wake();
        let job = self.job.as_mut().filter(|job| job.stream_id == stream_id);

        match (message, &mut call.kind) {
            (ToGuest::InputEnd, _) => call.stream.end_input(),
            (ToGuest::Credit(lane, bytes), _) => call.stream.add_credit(lane, bytes),
            (ToGuest::Discard(lane), CallKind::Command(command)) => {
                if let Some(pipe) = command.take_pipe(lane) {
                    self.drains.add_pipe(pipe);
                }
            }
            (ToGuest::Discard(_), CallKind::Socket(socket)) => socket.stop_reading(),
            (ToGuest::Resize(columns, rows), CallKind::Command(command)) => {
                command.resize((columns, rows));
            }
            (ToGuest::Alarm { after, cancel_marker }, CallKind::Command(command)) => {
                command.set_alarm(Alarm::new(self.processes.clock.now(), after, cancel_marker));
            }
            (ToGuest::Signal(signal), _) => self.pause.signal(stream_id, signal, &self.processes),
            (ToGuest::Suspend, _) => match job {
                Some(job) => job.suspend(),
                None => self.outbox.send(stream_id, &ToHost::Suspended { is_complete: false }),
            },
            (ToGuest::Resume { in_foreground }, _) => {
                if let Some(job) = job {
                    job.resume(in_foreground, &mut self.processes);
                }
            }
            _ => {}
        }
    }

    /// Tells the host when the job has stopped, and keeps a suspended job stopped.
    fn supervise_job(&mut self) {
        let ended_job = self.job.take_if(|job| !self.processes.is_running(job.stream_id));
        // The host may still be suspended while it writes the last output, and nothing may run then.
        if ended_job.is_some() && self.processes.any_alive() {
            self.processes.kill_all();
        }

        let Some(job) = &mut self.job else { return };
        if let Some(event) = job.supervise(&mut self.processes)
            && let Some(call) = self.calls.get_mut(&job.stream_id)
            && let CallKind::Command(command) = &mut call.kind
        {
            command.report_job_event(event, &mut call.stream, &mut self.outbox, &mut self.drains);
            call.wake();
        }
    }

    /// Sends the outcome of each command that has exited.
    fn report_exits(&mut self) {
        while let Some(ended) = self.processes.next_exit() {
            if let Some(call) = self.calls.get_mut(&ended.stream_id)
                && let CallKind::Command(command) = &mut call.kind
            {
                let exit = self.limits.after_command(command.baseline, &ended, &mut self.processes);
                command.report_exit(exit, &call.stream, &mut self.outbox);
                call.wake();
            }
        }
    }

    /// Gives a turn to each call that is due, drops those that finish, and rings overdue alarms.
    fn take_turns(&mut self) {
        let now = self.processes.clock.now();
        self.calls.retain(|&stream_id, call| {
            // A command whose alarm is due gets a turn first. It may have printed the marker that
            // cancels the alarm.
            if call.is_due || call.is_alarm_due(now) {
                match call.take_turn(&mut self.outbox, &mut self.drains, self.limits.write_budget())
                {
                    Turn::Wait => call.is_due = false,
                    Turn::Again => call.is_due = true,
                    Turn::Finished => return false,
                }
            }

            if call.is_alarm_due(now)
                && let CallKind::Command(command) = &mut call.kind
            {
                command.set_alarm(None);
                self.processes.signal(stream_id, libc::SIGINT);
                self.outbox.send(stream_id, &ToHost::AlarmFired);
            }
            true
        });
    }

    /// Waits until a descriptor is ready or the next deadline comes, and returns what happened.
    fn wait(&self, from_host: &OwnedFd, host_liveness: Option<&OwnedFd>) -> io::Result<Vec<Event>> {
        let interests = self.interests(from_host, host_liveness);
        let timeout = self.poll_timeout().and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut fds: Vec<_> =
            interests.iter().map(|interest| PollFd::new(interest.fd, interest.flags)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;

        let mut events = Vec::new();
        for (interest, fd) in interests.iter().zip(&fds) {
            if !fd.revents().is_empty() {
                events.push(interest.event);
            }
        }
        // One event is enough to read every drain.
        events.dedup_by(|a, b| matches!((a, b), (Event::DrainReadable, Event::DrainReadable)));
        if self.processes.has_unreaped {
            events.push(Event::ChildExited);
        }
        Ok(events)
    }

    /// Lists the descriptors to poll, in the order in which their events are handled.
    fn interests<'a>(
        &'a self,
        from_host: &'a OwnedFd,
        host_liveness: Option<&'a OwnedFd>,
    ) -> Vec<Interest<'a>> {
        let mut interests = Vec::new();
        let mut add = |event, fd, flags| interests.push(Interest { event, fd, flags });

        add(Event::ChildExited, self.processes.sigchld_fd(), PollFlags::IN);
        if !self.has_unread_frames {
            add(Event::HostReadable, from_host, PollFlags::IN);
        }
        if let Some(fd) = host_liveness {
            add(Event::HostDied, fd, PollFlags::IN);
        }
        if let Some(fd) = self.forwarded_calls.fd() {
            add(Event::CallForwarded, fd, PollFlags::IN);
        }
        if let Some(fd) = self.limits.disk_reports_fd() {
            add(Event::DiskReported, fd, PollFlags::IN);
        }
        if let Some(fd) = self.outbox.blocked_on() {
            add(Event::HostWritable, fd, PollFlags::OUT);
        }

        for (&stream_id, call) in &self.calls {
            match &call.kind {
                CallKind::Command(command) => {
                    for (fd, flags) in command.interests(&call.stream) {
                        add(Event::CallReady(stream_id), fd, flags);
                    }
                }
                CallKind::Socket(socket) => {
                    if let Some((fd, flags)) = socket.interest(&call.stream) {
                        add(Event::CallReady(stream_id), fd, flags);
                    }
                }
                // A regular file is always ready, so a file call waits only for the host.
                CallKind::File(_) => {}
            }
        }

        if self.calls.values().any(Call::is_accepting) {
            for (&address, listener) in &self.listeners {
                add(Event::ListenerReady(address), listener, PollFlags::IN);
            }
        }
        for fd in self.drains.iter() {
            add(Event::DrainReadable, fd, PollFlags::IN);
        }
        interests
    }

    /// Returns how long `poll` may block, or `None` if there is no deadline.
    fn poll_timeout(&self) -> Option<Duration> {
        let has_work = self.has_unread_frames
            || self.processes.has_unreaped
            || self.calls.values().any(|call| call.is_due);
        if has_work {
            return Some(Duration::ZERO);
        }

        let deadlines = [
            self.limits.next_sample(&self.processes),
            self.processes.next_deadline(),
            self.machine.next_renewal(&self.processes),
            self.usage.next_sample(&self.processes),
            self.job.as_ref().and_then(Job::next_check),
            self.pause.next_check(),
        ];
        let alarms = self
            .calls
            .values()
            .filter_map(|call| self.processes.clock.real_time(call.alarm_time()?));
        let earliest = deadlines.into_iter().flatten().chain(alarms).min()?;
        Some(earliest.saturating_duration_since(Instant::now()))
    }
}
