//! A stored record, and the parser for its line of JSON.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;

use super::event::Event;
use super::key::{self, Key};
use crate::text::quoted;
use crate::{Error, Result};

/// The version of the stored format that this release reads and writes.
pub(super) const VERSION: u32 = 1;
/// How every line of this version starts.
pub(super) const LINE_START: &str = r#"{"version":1,"seq":"#;
/// The longest line that a record may have.
pub(super) const MAX_LINE_BYTES: usize = 32 << 20;
/// How the keys start to which serde_json's optional features give a meaning.
const RESERVED_KEY_START: &str = "$serde_json::private";
/// The length of a BLAKE3 hash in hex.
const HASH_HEX_DIGITS: usize = 64;

/// One entry of a log. Cloning it is cheap.
///
/// A record serialises as the stored JSON object. It displays as one line that is safe to print in
/// a terminal.
///
/// # Example
///
/// ```
/// # use cagekit_core::audit::{Draft, Event, Record};
/// let first = Draft::new("build-7", Event::closed("idle".into()), None).seal(None)?;
/// let draft = Draft::new("build-8", Event::closed("done".into()), None);
/// let second = draft.seal(Some(&first.link()))?;
///
/// // Store the exact line, and parse it to get the record back.
/// let record = Record::parse(second.as_json())?;
/// assert_eq!(record.seq(), 2);
/// assert_eq!(record.sandbox(), "build-8");
/// assert_eq!(record.previous(), Some(first.hash()));
/// assert!(matches!(record.event(), Event::Closed { reason, .. } if reason == "done"));
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Record(Arc<Parsed>);

/// A record's exact line, and the values that were parsed from it.
struct Parsed {
    line: Arc<str>,
    envelope: Envelope,
    /// A record that was sealed in this process is parsed only if its event is asked for.
    event: OnceLock<Event>,
}

/// The members that every record has, whatever its event.
#[derive(Deserialize)]
pub(super) struct Envelope {
    pub(super) version: u32,
    pub(super) seq: u64,
    #[serde(deserialize_with = "deserialize_rfc3339")]
    pub(super) time: SystemTime,
    pub(super) sandbox: String,
    pub(super) event: String,
    pub(super) previous: Option<String>,
    pub(super) key_id: Option<String>,
    pub(super) hash: String,
}

impl Record {
    /// Parses a stored line. This does not check the hash: use a [`Verifier`](super::Verifier) for
    /// that.
    pub fn parse(line: &str) -> Result<Self> {
        let line = line.trim_end_matches('\n');
        Self::from_bytes(line.as_bytes()).map_err(|error| error.into_error("the line"))
    }

    pub(super) fn from_bytes(line: &[u8]) -> Result<Self, ParseError> {
        if line.len() > MAX_LINE_BYTES {
            return Err(ParseError::malformed("it is over 32 MiB"));
        }
        let line = str::from_utf8(line).map_err(ParseError::malformed)?;

        // Check the version first, because a later version may have any other layout.
        match leading_version(line) {
            Some(VERSION) => {}
            Some(later) if later > VERSION => return Err(ParseError::LaterVersion(later)),
            _ => return Err(ParseError::malformed("it does not start with a format version")),
        }

        let envelope: Envelope = serde_json::from_str(line).map_err(ParseError::malformed)?;
        if hashed_part(line, &envelope.hash).is_none() {
            return Err(ParseError::malformed("it does not end with a hash"));
        }
        let event: Event = serde_json::from_str(line).map_err(ParseError::malformed)?;
        Ok(Self(Arc::new(Parsed { line: line.into(), envelope, event: event.into() })))
    }

    /// Makes the record of a line that has just been written from `envelope` and an event. Fails if a
    /// reader could not parse the line, so that an unreadable record is never stored.
    pub(super) fn from_sealed(line: &str, envelope: Envelope) -> Result<Self, ParseError> {
        // serde_json reads back whatever it has written, unless a key has one of its own names.
        if line.len() > MAX_LINE_BYTES || line.contains(RESERVED_KEY_START) {
            return Self::from_bytes(line.as_bytes());
        }
        Ok(Self(Arc::new(Parsed { line: line.into(), envelope, event: OnceLock::new() })))
    }

    /// The version of the stored format.
    pub fn version(&self) -> u32 {
        self.0.envelope.version
    }

    /// The record's sequence number: its position in the log, counting from 1.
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
        self.0.event.get_or_init(|| serde_json::from_str(self.as_json()).unwrap_or(Event::Unknown))
    }

    /// The hash of the record before this one. The first record of a log has none.
    pub fn previous(&self) -> Option<&str> {
        self.0.envelope.previous.as_deref()
    }

    /// The record's hash, in hex.
    pub fn hash(&self) -> &str {
        &self.0.envelope.hash
    }

    /// The [`Link`] that the next record in the chain must follow.
    pub fn link(&self) -> Link {
        Link::new(self.seq(), self.hash())
    }

    /// The exact stored line, without a newline. The hash covers these bytes, so a sink must store
    /// them unchanged.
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
        let computed = hashed_part(self.as_json(), self.hash()).map(|text| key::hash(text, key));
        // `blake3::Hash` compares in constant time.
        blake3::Hash::from_hex(self.hash()).is_ok_and(|stored| computed == Some(stored))
    }
}

fn leading_version(line: &str) -> Option<u32> {
    let (version, _) = line.strip_prefix(r#"{"version":"#)?.split_once(',')?;
    version.parse().ok()
}

/// Returns the part of `line` that the hash covers: all that comes before the final
/// `,"hash":"..."}`.
fn hashed_part<'a>(line: &'a str, hash: &str) -> Option<&'a str> {
    // Accept only lower-case hex. No hash covers these characters, so a second form would let the
    // line be edited unnoticed.
    if hash.len() != HASH_HEX_DIGITS
        || !hash.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
    {
        return None;
    }
    line.strip_suffix(r#""}"#)?.strip_suffix(hash)?.strip_suffix(r#","hash":""#)
}

fn deserialize_rfc3339<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Record").field(&self.as_json()).finish()
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut line = serde_json::Deserializer::from_str(self.as_json());
        let members = line.deserialize_map(MembersInOrder).map_err(ser::Error::custom)?;
        serializer.collect_map(members)
    }
}

/// Reads an object's members in their stored order. A `Value` would sort them, and a record is only
/// valid with `hash` last.
struct MembersInOrder;

impl<'de> de::Visitor<'de> for MembersInOrder {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(members)
    }
}

/// The end of a chain: the `seq` and hash of its last record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    seq: u64,
    hash: String,
}

impl Link {
    /// Makes a link from a `seq` and a hash that were saved earlier.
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
pub(super) enum ParseError {
    /// The line has this format version, which is newer than [`VERSION`].
    LaterVersion(u32),
    /// The line is invalid. Holds a reason that is safe to print.
    Malformed(String),
}

impl ParseError {
    fn malformed(reason: impl fmt::Display) -> Self {
        Self::Malformed(quoted(&reason.to_string()))
    }

    /// Converts to an [`Error`]. `location` names where the line is, such as "record 3".
    pub(super) fn into_error(self, location: &str) -> Error {
        match self {
            Self::LaterVersion(version) => Error::audit_failed(
                format!(
                    "{location} has format version {version}, and this release reads {VERSION}"
                ),
                "upgrade cagekit",
            ),
            Self::Malformed(reason) => Error::audit_failed(
                format!("{location} is not a cagekit audit record ({reason})"),
                "name a cagekit log, or if this is one, keep it as evidence and start another",
            ),
        }
    }
}
