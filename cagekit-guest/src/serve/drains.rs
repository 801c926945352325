//! Reads and discards the data of pipes and sockets that no call uses any more, but that a process
//! may still write to.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::stream::Outbox;

/// Beyond this many drains the oldest is closed, so that they cannot use up the guest's
/// descriptors.
const MAX_DRAINS: usize = 512;

/// How long a socket goes on accepting data after its call has ended.
const SOCKET_LINGER: Duration = Duration::from_secs(1);

struct Drain {
    fd: OwnedFd,
    /// If data still arrives after this time, the descriptor is closed so that the writer fails.
    deadline: Option<Instant>,
}

/// The pipes and sockets that are being drained, oldest first.
#[derive(Default)]
pub(super) struct Drains(VecDeque<Drain>);

impl Drains {
    /// Keeps a command's output pipe open. If it were closed, `SIGPIPE` would kill any background
    /// job that prints.
    pub(super) fn add_pipe(&mut self, pipe: OwnedFd) {
        self.add(Drain { fd: pipe, deadline: None });
    }

    /// Keeps a socket open for now. Closing a TCP socket with unread data resets the connection,
    /// and the peer could lose the last bytes sent to it. The deadline ensures that a peer that
    /// keeps writing still learns that nobody is reading.
    pub(super) fn add_socket(&mut self, socket: OwnedFd) {
        self.add(Drain { fd: socket, deadline: Some(Instant::now() + SOCKET_LINGER) });
    }

    fn add(&mut self, drain: Drain) {
        if self.0.len() == MAX_DRAINS {
            self.0.pop_front();
        }
        self.0.push_back(drain);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &OwnedFd> {
        self.0.iter().map(|drain| &drain.fd)
    }

    /// Discards one read's worth of data from each drain, and closes those that are finished.
    pub(super) fn drain(&mut self, outbox: &mut Outbox) {
        self.0.retain(|drain| match outbox.discard_from(&drain.fd) {
            Ok(1..) => drain.deadline.is_none_or(|deadline| Instant::now() < deadline),
            Err(Errno::AGAIN) => true,
            Ok(0) | Err(_) => false,
        });
    }
}
