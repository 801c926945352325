//! Conversions between the library's values and the API's messages.
//!
//! Most are `From` and `TryFrom` implementations, in a file for their subject. A conversion fails only
//! for a value that the other side should not have sent.

mod commands;
mod errors;
mod files;
mod sandboxes;

use std::time::{Duration, SystemTime};

use cagekit_core::{Error, Result};
use cagekit_link::archive::system_time;

pub use self::commands::limit_from_proto;
pub use self::errors::{CODE_KEY, attach_details, details_of};
pub use self::sandboxes::{enforcement_from_proto, enforcement_to_proto};

/// The longest duration that Protocol Buffers allows, which is 10,000 years.
const MAX_SECONDS: u64 = 315_576_000_000;

/// Converts a duration. One that is too long for a message means "never" anyway, and is shortened.
pub fn duration_to_proto(duration: Duration) -> prost_types::Duration {
    let seconds = duration.as_secs().min(MAX_SECONDS) as i64;
    prost_types::Duration { seconds, nanos: duration.subsec_nanos() as i32 }
}

/// Converts a duration that may be unset. Fails if it is negative or too long.
pub fn duration_from_proto(duration: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    let Some(duration) = duration else { return Ok(None) };
    match (u64::try_from(duration.seconds), u32::try_from(duration.nanos)) {
        (Ok(seconds @ ..=MAX_SECONDS), Ok(nanos)) => Ok(Some(Duration::new(seconds, nanos))),
        _ => Err(Error::invalid_argument("a duration is negative or too long", "correct it")),
    }
}

/// Converts a time. One that this machine cannot hold becomes the Unix epoch.
pub fn time_from_proto(time: prost_types::Timestamp) -> SystemTime {
    system_time((time.seconds, time.nanos.unsigned_abs()))
}

/// Parses a field that holds JSON.
pub fn parse_json(text: &str) -> Result<serde_json::Value> {
    serde_json::from_str(text).map_err(|error| {
        Error::invalid_argument(format!("a field is not JSON ({error})"), "upgrade cagekit")
    })
}

/// Returns a field that a message must have.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::invalid_argument(format!("`{name}` is missing"), "set it"))
}

/// Converts a field whose values must fit in 16 bits, such as a port.
pub fn to_u16(value: u32, name: &str) -> Result<u16> {
    u16::try_from(value)
        .map_err(|_| Error::invalid_argument(format!("`{name}` is {value}"), "give up to 65535"))
}
