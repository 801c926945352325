//! The host's state for one call: what the guest has sent, and what it may still send.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::pin::pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use cagekit_core::sync::lock;
use cagekit_core::{Error, Result};
use cagekit_guest::wire::{
    self, CREDIT_STEP_BYTES, Failure, FrameBody, Lane, Outcome, Request, ToHost, WINDOW_BYTES,
};
use tokio::io::ReadBuf;
use tokio::sync::Notify;

use super::protocol_violation;

pub(crate) const SIGKILL: u8 = 9;

/// A stream counts as idle while each direction has buffered less than this.
const IDLE_BYTES: usize = 4096;

/// The result of a call, as the guest reports it.
pub(crate) type Answer = std::result::Result<Outcome, Failure>;

/// One call's stream. The driver puts frames in, and the caller's task waits for them.
pub(crate) struct Stream {
    pub(crate) id: u32,
    is_command: bool,
    /// Whether the guest has changes to undo if the call is cancelled.
    pub(crate) needs_rollback: bool,
    state: Mutex<State>,
    /// Notified on every message from the guest, and when the link ends.
    changed: Notify,
}

#[derive(Default)]
struct State {
    output: InboundLane,
    stderr: InboundLane,
    input: OutboundLane,
    /// A command's process id, once it has started.
    pid: Option<u32>,
    /// A socket's address, once it has connected.
    address: Option<SocketAddrV4>,
    outcome: Option<Answer>,
    is_cancelling: bool,
    alarm: Alarm,
    job: JobState,
    /// The reason that the link ended.
    link_error: Option<Error>,
}

/// The state of the timer that `ProcessControl::set_alarm` starts in the guest.
#[derive(Default, PartialEq)]
enum Alarm {
    #[default]
    NeverSet,
    Set,
    Fired,
}

/// What the guest has said about a job, and what it may still say.
#[derive(Default)]
struct JobState {
    /// How many more stops the guest may report.
    stops_allowed: usize,
    /// The signal of a stop that no one has taken yet.
    stop_signal: Option<u8>,
    is_suspending: bool,
    /// The answer to the latest request to suspend.
    is_suspended: bool,
}

/// A lane from the guest.
#[derive(Default)]
struct InboundLane {
    /// One buffer holds the bytes of all frames, so tiny frames cost no more memory than large
    /// ones.
    buffer: VecDeque<u8>,
    /// How many bytes have been received and not yet credited back to the guest.
    window_used: usize,
    has_ended: bool,
    /// Whether the reader has been dropped, so that further bytes are thrown away.
    is_discarded: bool,
    reader_waker: Option<Waker>,
}

/// The lane to the guest.
#[derive(Default)]
struct OutboundLane {
    /// How many bytes have been sent and not yet credited back by the guest.
    window_used: usize,
    is_closed: bool,
    writer_waker: Option<Waker>,
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

/// Fails with a protocol violation unless `condition` holds.
fn require(condition: bool, violation: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(protocol_violation(violation)) }
}

const REPEATED_MESSAGE: &str = "the same message twice";

/// Stores a value that the guest may send only once.
fn store_once<T>(slot: &mut Option<T>, value: T) -> Result<()> {
    let previous = slot.replace(value);
    require(previous.is_none(), REPEATED_MESSAGE)
}

/// Sets a flag that the guest may set only once.
fn set_once(flag: &mut bool) -> Result<()> {
    let was_set = std::mem::replace(flag, true);
    require(!was_set, REPEATED_MESSAGE)
}

impl State {
    fn inbound_lane(&mut self, lane: Lane) -> Result<&mut InboundLane> {
        match lane {
            Lane::Output => Ok(&mut self.output),
            Lane::Stderr => Ok(&mut self.stderr),
            Lane::Input => Err(protocol_violation("a frame on the host's own lane")),
        }
    }

    fn end_inbound_lanes(&mut self) {
        self.output.has_ended = true;
        self.stderr.has_ended = true;
    }

    fn wake_lanes(&mut self) {
        wake(&mut self.output.reader_waker);
        wake(&mut self.stderr.reader_waker);
        wake(&mut self.input.writer_waker);
    }

    /// Applies a message from the guest.
    ///
    /// Every message must change the state and none may be repeated, so a guest cannot keep the
    /// host busy with frames that mean nothing.
    fn apply(&mut self, message: ToHost) -> Result<()> {
        match message {
            ToHost::Started { pid } => store_once(&mut self.pid, pid)?,
            ToHost::Connected(address) => store_once(&mut self.address, address)?,
            ToHost::Outcome(answer) => store_once(&mut self.outcome, answer)?,
            ToHost::InputClosed => set_once(&mut self.input.is_closed)?,
            ToHost::LaneEnd(lane) => set_once(&mut self.inbound_lane(lane)?.has_ended)?,
            ToHost::Credit(bytes) => {
                let is_owed = (1..=self.input.window_used).contains(&(bytes as usize));
                require(is_owed, "credit for bytes that it was not sent")?;
                self.input.window_used -= bytes as usize;
            }
            ToHost::End => {
                require(self.outcome.is_some(), "the end of a call without its outcome")?;
                self.end_inbound_lanes();
            }
            ToHost::AlarmFired => {
                require(self.alarm == Alarm::Set, "a report of an alarm that was not set")?;
                self.alarm = Alarm::Fired;
            }
            ToHost::Stopped(signal) => {
                require(self.job.stops_allowed > 0, "a report of a stop that was not expected")?;
                self.job.stops_allowed -= 1;
                self.job.stop_signal = Some(signal);
            }
            ToHost::Suspended { is_complete } => {
                require(self.job.is_suspending, "a suspension that was not asked for")?;
                self.job.is_suspending = false;
                self.job.is_suspended = is_complete;
            }
            ToHost::Ready | ToHost::SetupFailed(_) => {
                return Err(protocol_violation("a second set-up"));
            }
        }
        self.wake_lanes();
        Ok(())
    }
}

impl Stream {
    pub(crate) fn new(id: u32, request: &Request) -> Self {
        let is_command = matches!(request, Request::Spawn(_));
        let needs_rollback =
            matches!(request, Request::Pack(_) | Request::Unpack { .. } | Request::Write { .. });
        let mut state = State::default();
        state.job.stops_allowed = matches!(request, Request::Spawn(spawn) if spawn.is_job).into();
        Self { id, is_command, needs_rollback, state: Mutex::new(state), changed: Notify::new() }
    }

    /// Checks and applies a frame from the guest. Returns whether it was the stream's last.
    pub(crate) fn receive(&self, body: FrameBody<'_>) -> Result<bool> {
        match body {
            FrameBody::Message(bytes) => {
                let message = wire::decode(bytes).map_err(protocol_violation)?;
                let is_last = message == ToHost::End;
                lock(&self.state).apply(message)?;
                self.changed.notify_waiters();
                Ok(is_last)
            }
            FrameBody::Data(lane, bytes) => {
                let mut state = lock(&self.state);
                let lane = state.inbound_lane(lane)?;
                lane.window_used += bytes.len();
                require(!bytes.is_empty() && !lane.has_ended, "an empty or late frame")?;
                require(lane.window_used <= WINDOW_BYTES, "more data than its window allows")?;
                if !lane.is_discarded {
                    lane.buffer.extend(bytes);
                    wake(&mut lane.reader_waker);
                }
                Ok(false)
            }
        }
    }

    /// Fails every task that waits on the stream. Data that has arrived can still be read.
    pub(crate) fn fail(&self, reason: Error) {
        let mut state = lock(&self.state);
        state.link_error = Some(reason);
        state.wake_lanes();
        self.changed.notify_waiters();
    }

    /// Marks a command as killed by the memory limit, which killed the guest before it could say
    /// so.
    pub(crate) fn end_out_of_memory(&self) {
        if !self.is_command {
            return;
        }
        let exit = wire::Exit {
            code: SIGKILL,
            signalled: true,
            timed_out: false,
            limit: Some(wire::Limit::Memory),
        };
        let mut state = lock(&self.state);
        state.outcome.get_or_insert(Ok(Outcome::Exited(exit)));
        state.end_inbound_lanes();
    }

    /// Whether the stream is no command and has carried little data, like the gateway's sockets in
    /// an idle sandbox.
    pub(crate) fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        !self.is_command
            && state.output.buffer.capacity() < IDLE_BYTES
            && state.input.window_used < IDLE_BYTES
    }

    pub(crate) fn has_outcome(&self) -> bool {
        lock(&self.state).outcome.is_some()
    }

    /// Allows the guest to report one alarm.
    pub(crate) fn expect_alarm(&self) {
        lock(&self.state).alarm = Alarm::Set;
    }

    pub(crate) fn has_alarm_fired(&self) -> bool {
        lock(&self.state).alarm == Alarm::Fired
    }

    /// Forgets a job's earlier stop, and allows the guest to report another.
    pub(crate) fn expect_stop(&self) {
        let job = &mut lock(&self.state).job;
        job.stops_allowed = job.stops_allowed.saturating_add(1);
        job.stop_signal = None;
    }

    /// Waits until a job stops, and takes the signal that stopped it.
    pub(crate) async fn stopped(&self) -> Result<u8> {
        let signal = self.wait_for(|state| state.job.stop_signal).await?;
        lock(&self.state).job.stop_signal = None;
        Ok(signal)
    }

    /// Allows the guest to answer one request to suspend a job.
    pub(crate) fn expect_suspension(&self) {
        lock(&self.state).job.is_suspending = true;
    }

    /// Waits for that answer. Returns whether every process of the job has stopped.
    pub(crate) async fn suspended(&self) -> Result<bool> {
        self.wait_for(|state| {
            if state.outcome.is_some() {
                return Some(false);
            }
            (!state.job.is_suspending).then_some(state.job.is_suspended)
        })
        .await
    }

    pub(crate) fn is_cancelling(&self) -> bool {
        lock(&self.state).is_cancelling
    }

    /// Marks the call as cancelled. Returns whether that starts a deadline for the guest, which is
    /// so for the first cancellation of a call that has no outcome yet.
    pub(crate) fn begin_cancelling(&self) -> bool {
        let mut state = lock(&self.state);
        let was_cancelling = std::mem::replace(&mut state.is_cancelling, true);
        !was_cancelling && state.outcome.is_none()
    }

    /// Waits for a command's process id. Returns `None` if the outcome comes first.
    pub(crate) async fn started(&self) -> Result<Option<u32>> {
        self.wait_for(|state| {
            let is_settled = state.pid.is_some() || state.outcome.is_some();
            is_settled.then_some(state.pid)
        })
        .await
    }

    /// Waits for a socket's address. Returns `None` if the outcome comes first.
    pub(crate) async fn connected(&self) -> Result<Option<SocketAddrV4>> {
        self.wait_for(|state| {
            let is_settled = state.address.is_some() || state.outcome.is_some();
            is_settled.then_some(state.address)
        })
        .await
    }

    /// Waits for the call's result.
    pub(crate) async fn outcome(&self) -> Result<Answer> {
        self.wait_for(|state| state.outcome.clone()).await
    }

    /// Waits until `find` returns a value. Fails if the link ends first.
    async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> Result<T> {
        loop {
            // Subscribe before looking at the state, so that no change is missed.
            let changed = pin!(self.changed.notified());
            {
                let state = lock(&self.state);
                if let Some(value) = find(&state) {
                    return Ok(value);
                }
                if let Some(error) = &state.link_error {
                    return Err(error.clone());
                }
            }
            changed.await;
        }
    }

    /// Reads from a lane. Returns the credit to send to the guest, if any is due.
    pub(crate) fn poll_read(
        &self,
        lane: Lane,
        cx: &Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<Result<Option<u32>>> {
        let mut state = lock(&self.state);
        let link_error = state.link_error.clone();
        let lane = state.inbound_lane(lane)?;
        if lane.buffer.is_empty() && !lane.has_ended {
            lane.reader_waker = Some(cx.waker().clone());
            return match link_error {
                Some(error) => Poll::Ready(Err(error)),
                None => Poll::Pending,
            };
        }

        let (contiguous, _) = lane.buffer.as_slices();
        let count = contiguous.len().min(into.remaining());
        into.put_slice(&contiguous[..count]);
        lane.buffer.drain(..count);

        let consumed = lane.window_used - lane.buffer.len();
        if consumed < CREDIT_STEP_BYTES || lane.has_ended {
            return Poll::Ready(Ok(None));
        }
        lane.window_used -= consumed;
        Poll::Ready(Ok(Some(consumed as u32)))
    }

    /// Throws away a lane's bytes from here on. Returns whether the guest may still send some.
    pub(crate) fn discard(&self, lane: Lane) -> bool {
        let mut state = lock(&self.state);
        let Ok(lane) = state.inbound_lane(lane) else { return false };
        lane.buffer = VecDeque::new();
        lane.is_discarded = true;
        !lane.has_ended
    }

    /// Reserves up to `max_bytes` of the input lane's window, and returns how many it got.
    /// Returns `None` once the guest has stopped reading the lane.
    pub(crate) fn poll_reserve(
        &self,
        max_bytes: usize,
        cx: &Context<'_>,
    ) -> Poll<Result<Option<usize>>> {
        let mut state = lock(&self.state);
        if state.input.is_closed || state.outcome.is_some() {
            return Poll::Ready(Ok(None));
        }
        if let Some(error) = &state.link_error {
            return Poll::Ready(Err(error.clone()));
        }
        if state.input.window_used == WINDOW_BYTES {
            state.input.writer_waker = Some(cx.waker().clone());
            return Poll::Pending;
        }

        let count = max_bytes.min(WINDOW_BYTES - state.input.window_used);
        state.input.window_used += count;
        Poll::Ready(Ok(Some(count)))
    }
}
