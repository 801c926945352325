//! Pipes and sockets that no call reads any more, and that a process may still write to.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use super::stream::Outbox;

/// Past this many the oldest are closed, so that they cannot use up the guest's descriptors.
const MOST: usize = 512;

const LINGER: Duration = Duration::from_secs(1);

/// Each has the time after which a write to it should fail, if there is one.
#[derive(Default)]
pub(super) struct Leftovers(VecDeque<(OwnedFd, Option<Instant>)>);

impl Leftovers {
    /// Closing it would kill a background job that prints.
    pub(super) fn keep_pipe(&mut self, pipe: Option<OwnedFd>) {
        pipe.into_iter().for_each(|pipe| self.keep(pipe, None));
    }

    /// Closing it with bytes unread would reset it, and its peer could lose the last ones sent. A
    /// peer that goes on writing must still learn that nobody reads.
    pub(super) fn keep_socket(&mut self, socket: OwnedFd) {
        self.keep(socket, Some(Instant::now() + LINGER));
    }

    fn keep(&mut self, source: OwnedFd, until: Option<Instant>) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((source, until));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &OwnedFd> {
        self.0.iter().map(|(source, _)| source)
    }

    /// Drops what has been written to them, and closes those that are done with.
    pub(super) fn drain(&mut self, out: &mut Outbox) {
        self.0.retain(|(source, until)| match out.discard_from(source) {
            Ok(1..) => until.is_none_or(|until| Instant::now() < until),
            ended => ended == Err(rustix::io::Errno::AGAIN),
        });
    }
}
