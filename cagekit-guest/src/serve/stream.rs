//! A call's end of its stream: the flow control, and the bytes on their way out.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;

use crate::wire::{self, CREDIT_STEP, GREETING, Lane, MAX_CHUNK, ToHost, WINDOW};

/// Frames that the host has yet to take. The lanes' windows bound its size.
pub(super) struct Outbox {
    to_host: OwnedFd,
    bytes: Vec<u8>,
    sent: usize,
    scratch: Vec<u8>,
}

impl Outbox {
    pub(super) fn new(to_host: OwnedFd) -> Self {
        Self { to_host, bytes: GREETING.to_vec(), sent: 0, scratch: vec![0; MAX_CHUNK] }
    }

    pub(super) fn send(&mut self, stream: u32, message: &ToHost) {
        wire::put_message(&mut self.bytes, stream, message);
    }

    /// The descriptor to wait on, if frames are left over.
    pub(super) fn blocked_on(&self) -> Option<&OwnedFd> {
        (!self.bytes.is_empty()).then_some(&self.to_host)
    }

    /// Writes as much as the host will take now.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            match rustix::io::write(&self.to_host, &self.bytes[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(errno) => return Err(errno.into()),
            }
        }
        if self.sent * 2 >= self.bytes.len() {
            self.bytes.drain(..self.sent);
            self.sent = 0;
        }
        Ok(())
    }

    /// Gives back the memory that a burst took.
    pub(super) fn shrink(&mut self) {
        self.bytes.shrink_to(4096);
    }

    /// The `count` bytes that [`Port::send_from`] has just sent.
    pub(super) fn last_sent(&self, count: usize) -> &[u8] {
        self.scratch.get(..count).unwrap_or_default()
    }

    /// Reads from `source` and drops the bytes. Returns how many there were.
    pub(super) fn discard_from(&mut self, source: &OwnedFd) -> Result<usize, Errno> {
        rustix::io::read(source, &mut self.scratch[..])
    }
}

/// If the write fails, so will the next flush.
fn offer(to_host: &OwnedFd, unsent: &mut Vec<u8>, to: (u32, Lane), bytes: &[u8]) {
    wire::offer_data(unsent, to, bytes, |parts| rustix::io::writev(to_host, parts).unwrap_or(0));
}

/// The flow control of one stream.
pub(super) struct Port {
    pub(super) stream: u32,
    output_credit: usize,
    errors_credit: usize,
    input: VecDeque<u8>,
    input_ended: bool,
    unacknowledged: usize,
}

impl Port {
    pub(super) fn new(stream: u32) -> Self {
        Self {
            stream,
            output_credit: WINDOW,
            errors_credit: WINDOW,
            input: VecDeque::new(),
            input_ended: false,
            unacknowledged: 0,
        }
    }

    /// How many bytes may be sent on a lane now.
    pub(super) fn credit(&self, lane: Lane) -> usize {
        if lane == Lane::Errors { self.errors_credit } else { self.output_credit }
    }

    fn credit_mut(&mut self, lane: Lane) -> &mut usize {
        if lane == Lane::Errors { &mut self.errors_credit } else { &mut self.output_credit }
    }

    pub(super) fn grant(&mut self, lane: Lane, bytes: u32) {
        *self.credit_mut(lane) = self.credit(lane).saturating_add(bytes as usize);
    }

    /// Sends bytes that the caller has checked against [`credit`](Self::credit).
    pub(super) fn send(&mut self, out: &mut Outbox, lane: Lane, bytes: &[u8]) {
        *self.credit_mut(lane) = self.credit(lane).saturating_sub(bytes.len());
        offer(&out.to_host, &mut out.bytes, (self.stream, lane), bytes);
    }

    /// Sends up to `most` bytes from `source`. Returns 0 at its end, and `AGAIN` without credit.
    pub(super) fn send_from(
        &mut self,
        out: &mut Outbox,
        lane: Lane,
        source: impl AsFd,
        most: usize,
    ) -> Result<usize, Errno> {
        let room = self.credit(lane).min(most).min(MAX_CHUNK);
        if room == 0 {
            return Err(Errno::AGAIN);
        }
        let count = rustix::io::read(source, &mut out.scratch[..room])?;
        *self.credit_mut(lane) -= count;
        offer(&out.to_host, &mut out.bytes, (self.stream, lane), &out.scratch[..count]);
        Ok(count)
    }

    /// Keeps what `sink` does not take at once. If a write to it fails, so will the next.
    pub(super) fn push_input(&mut self, out: &mut Outbox, bytes: &[u8], sink: Option<&OwnedFd>) {
        let sink = sink.filter(|_| self.input.is_empty());
        let taken = sink.and_then(|sink| rustix::io::write(sink, bytes).ok()).unwrap_or(0);
        self.acknowledge(out, taken);
        self.input.extend(&bytes[taken..]);
    }

    pub(super) fn end_input(&mut self) {
        self.input_ended = true;
    }

    pub(super) fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    /// All of the input that is waiting.
    pub(super) fn input(&mut self) -> &[u8] {
        self.input.make_contiguous()
    }

    /// As much of it as lies in one piece.
    pub(super) fn some_input(&self) -> &[u8] {
        self.input.as_slices().0
    }

    /// Exactly this much of it, if that has come.
    pub(super) fn first_input(&mut self, count: usize) -> Option<&[u8]> {
        if self.some_input().len() < count {
            self.input.make_contiguous();
        }
        self.some_input().get(..count)
    }

    pub(super) fn has_input_ended(&self) -> bool {
        self.input_ended
    }

    pub(super) fn consume_input(&mut self, out: &mut Outbox, count: usize) {
        self.input.drain(..count);
        self.acknowledge(out, count);
    }

    fn acknowledge(&mut self, out: &mut Outbox, count: usize) {
        self.unacknowledged += count;
        if self.unacknowledged >= CREDIT_STEP {
            out.send(self.stream, &ToHost::Credit(std::mem::take(&mut self.unacknowledged) as u32));
        }
    }

    /// Writes waiting input to `sink`. Returns whether all of the input has now been written.
    pub(super) fn write_input(&mut self, out: &mut Outbox, sink: impl AsFd) -> Result<bool, Errno> {
        while self.has_input() {
            match rustix::io::write(&sink, self.input.as_slices().0) {
                Err(Errno::AGAIN) => break,
                written => self.consume_input(out, written?),
            }
        }
        Ok(self.input_ended && !self.has_input())
    }
}
