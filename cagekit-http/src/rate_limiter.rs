//! Limits how many requests are made in a second.

use std::sync::Mutex;
use std::time::Instant;

use cagekit_core::sync::lock;

/// A token bucket that holds one second's worth of requests.
///
/// ```
/// let limiter = cagekit_http::RateLimiter::new(1);
/// assert!(limiter.try_acquire());
/// ```
#[derive(Debug)]
pub struct RateLimiter {
    per_second: f64,
    bucket: Mutex<Bucket>,
}

#[derive(Debug)]
struct Bucket {
    available: f64,
    refilled_at: Instant,
}

impl RateLimiter {
    /// Creates a limiter whose bucket is full, so a burst of `per_second` requests passes at once.
    pub fn new(per_second: u32) -> Self {
        let per_second = f64::from(per_second);
        let bucket = Bucket { available: per_second, refilled_at: Instant::now() };
        Self { per_second, bucket: Mutex::new(bucket) }
    }

    /// Counts one request. Returns `false`, and counts nothing, if the request is over the limit.
    pub fn try_acquire(&self) -> bool {
        let mut bucket = lock(&self.bucket);

        let now = Instant::now();
        let refill = now.duration_since(bucket.refilled_at).as_secs_f64() * self.per_second;
        bucket.available = (bucket.available + refill).min(self.per_second);
        bucket.refilled_at = now;

        let is_allowed = bucket.available >= 1.0;
        if is_allowed {
            bucket.available -= 1.0;
        }
        is_allowed
    }
}
