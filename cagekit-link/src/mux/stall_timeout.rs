//! Limits how long the host waits for the guest in a call that has no timeout of its own.

use std::time::Duration;

use cagekit_core::deadline;
use tokio::time::Instant;

/// The waiting time that each transferred byte adds. At this rate a real transfer never times out,
/// but a guest cannot keep a call alive with a trickle of bytes.
const TIME_PER_BYTE: Duration = Duration::from_micros(10);

/// A budget of waiting time, which progress refills.
///
/// Only time inside [`wait`](Self::wait) counts, so a slow caller does not use it up.
pub(crate) struct StallTimeout {
    remaining: Duration,
    max: Duration,
}

impl StallTimeout {
    pub(crate) fn new(max: Duration) -> Self {
        Self { remaining: max, max }
    }

    /// Waits for a future that depends on the guest. Returns `None` if the budget runs out first.
    pub(crate) async fn wait<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        let started = Instant::now();
        let result = deadline::within(self.remaining, future).await;
        self.remaining = self.remaining.saturating_sub(started.elapsed());
        result
    }

    /// Refills the budget for `bytes` bytes that were transferred.
    pub(crate) fn record_progress(&mut self, bytes: usize) {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        self.extend(TIME_PER_BYTE.saturating_mul(bytes));
    }

    /// Refills the budget, up to its initial size.
    pub(crate) fn extend(&mut self, extra: Duration) {
        self.remaining = self.remaining.saturating_add(extra).min(self.max);
    }
}
