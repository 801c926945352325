//! A stored record, and how to read one.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;

use super::event::Event;
use super::key::{self, Key};
use crate::text::quoted;
use crate::{Error, Result};

pub(super) const VERSION: u32 = 1;
/// How every line of this version starts.
pub(super) const LINE_START: &str = r#"{"version":1,"seq":"#;
pub(super) const MAX_LINE_BYTES: usize = 32 << 20;

/// One entry of a log. Cloning it is cheap.
///
/// It serializes as the stored object, and displays as one line that is safe in a terminal.
#[derive(Clone)]
pub struct Record(Arc<Parsed>);

struct Parsed {
    line: Arc<str>,
    envelope: Envelope,
    event: Event,
}

/// The members that every record has, whatever its event.
#[derive(Deserialize)]
struct Envelope {
    version: u32,
    seq: u64,
    #[serde(deserialize_with = "rfc3339")]
    time: SystemTime,
    sandbox: String,
    event: String,
    previous: Option<String>,
    key_id: Option<String>,
    hash: String,
}

impl Record {
    /// Reads a stored line. Only a [`Verifier`](super::Verifier) checks its hash.
    pub fn parse(line: &str) -> Result<Self> {
        Self::from_bytes(line.trim_end_matches('\n').as_bytes()).map_err(|e| e.at("the line"))
    }

    pub(super) fn from_bytes(line: &[u8]) -> Result<Self, Unreadable> {
        if line.len() > MAX_LINE_BYTES {
            return Err(Unreadable::malformed("it is over 32 MiB"));
        }
        let line = str::from_utf8(line).map_err(Unreadable::malformed)?;
        // The version comes first, since nothing else is known about a later one.
        match leading_version(line) {
            Some(VERSION) => {}
            Some(later) if later > VERSION => return Err(Unreadable::LaterVersion(later)),
            _ => return Err(Unreadable::malformed("it does not start with a format version")),
        }
        let envelope: Envelope = serde_json::from_str(line).map_err(Unreadable::malformed)?;
        if before_hash(line, &envelope.hash).is_none() {
            return Err(Unreadable::malformed("it does not end with a hash"));
        }
        let event = serde_json::from_str(line).map_err(Unreadable::malformed)?;
        Ok(Self(Arc::new(Parsed { line: line.into(), envelope, event })))
    }

    /// The version of the stored format.
    pub fn version(&self) -> u32 {
        self.0.envelope.version
    }

    /// The record's place in its log, from 1.
    pub fn seq(&self) -> u64 {
        self.0.envelope.seq
    }

    /// When the record was sealed, by the writer's clock, to the microsecond.
    pub fn time(&self) -> SystemTime {
        self.0.envelope.time
    }

    /// The id of the sandbox.
    pub fn sandbox(&self) -> &str {
        &self.0.envelope.sandbox
    }

    /// What happened.
    pub fn event(&self) -> &Event {
        &self.0.event
    }

    /// The hash of the record before this one. The first record of a log has none.
    pub fn previous(&self) -> Option<&str> {
        self.0.envelope.previous.as_deref()
    }

    /// The record's hash, in hex.
    pub fn hash(&self) -> &str {
        &self.0.envelope.hash
    }

    /// The end of a chain whose last record is this one.
    pub fn link(&self) -> Link {
        Link::new(self.seq(), self.hash())
    }

    /// The exact stored line, without a newline. The hash is over these bytes, so store these.
    pub fn as_json(&self) -> &str {
        &self.0.line
    }

    pub(super) fn shared_line(&self) -> Arc<str> {
        Arc::clone(&self.0.line)
    }

    pub(super) fn event_name(&self) -> &str {
        &self.0.envelope.event
    }

    pub(super) fn key_id(&self) -> Option<&str> {
        self.0.envelope.key_id.as_deref()
    }

    pub(super) fn matches_its_hash(&self, key: Option<&Key>) -> bool {
        let computed = before_hash(self.as_json(), self.hash()).map(|text| key::hash(text, key));
        // `blake3::Hash` compares in constant time.
        blake3::Hash::from_hex(self.hash()).is_ok_and(|stated| computed == Some(stated))
    }
}

fn leading_version(line: &str) -> Option<u32> {
    let (version, _) = line.strip_prefix(r#"{"version":"#)?.split_once(',')?;
    version.parse().ok()
}

/// What comes before the final `,"hash":"..."}`.
fn before_hash<'a>(line: &'a str, hash: &str) -> Option<&'a str> {
    // One spelling only, because no hash covers these characters.
    if hash.len() != 64 || !hash.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    line.strip_suffix(r#""}"#)?.strip_suffix(hash)?.strip_suffix(r#","hash":""#)
}

fn rfc3339<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
    humantime::parse_rfc3339(&String::deserialize(from)?).map_err(de::Error::custom)
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Record").field(&self.as_json()).finish()
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut line = serde_json::Deserializer::from_str(self.as_json());
        to.collect_map(line.deserialize_map(MembersInOrder).map_err(ser::Error::custom)?)
    }
}

/// A `Value` would sort the members, and a record is only valid with `hash` last.
struct MembersInOrder;

impl<'de> de::Visitor<'de> for MembersInOrder {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// The end of a chain: the `seq` and hash of its last record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    seq: u64,
    hash: String,
}

impl Link {
    /// Makes a link from a `seq` and a hash that were kept.
    pub fn new(seq: u64, hash: impl Into<String>) -> Self {
        Self { seq, hash: hash.into().to_ascii_lowercase() }
    }

    /// The last record's `seq`.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// The last record's hash, in hex.
    pub fn hash(&self) -> &str {
        &self.hash
    }
}

/// Why a line is not a record.
pub(super) enum Unreadable {
    LaterVersion(u32),
    /// Holds a reason that is safe to print.
    Malformed(String),
}

impl Unreadable {
    fn malformed(why: impl fmt::Display) -> Self {
        Self::Malformed(quoted(&why.to_string()))
    }

    /// The error, with `place` as its subject.
    pub(super) fn at(self, place: &str) -> Error {
        match self {
            Self::LaterVersion(version) => Error::audit_failed(
                format!("{place} has format version {version}, and this release reads {VERSION}"),
                "upgrade cagekit",
            ),
            Self::Malformed(why) => Error::audit_failed(
                format!("{place} is not a cagekit audit record ({why})"),
                "name a cagekit log, or if this is one, keep it as evidence and start another",
            ),
        }
    }
}
