//! The host's record of one call: what the guest has sent, and what it may still send.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::pin::pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use cagekit_core::{Error, Result};
use cagekit_guest::wire::{
    self, Body, CREDIT_STEP, Failure, Lane, Outcome, Request, ToHost, WINDOW,
};
use tokio::io::ReadBuf;
use tokio::sync::Notify;

use crate::lock;
use crate::mux::connection::violation;

pub(crate) type Answer = std::result::Result<Outcome, Failure>;

pub(crate) struct Stream {
    pub(crate) id: u32,
    is_command: bool,
    /// Whether the guest has changes to take back if it is cancelled.
    pub(crate) must_be_undone: bool,
    state: Mutex<State>,
    /// Told of the start, the outcome and a failure.
    news: Notify,
}

#[derive(Default)]
struct State {
    output: Inbound,
    errors: Inbound,
    input: Outbound,
    pid: Option<u32>,
    address: Option<SocketAddrV4>,
    outcome: Option<Answer>,
    is_cancelling: bool,
    alarm: Alarm,
    failure: Option<Error>,
}

#[derive(Default, PartialEq)]
enum Alarm {
    #[default]
    NeverSet,
    Set,
    Rung,
}

/// A lane from the guest. One buffer holds its bytes, so tiny frames cost no more than large ones.
#[derive(Default)]
struct Inbound {
    bytes: VecDeque<u8>,
    /// Received and not yet credited back.
    in_window: usize,
    has_ended: bool,
    is_discarded: bool,
    reader: Option<Waker>,
}

/// The lane to the guest.
#[derive(Default)]
struct Outbound {
    in_window: usize,
    is_closed: bool,
    writer: Option<Waker>,
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(violation(otherwise)) }
}

impl State {
    fn lane(&mut self, lane: Lane) -> Result<&mut Inbound> {
        match lane {
            Lane::Output => Ok(&mut self.output),
            Lane::Errors => Ok(&mut self.errors),
            Lane::Input => Err(violation("a frame on the host's own lane")),
        }
    }

    fn wake_lanes(&mut self) {
        wake(&mut self.output.reader);
        wake(&mut self.errors.reader);
        wake(&mut self.input.writer);
    }

    /// Every message changes something and none may be repeated, so a guest cannot keep the host
    /// busy with frames that mean nothing.
    fn accept(&mut self, message: ToHost) -> Result<()> {
        const REPEATED: &str = "the same message twice";
        match message {
            ToHost::Started { pid } => require(self.pid.replace(pid).is_none(), REPEATED)?,
            ToHost::Connected(at) => require(self.address.replace(at).is_none(), REPEATED)?,
            ToHost::Outcome(answer) => require(self.outcome.replace(answer).is_none(), REPEATED)?,
            ToHost::InputClosed => {
                require(!std::mem::replace(&mut self.input.is_closed, true), REPEATED)?;
            }
            ToHost::LaneEnd(lane) => {
                require(!std::mem::replace(&mut self.lane(lane)?.has_ended, true), REPEATED)?;
            }
            ToHost::Credit(bytes) => {
                let is_owed = (1..=self.input.in_window).contains(&(bytes as usize));
                require(is_owed, "credit for bytes that it was not sent")?;
                self.input.in_window -= bytes as usize;
            }
            ToHost::End => {
                require(self.outcome.is_some(), "the end of a call without its outcome")?;
                (self.output.has_ended, self.errors.has_ended) = (true, true);
            }
            ToHost::AlarmRang => {
                require(self.alarm == Alarm::Set, "word of an alarm that was not set")?;
                self.alarm = Alarm::Rung;
            }
            ToHost::Ready | ToHost::SetupFailed(_) => return Err(violation("a second set-up")),
        }
        self.wake_lanes();
        Ok(())
    }
}

impl Stream {
    pub(crate) fn new(id: u32, request: &Request) -> Self {
        let is_command = matches!(request, Request::Spawn(_));
        let must_be_undone =
            matches!(request, Request::Pack(_) | Request::Unpack { .. } | Request::Write { .. });
        Self { id, is_command, must_be_undone, state: Mutex::default(), news: Notify::new() }
    }

    /// Takes a frame from the guest. Returns whether it was the stream's last.
    pub(crate) fn receive(&self, body: Body<'_>) -> Result<bool> {
        match body {
            Body::Message(bytes) => {
                let message = wire::decode(bytes).map_err(violation)?;
                let is_last = message == ToHost::End;
                lock(&self.state).accept(message)?;
                self.news.notify_waiters();
                Ok(is_last)
            }
            Body::Data(lane, bytes) => {
                let mut state = lock(&self.state);
                let lane = state.lane(lane)?;
                lane.in_window += bytes.len();
                require(!bytes.is_empty() && !lane.has_ended, "an empty or late frame")?;
                require(lane.in_window <= WINDOW, "more data than its window allows")?;
                if !lane.is_discarded {
                    lane.bytes.extend(bytes);
                    wake(&mut lane.reader);
                }
                Ok(false)
            }
        }
    }

    /// Fails whatever still waits. What has arrived can still be read.
    pub(crate) fn fail(&self, reason: Error) {
        let mut state = lock(&self.state);
        state.failure = Some(reason);
        state.wake_lanes();
        self.news.notify_waiters();
    }

    /// Gives a command the result that its guest did not live to send.
    pub(crate) fn end_out_of_memory(&self) {
        let killed = wire::Exit {
            code: 9,
            signalled: true,
            timed_out: false,
            limit: Some(wire::Limit::Memory),
        };
        if self.is_command {
            let mut state = lock(&self.state);
            state.outcome.get_or_insert(Ok(Outcome::Exited(killed)));
            (state.output.has_ended, state.errors.has_ended) = (true, true);
        }
    }

    /// Whether it is a socket that has carried little, as the gateway's are in an idle sandbox.
    pub(crate) fn is_standing_by(&self) -> bool {
        let state = lock(&self.state);
        !self.is_command && state.output.bytes.capacity() < 4096 && state.input.in_window < 4096
    }

    pub(crate) fn has_outcome(&self) -> bool {
        lock(&self.state).outcome.is_some()
    }

    /// Lets the guest report one alarm.
    pub(crate) fn expect_alarm(&self) {
        lock(&self.state).alarm = Alarm::Set;
    }

    pub(crate) fn has_alarm_rung(&self) -> bool {
        lock(&self.state).alarm == Alarm::Rung
    }

    pub(crate) fn is_cancelling(&self) -> bool {
        lock(&self.state).is_cancelling
    }

    /// Returns whether the guest now owes an outcome that it did not owe before.
    pub(crate) fn begin_cancelling(&self) -> bool {
        let mut state = lock(&self.state);
        !std::mem::replace(&mut state.is_cancelling, true) && state.outcome.is_none()
    }

    /// Waits for the command's pid. There is none if the outcome came first.
    pub(crate) async fn started(&self) -> Result<Option<u32>> {
        self.wait_for(|state| (state.pid.is_some() || state.outcome.is_some()).then_some(state.pid))
            .await
    }

    /// Waits for a socket's address. There is none if the outcome came first.
    pub(crate) async fn connected(&self) -> Result<Option<SocketAddrV4>> {
        self.wait_for(|state| state.address.map(Some).or(state.outcome.as_ref().map(|_| None)))
            .await
    }

    pub(crate) async fn outcome(&self) -> Result<Answer> {
        self.wait_for(|state| state.outcome.clone()).await
    }

    async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> Result<T> {
        loop {
            let news = pin!(self.news.notified());
            let found = {
                let state = lock(&self.state);
                find(&state).map(Ok).or_else(|| state.failure.clone().map(Err))
            };
            match found {
                Some(found) => return found,
                None => news.await,
            }
        }
    }

    /// Reads from a lane. Returns the credit to give the guest for it, if any is due.
    pub(crate) fn poll_read(
        &self,
        lane: Lane,
        cx: &Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<Result<Option<u32>>> {
        let mut state = lock(&self.state);
        let failure = state.failure.clone();
        let lane = state.lane(lane)?;
        if lane.bytes.is_empty() && !lane.has_ended {
            lane.reader = Some(cx.waker().clone());
            return failure.map_or(Poll::Pending, |failure| Poll::Ready(Err(failure)));
        }
        let count = lane.bytes.as_slices().0.len().min(into.remaining());
        into.put_slice(&lane.bytes.as_slices().0[..count]);
        lane.bytes.drain(..count);
        let consumed = lane.in_window - lane.bytes.len();
        if consumed < CREDIT_STEP || lane.has_ended {
            return Poll::Ready(Ok(None));
        }
        lane.in_window -= consumed;
        Poll::Ready(Ok(Some(consumed as u32)))
    }

    /// Stops keeping a lane's bytes. Returns whether the guest may still send some.
    pub(crate) fn discard(&self, lane: Lane) -> bool {
        lock(&self.state).lane(lane).is_ok_and(|lane| {
            (lane.bytes, lane.is_discarded) = (VecDeque::new(), true);
            !lane.has_ended
        })
    }

    /// Takes room for up to `wanted` bytes of input. There is none once nobody reads it.
    pub(crate) fn poll_reserve(
        &self,
        wanted: usize,
        cx: &Context<'_>,
    ) -> Poll<Result<Option<usize>>> {
        let mut state = lock(&self.state);
        if state.input.is_closed || state.outcome.is_some() {
            return Poll::Ready(Ok(None));
        }
        state.failure.clone().map_or(Ok(()), Err)?;
        if state.input.in_window == WINDOW {
            state.input.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = wanted.min(WINDOW - state.input.in_window);
        state.input.in_window += count;
        Poll::Ready(Ok(Some(count)))
    }
}
