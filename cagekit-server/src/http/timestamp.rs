//! Formats times for responses.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The Unix time of 9999-12-31T23:59:59Z, the last second that RFC 3339 can express.
const MAX_UNIX_SECONDS: u64 = 253_402_300_799;

/// Formats a time as RFC 3339, in UTC and with microseconds.
pub(crate) fn rfc3339(time: SystemTime) -> String {
    // humantime panics outside this range, and a sandbox can give its files any time.
    let latest = UNIX_EPOCH + Duration::from_secs(MAX_UNIX_SECONDS);
    humantime::format_rfc3339_micros(time.clamp(UNIX_EPOCH, latest)).to_string()
}
