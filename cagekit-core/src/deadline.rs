//! Deadlines that a pause of the host does not trip.
//!
//! When the host has been stopped, or its thread was busy, its timers fire before it reads the answers
//! that came meanwhile. A plain timeout would then blame a sandbox that had answered in time.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

/// The least time that the host gets to read what has come.
const SHORTEST_CATCH_UP: Duration = Duration::from_millis(10);
/// The time that it gets after a long pause.
pub const LONGEST_CATCH_UP: Duration = Duration::from_secs(1);

/// The host may be held up again while it catches up, but a deadline must come in the end.
const MAX_CATCH_UPS: usize = 3;

/// Waits for `work`, and gives `None` if it is not done within `limit`.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let mut wait = limit;
    for round in 0..=MAX_CATCH_UPS {
        let began = Instant::now();
        if let Ok(result) = tokio::time::timeout(wait, &mut work).await {
            return Some(result);
        }
        let overslept = began.elapsed().saturating_sub(wait);
        if round > 0 && overslept < SHORTEST_CATCH_UP {
            break;
        }
        wait = overslept.clamp(SHORTEST_CATCH_UP, LONGEST_CATCH_UP);
    }
    None
}
