//! Timeouts that do not expire merely because the host process was paused.
//!
//! When the host process has been stopped, or its thread was busy, its timers fire before it reads
//! the replies that arrived meanwhile. A plain timeout would then blame a sandbox that had replied
//! in time. So an expired timer is followed by a short catch-up period, in which the host reads
//! those replies.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

/// The shortest catch-up period.
const SHORTEST_CATCH_UP: Duration = Duration::from_millis(10);
/// The longest catch-up period, which follows a long pause.
pub const LONGEST_CATCH_UP: Duration = Duration::from_secs(1);

/// The most catch-up periods for one deadline. The host may be paused again while it catches up,
/// but the deadline must expire in the end.
const MAX_CATCH_UPS: usize = 3;

/// Waits for `work`, and returns `None` if it does not finish within `limit` and the catch-up.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let mut wait = limit;
    for round in 0..=MAX_CATCH_UPS {
        let started = Instant::now();
        if let Ok(result) = tokio::time::timeout(wait, &mut work).await {
            return Some(result);
        }

        let timer_delay = started.elapsed().saturating_sub(wait);
        if round > 0 && timer_delay < SHORTEST_CATCH_UP {
            break;
        }
        wait = timer_delay.clamp(SHORTEST_CATCH_UP, LONGEST_CATCH_UP);
    }
    None
}
