//! Catches the signals that this process handles on the command's behalf.

use std::task::Poll;

use cagekit::Result;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::host::host_error;

const RELAYED_SIGNALS: [Signal; 9] = [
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

pub(super) struct Signals {
    listeners: Vec<(Signal, unix::Signal)>,
}

impl Signals {
    /// Starts to catch the signals. A signal that was inherited as ignored, as under `nohup`, stays
    /// ignored.
    pub(super) fn listen() -> Result<Self> {
        let ignored_mask = ignored_signal_mask().unwrap_or(0);

        let mut listeners = Vec::new();
        for signal in RELAYED_SIGNALS {
            let is_ignored = ignored_mask & (1 << (signal.as_raw() - 1)) != 0;
            if !is_ignored {
                let listener = unix::signal(SignalKind::from_raw(signal.as_raw()))
                    .map_err(host_error("listening for signals"))?;
                listeners.push((signal, listener));
            }
        }
        Ok(Self { listeners })
    }

    /// Whether this signal is caught, rather than ignored.
    pub(super) fn is_caught(&self, signal: Signal) -> bool {
        self.listeners.iter().any(|(caught, _)| *caught == signal)
    }

    /// Waits for the next signal.
    pub(super) async fn next(&mut self) -> Signal {
        std::future::poll_fn(|cx| {
            for (signal, listener) in &mut self.listeners {
                if listener.poll_recv(cx).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// Reads which signals this process ignores. Bit 0 stands for signal 1.
fn ignored_signal_mask() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
