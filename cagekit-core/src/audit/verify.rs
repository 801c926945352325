//! Verifies a log's hash chain.

use std::path::Path;

use super::file;
use super::key::Key;
use super::record::{Link, ParseError, Record};
use super::sink::Filter;
use crate::text::quoted;
use crate::{Error, Result};

/// The cure for a broken chain.
const BROKEN_CHAIN_ADVICE: &str = "distrust the log from there on, and compare it with a copy";

/// Checks the log at `path`, which has no key. Short for `Verifier::new().file(path)`.
pub fn verify(path: impl AsRef<Path>) -> Result<Verified> {
    Verifier::new().file(path)
}

/// The result of verifying a log that is intact.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// How many records were checked.
    pub records: u64,
    /// The hash of the last record. Store it apart from the log, and pass it to [`Verifier::head`]
    /// next time.
    pub head: Option<String>,
}

/// Verifies a log, and finds the first record that was edited, removed or reordered.
///
/// # Example
///
/// ```
/// # use cagekit_core::audit::{Draft, Event, Key, Verifier};
/// let key = Key::new(b"use 32 random bytes instead of these");
/// let draft = Draft::new("build-7", Event::closed("idle".into()), Some(&key));
/// let first = draft.seal(None)?;
/// let second = draft.seal(Some(&first.link()))?;
///
/// let verifier = Verifier::new().key(key).head(second.hash());
/// assert_eq!(verifier.records([&first, &second])?.records, 2);
///
/// // A log that has lost its first or its last record does not verify.
/// assert!(verifier.records([&second]).is_err());
/// assert!(verifier.records([&first]).is_err());
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Verifier {
    key: Option<Key>,
    head: Option<String>,
    after: Option<Link>,
}

impl Verifier {
    /// Creates a verifier for a whole log that has no key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires that every record was sealed with `key`.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Requires a record with this hash, which detects a log whose end was cut off. Later records
    /// may follow it.
    pub fn head(self, hash: impl Into<String>) -> Self {
        Self { head: Some(hash.into().to_ascii_lowercase()), ..self }
    }

    /// Expects the log to start right after `link`, because its start was dropped on purpose.
    pub fn after(self, link: Link) -> Self {
        Self { after: Some(link), ..self }
    }

    /// Checks `records`, which must be those of every sandbox in the log.
    pub fn records<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> Result<Verified> {
        let mut check = ChainCheck::new(self);
        for record in records {
            check.check_next(Ok(record.clone()))?;
        }
        check.finish()
    }

    /// Checks the log at `path`, one record at a time. Other processes may write to it meanwhile.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<Verified> {
        let mut check = ChainCheck::new(self);
        let mut check_next = |line: &[u8]| check.check_next(Record::from_bytes(line));
        file::scan(path.as_ref(), &Filter::default(), &mut check_next)?;
        check.finish()
    }
}

/// The state of one pass over a log.
struct ChainCheck<'a> {
    verifier: &'a Verifier,
    /// The end of the part of the chain that has been verified.
    end: Option<Link>,
    records: u64,
    /// Whether the pass has seen the hash that [`Verifier::head`] requires.
    found_head: bool,
    /// The `seq` that came in place of the expected one, if there was a gap. After a gap, the pass
    /// only looks for the expected record, to tell whether it was moved or removed.
    skipped_to: Option<u64>,
}

impl<'a> ChainCheck<'a> {
    fn new(verifier: &'a Verifier) -> Self {
        let end = verifier.after.clone();
        let found_head = verifier.head.as_deref() == end.as_ref().map(Link::hash);
        Self { verifier, end, records: 0, found_head, skipped_to: None }
    }

    fn expected_seq(&self) -> u64 {
        self.end.as_ref().map_or(0, Link::seq).saturating_add(1)
    }

    /// Checks the next line of the log.
    fn check_next(&mut self, record: Result<Record, ParseError>) -> Result<()> {
        let expected = self.expected_seq();
        if let Some(seq_after_gap) = self.skipped_to {
            if record.is_ok_and(|record| record.seq() == expected) {
                return broken_chain(format!(
                    "record {expected} was reordered: it follows {seq_after_gap}"
                ));
            }
            return Ok(());
        }

        let record = match record {
            Ok(record) => record,
            Err(ParseError::Malformed(reason)) => {
                return broken_chain(format!(
                    "record {expected} was edited, or is not a cagekit audit record ({reason})"
                ));
            }
            Err(later_version) => {
                return Err(later_version.into_error(&format!("record {expected}")));
            }
        };
        self.check_seal(&record)?;
        if record.seq() > expected {
            self.skipped_to = Some(record.seq());
            return Ok(());
        }
        self.check_link(&record)?;

        self.found_head |= self.verifier.head.as_deref() == Some(record.hash());
        self.end = Some(record.link());
        self.records += 1;
        Ok(())
    }

    /// Checks a record's key and its hash. Errors name the record by its position, because its own
    /// `seq` cannot be trusted until this check passes.
    fn check_seal(&self, record: &Record) -> Result<()> {
        let key = self.verifier.key.as_ref();
        let (problem, cure) = match (record.key_id(), key) {
            (Some(_), None) => ("is keyed, so the key is needed", "give the log's key"),
            (None, Some(_)) => (
                "is not keyed, though a key was given",
                "distrust the log if it was written with a key, and otherwise give none",
            ),
            (Some(id), Some(key)) if id != key.id() => {
                ("names another key", "give the log's key, or distrust the log if this is it")
            }
            _ if record.matches_its_hash(key) => return Ok(()),
            _ => ("was edited: it does not match its hash", BROKEN_CHAIN_ADVICE),
        };
        Err(Error::audit_failed(format!("record {} {problem}", self.expected_seq()), cure))
    }

    /// Checks that `record` directly follows the verified part of the chain.
    fn check_link(&self, record: &Record) -> Result<()> {
        let seq = record.seq();
        let last = self.expected_seq() - 1;
        if seq > last && record.previous() == self.end.as_ref().map(Link::hash) {
            Ok(())
        } else if self.records == 0 && self.end.is_some() {
            Err(Error::audit_failed(
                format!("the log starts with record {seq}, which does not follow the given link"),
                "give the link of the last dropped record, or distrust the log if this is it",
            ))
        } else if self.records == 0 {
            broken_chain("record 1 was edited: it does not start a chain".to_owned())
        } else if seq <= last {
            broken_chain(format!("record {seq} was reordered or repeated: it follows {last}"))
        } else {
            broken_chain(format!(
                "record {last} or {seq} was edited and hashed again: they do not link"
            ))
        }
    }

    /// Reports a gap or a missing head, which can only be judged once the whole log has been read.
    fn finish(self) -> Result<Verified> {
        let expected = self.expected_seq();
        if let Some(next) = self.skipped_to {
            return match next - 1 {
                last if last == expected => broken_chain(format!("record {expected} was removed")),
                last => broken_chain(format!("records {expected} to {last} were removed")),
            };
        }
        if let Some(head) = &self.verifier.head
            && !self.found_head
        {
            return Err(Error::audit_failed(
                format!(
                    "no record has the head hash {}: the tail was cut after record {}, \
                     or the log was rewritten",
                    quoted(head),
                    expected - 1
                ),
                "check that the hash is this log's, then compare the log with a copy",
            ));
        }

        let head = if self.records > 0 { self.end.map(|end| end.hash().to_owned()) } else { None };
        Ok(Verified { records: self.records, head })
    }
}

fn broken_chain<T>(cause: String) -> Result<T> {
    Err(Error::audit_failed(cause, BROKEN_CHAIN_ADVICE))
}
