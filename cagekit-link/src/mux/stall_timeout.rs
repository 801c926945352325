//! The host's own deadline for a call that has no timeout.

use std::time::Duration;

use cagekit_core::deadline;
use tokio::time::Instant;

/// Each byte moved buys this much more waiting, so any real transfer goes on and a trickle does not.
const PER_BYTE: Duration = Duration::from_micros(10);

/// How much longer a call will wait on the guest. Time spent on the caller's side does not count.
pub(crate) struct Patience {
    left: Duration,
    most: Duration,
}

impl Patience {
    pub(crate) fn new(most: Duration) -> Self {
        Self { left: most, most }
    }

    /// Returns `None` if patience ran out first.
    pub(crate) async fn wait<T>(&mut self, guest: impl Future<Output = T>) -> Option<T> {
        let started = Instant::now();
        let result = deadline::within(self.left, guest).await;
        self.left = self.left.saturating_sub(started.elapsed());
        result
    }

    pub(crate) fn reward(&mut self, bytes: usize) {
        self.extend(PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX)));
    }

    pub(crate) fn extend(&mut self, earned: Duration) {
        self.left = self.left.saturating_add(earned).min(self.most);
    }
}
