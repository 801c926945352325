//! Makes a record from an event, and chains it to the previous record.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::event::Event;
use super::key::{self, Key};
use super::record::{Envelope, Link, ParseError, Record, VERSION};
use crate::{Error, Result};

/// The deepest that a value in a record may be nested. It is below serde_json's limit of 128, so
/// that a record can still be parsed inside another JSON message.
const MAX_NESTING: usize = 100;
/// The last second of the year 9999, where RFC 3339 ends.
const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// A record that is not part of a chain yet. [`seal`](Self::seal) makes it one.
#[derive(Debug, Clone)]
pub struct Draft {
    sandbox: String,
    event: Event,
    key: Option<Key>,
}

/// All of a record's members but the hash, in their stored order.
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
    /// A sink must find `previous`, seal the draft and store the record under one lock. A record
    /// over 32 MiB is refused, and so is one that holds a value nested more than 100 levels deep.
    pub fn seal(&self, previous: Option<&Link>) -> Result<Record> {
        if self.event.nests_deeper_than(MAX_NESTING) {
            return Err(cannot_store(&format!("it nests more than {MAX_NESTING} levels deep")));
        }
        let seq = previous.map_or(0, Link::seq).checked_add(1).ok_or_else(|| {
            Error::audit_failed("the last record has the highest possible seq", "start a new log")
        })?;

        let time = time_now();
        let mut line = serde_json::to_string(&Unhashed {
            version: VERSION,
            seq,
            time: humantime::format_rfc3339_micros(time).to_string(),
            sandbox: &self.sandbox,
            event: &self.event,
            previous: previous.map(Link::hash),
            key_id: self.key_id(),
        })
        .map_err(|error| cannot_store(&error.to_string()))?;

        // Remove the closing brace, and put it back after the hash.
        line.pop();
        let hash = key::hash(&line, self.key.as_ref()).to_hex().to_string();
        line.extend([r#","hash":""#, &hash, r#""}"#]);

        let envelope = Envelope {
            version: VERSION,
            seq,
            time,
            sandbox: self.sandbox.clone(),
            event: self.event.name().to_owned(),
            previous: previous.map(|link| link.hash().to_owned()),
            key_id: self.key_id(),
            hash,
        };
        Record::from_sealed(&line, envelope).map_err(|error| match error {
            ParseError::Malformed(reason) => cannot_store(&reason),
            later_version => later_version.into_error("the record"),
        })
    }

    /// Seals the draft after `tail`. Fails if the draft's key differs from the log's, because no
    /// key could verify such a log.
    pub(super) fn seal_after(&self, tail: Option<&Tail>) -> Result<Record> {
        let Some(tail) = tail else { return self.seal(None) };
        let (cause, cure) = match (&tail.key_id, &self.key_id()) {
            (Some(_), None) => ("the log is keyed and this writer has no key", "set the log's key"),
            (None, Some(_)) => ("the log is not keyed and this writer has a key", "drop the key"),
            (log_key, draft_key) if log_key != draft_key => {
                ("the log has another key", "set the log's key")
            }
            _ => return self.seal(Some(&tail.link)),
        };
        Err(Error::audit_failed(cause, format!("{cure}, or write to a new log")))
    }

    fn key_id(&self) -> Option<String> {
        self.key.as_ref().map(Key::id)
    }
}

/// What a sink must remember of the log's last record, to seal the next one.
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

/// The time in whole microseconds, as it is stored.
fn time_now() -> SystemTime {
    // Clamp the time: formatting panics outside this range, and a wrong clock must not stop the
    // log.
    let since_epoch = UNIX_EPOCH.elapsed().unwrap_or_default().min(LATEST_TIME);
    UNIX_EPOCH + Duration::new(since_epoch.as_secs(), since_epoch.subsec_micros() * 1000)
}

fn cannot_store(reason: &str) -> Error {
    Error::audit_failed(
        format!("the record cannot be stored ({reason})"),
        "pass smaller or simpler arguments",
    )
}
