//! The signals that this process takes on the command's behalf.

use std::task::Poll;

use cagekit::Result;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

const TAKEN: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::ALARM,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
    Signal::WINCH,
];

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// One that the caller has ignored, as `nohup` does, stays ignored.
    pub(super) fn listen() -> Result<Self> {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored =
            ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
        let wanted = TAKEN.into_iter().filter(|signal| ignored >> (signal.as_raw() - 1) & 1 == 0);
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        wanted
            .map(listen)
            .collect::<std::io::Result<_>>()
            .map(Self)
            .map_err(crate::failed("listening for signals"))
    }

    pub(super) async fn next(&mut self) -> Signal {
        std::future::poll_fn(|cx| {
            let mut ready = self
                .0
                .iter_mut()
                .filter_map(|(signal, it)| it.poll_recv(cx).is_ready().then_some(*signal));
            ready.next().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
