//! Lengths of time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::quantity::Quantity;
use crate::policy::parse::document::{Node, ParseError};
use crate::policy::parse::from_node::{self, FromNode};
use crate::policy::schema::{self, NumberOrText};
use crate::{Error, Result};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

const DURATION: Quantity = Quantity {
    name: "duration",
    cure: "write a number of seconds, or text with one unit, such as \"250ms\", \"30s\" or \"5min\"",
    units: &[
        (&["d", "day", "days"], 86_400 * NANOS_PER_SECOND),
        (&["h", "hr", "hrs", "hour", "hours"], 3_600 * NANOS_PER_SECOND),
        (&["min", "m", "mins", "minute", "minutes"], 60 * NANOS_PER_SECOND),
        (&["s", "", "sec", "secs", "second", "seconds"], NANOS_PER_SECOND),
        (&["ms", "millisecond", "milliseconds"], 1_000_000),
        (&["us", "µs"], 1_000),
        (&["ns"], 1),
    ],
    max: Duration::MAX.as_nanos(),
};

/// A length of time, written as a number of seconds or as text such as `250ms`, `30s` or `5min`.
///
/// ```
/// use std::time::Duration;
///
/// use cagekit_core::policy::Span;
///
/// let span: Span = "1.5h".parse()?;
/// assert_eq!(span.duration(), Duration::from_secs(5400));
/// assert_eq!(span.to_string(), "90min");
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, schemars::JsonSchema)]
#[schemars(with = "NumberOrText", transform = schema::keep_first_paragraph)]
pub struct Span(Duration);

impl Span {
    /// The length of time.
    pub const fn duration(self) -> Duration {
        self.0
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let nanos = DURATION.parse(text)?;
        // The casts cannot truncate, because `DURATION.max` is the longest `Duration`.
        let seconds = (nanos / NANOS_PER_SECOND) as u64;
        let subsecond_nanos = (nanos % NANOS_PER_SECOND) as u32;
        Ok(Self(Duration::new(seconds, subsecond_nanos)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        DURATION.print(self.0.as_nanos(), f)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromNode for Span {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        from_node::parse_scalar(&node, key, "a duration, such as \"30s\"", str::parse)
    }
}

/// A value that a method accepts as a length of time: a [`Duration`], a [`Span`], or text such as
/// `"30s"`.
///
/// ```
/// # use cagekit_core::policy::IntoDuration;
/// assert_eq!("2min".into_duration()?, std::time::Duration::from_secs(120));
/// # Ok::<(), cagekit_core::Error>(())
/// ```
pub trait IntoDuration {
    /// The duration, or an [`Error::Config`] if it is negative, too large or unreadable.
    fn into_duration(self) -> Result<Duration>;
}

impl IntoDuration for Duration {
    fn into_duration(self) -> Result<Duration> {
        Ok(self)
    }
}

impl IntoDuration for Span {
    fn into_duration(self) -> Result<Duration> {
        Ok(self.0)
    }
}

impl IntoDuration for &str {
    fn into_duration(self) -> Result<Duration> {
        self.parse().map(Span::duration)
    }
}

impl IntoDuration for String {
    fn into_duration(self) -> Result<Duration> {
        self.as_str().into_duration()
    }
}
