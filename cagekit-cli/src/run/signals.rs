//! Catches the signals that this process handles on the command's behalf.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use cagekit::Result;
use rustix::process::Signal;
use signal_hook::flag::register_usize;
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

// The values of `Signals::latest_request`.
const STOP: usize = 0;
const CONTINUE: usize = 1;

pub(crate) struct Signals {
    listeners: Vec<(Signal, unix::Signal)>,
    /// Whether this process was last asked to stop or to continue. The handlers set it, because
    /// `SIGCONT` can arrive before [`next`](Self::next) has returned the `SIGTSTP` that it undoes.
    latest_request: Arc<AtomicUsize>,
}

impl Signals {
    /// Starts to catch the signals. A signal that was inherited as ignored, as under `nohup`, stays
    /// ignored.
    pub(crate) fn listen() -> Result<Self> {
        Self::listen_except(&[])
    }

    /// Like [`listen`](Self::listen), but leaves some signals to act on this process as usual.
    pub(crate) fn listen_except(exceptions: &[Signal]) -> Result<Self> {
        let ignored_mask = ignored_signal_mask().unwrap_or(0);

        let mut listeners = Vec::new();
        for signal in RELAYED_SIGNALS {
            let is_ignored = ignored_mask & (1 << (signal.as_raw() - 1)) != 0;
            if !is_ignored && !exceptions.contains(&signal) {
                let listener = unix::signal(SignalKind::from_raw(signal.as_raw()))
                    .map_err(host_error("listening for signals"))?;
                listeners.push((signal, listener));
            }
        }

        let signals = Self { listeners, latest_request: Arc::default() };
        signals.record_request(Signal::CONT, CONTINUE)?;
        if signals.is_caught(Signal::TSTP) {
            signals.record_request(Signal::TSTP, STOP)?;
        }
        Ok(signals)
    }

    fn record_request(&self, signal: Signal, request: usize) -> Result<()> {
        register_usize(signal.as_raw(), Arc::clone(&self.latest_request), request)
            .map_err(host_error("listening for signals"))?;
        Ok(())
    }

    /// Records a request to stop that did not come as a signal, such as a key in raw mode.
    pub(super) fn note_request_to_stop(&self) {
        self.latest_request.store(STOP, Ordering::SeqCst);
    }

    /// Whether `SIGCONT` has arrived since the latest request to stop.
    pub(super) fn was_continued(&self) -> bool {
        self.latest_request.load(Ordering::SeqCst) == CONTINUE
    }

    /// Whether this signal is caught, rather than ignored.
    pub(super) fn is_caught(&self, signal: Signal) -> bool {
        self.listeners.iter().any(|(caught, _)| *caught == signal)
    }

    /// Waits for the next signal.
    pub(crate) async fn next(&mut self) -> Signal {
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
