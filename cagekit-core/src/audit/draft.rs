//! Making a record.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::event::Event;
use super::key::{self, Key};
use super::record::{Link, Record, Unreadable, VERSION};
use crate::{Error, Result};

/// Below serde_json's limit of 128, with room for whatever carries a record.
const MAX_NESTING: usize = 100;
/// The last second of the year 9999, where RFC 3339 ends.
const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// A record that has no place in a chain yet.
#[derive(Debug, Clone)]
pub struct Draft {
    sandbox: String,
    event: Event,
    key: Option<Key>,
}

/// A record's members in their stored order, all but the hash.
#[derive(Serialize)]
struct Unhashed<'a> {
    version: u32,
    seq: u64,
    time: String,
    sandbox: &'a str,
    #[serde(flatten)]
    event: &'a Event,
    previous: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<String>,
}

impl Draft {
    /// Drafts a record of `event` for the sandbox whose id is `sandbox`.
    pub fn new(sandbox: &str, event: Event, key: Option<&Key>) -> Self {
        Self { sandbox: sandbox.to_owned(), event, key: key.cloned() }
    }

    /// Makes the record that follows `previous`, or the first record of a log.
    ///
    /// A sink finds `previous`, seals and stores under one lock. A record over 32 MiB is refused,
    /// and so is one that holds a value nested more than 100 levels deep.
    pub fn seal(&self, previous: Option<&Link>) -> Result<Record> {
        if self.event.nests_deeper_than(MAX_NESTING) {
            return Err(unstorable(&format!("it nests more than {MAX_NESTING} levels deep")));
        }
        let seq = previous.map_or(0, Link::seq).checked_add(1).ok_or_else(|| {
            Error::audit_failed("the last record has the highest possible seq", "start a new log")
        })?;
        let mut line = serde_json::to_string(&Unhashed {
            version: VERSION,
            seq,
            time: now(),
            sandbox: &self.sandbox,
            event: &self.event,
            previous: previous.map(Link::hash),
            key_id: self.key_id(),
        })
        .map_err(|error| unstorable(&error.to_string()))?;

        line.pop(); // The closing brace, which moves behind the hash.
        let hash = key::hash(&line, self.key.as_ref());
        line.extend([r#","hash":""#, &hash.to_hex(), r#""}"#]);

        // Going through the reader means that nothing unreadable is ever stored.
        Record::from_bytes(line.as_bytes()).map_err(|unreadable| match unreadable {
            Unreadable::Malformed(why) => unstorable(&why),
            later => later.at("the record"),
        })
    }

    /// Seals after `tail`, unless that would mix keys: no key could verify such a log.
    pub(super) fn seal_after(&self, tail: Option<&Tail>) -> Result<Record> {
        let Some(tail) = tail else { return self.seal(None) };
        let (cause, cure) = match (&tail.key_id, &self.key_id()) {
            (Some(_), None) => ("the log is keyed and this writer has no key", "set the log's key"),
            (None, Some(_)) => ("the log is not keyed and this writer has a key", "drop the key"),
            (theirs, ours) if theirs != ours => ("the log has another key", "set the log's key"),
            _ => return self.seal(Some(&tail.link)),
        };
        Err(Error::audit_failed(cause, format!("{cure}, or write to a new log")))
    }

    fn key_id(&self) -> Option<String> {
        self.key.as_ref().map(Key::id)
    }
}

/// What a sink must remember of its last record.
#[derive(Debug, Clone)]
pub(super) struct Tail {
    link: Link,
    key_id: Option<String>,
}

impl Tail {
    pub(super) fn of(record: &Record) -> Self {
        Self { link: record.link(), key_id: record.key_id().map(str::to_owned) }
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }
}

fn now() -> String {
    // Formatting panics outside this range, and a wrong clock must not stop the log.
    let time = SystemTime::now().clamp(UNIX_EPOCH, UNIX_EPOCH + LATEST_TIME);
    humantime::format_rfc3339_micros(time).to_string()
}

fn unstorable(why: &str) -> Error {
    Error::audit_failed(
        format!("the record cannot be stored ({why})"),
        "pass smaller or simpler arguments",
    )
}
