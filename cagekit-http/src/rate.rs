//! A token bucket that holds one second's worth.

use std::sync::Mutex;
use std::time::Instant;

use cagekit_core::sync::lock;

/// A cap on requests in a second.
#[derive(Debug)]
pub struct Rate {
    per_second: f64,
    left: Mutex<(f64, Instant)>,
}

impl Rate {
    /// It starts full.
    pub fn new(per_second: u32) -> Self {
        let per_second = f64::from(per_second);
        Self { per_second, left: Mutex::new((per_second, Instant::now())) }
    }

    /// Counts one request, if there is room for it.
    pub fn try_take(&self) -> bool {
        let (left, counted) = &mut *lock(&self.left);
        let now = Instant::now();
        let earned = now.duration_since(*counted).as_secs_f64() * self.per_second;
        (*left, *counted) = ((*left + earned).min(self.per_second), now);
        let has_one = *left >= 1.0;
        if has_one {
            *left -= 1.0;
        }
        has_one
    }
}
