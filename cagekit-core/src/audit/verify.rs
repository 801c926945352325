//! Checking a chain.

use std::path::Path;

use super::file;
use super::key::Key;
use super::record::{Link, Record, Unreadable};
use super::sink::Filter;
use crate::text::quoted;
use crate::{Error, Result};

const DISTRUST: &str = "distrust the log from there on, and compare it with a copy";

/// Checks the log at `path`, which has no key. Short for `Verifier::new().file(path)`.
pub fn verify(path: impl AsRef<Path>) -> Result<Verified> {
    Verifier::new().file(path)
}

/// What a log that verifies was found to hold.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// How many records were checked.
    pub records: u64,
    /// The hash of the last one. Keep it elsewhere, and give it to [`Verifier::head`] next time.
    pub head: Option<String>,
}

/// Finds the first record of a log that was edited, removed or reordered.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Verifier {
    key: Option<Key>,
    head: Option<String>,
    after: Option<Link>,
}

impl Verifier {
    /// A verifier for a whole log that has no key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Demands that every record was sealed with `key`.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Demands a record with this hash, which finds a cut tail. Later records may follow it.
    pub fn head(self, hash: impl Into<String>) -> Self {
        Self { head: Some(hash.into().to_ascii_lowercase()), ..self }
    }

    /// Expects the log to start right after `link`, because its start was dropped on purpose.
    pub fn after(self, link: Link) -> Self {
        Self { after: Some(link), ..self }
    }

    /// Checks `records`, which must be those of every sandbox in the log.
    pub fn records<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> Result<Verified> {
        let mut walk = Walk::new(self);
        records.into_iter().try_for_each(|record| walk.step(Ok(record.clone())))?;
        walk.finish()
    }

    /// Checks the log at `path`, a record at a time. Others may write to it meanwhile.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<Verified> {
        let mut walk = Walk::new(self);
        let mut step = |line: &[u8]| walk.step(Record::from_bytes(line));
        file::scan(path.as_ref(), &Filter::default(), &mut step)?;
        walk.finish()
    }
}

/// One pass over a log.
struct Walk<'a> {
    verifier: &'a Verifier,
    /// The end of the part that is sound.
    end: Option<Link>,
    records: u64,
    met_head: bool,
    /// The `seq` that came in place of the expected one. From then on the walk only looks for the
    /// expected one, to tell a move from a removal.
    skipped_to: Option<u64>,
}

impl<'a> Walk<'a> {
    fn new(verifier: &'a Verifier) -> Self {
        let end = verifier.after.clone();
        let met_head = verifier.head.as_deref() == end.as_ref().map(Link::hash);
        Self { verifier, end, records: 0, met_head, skipped_to: None }
    }

    fn expected(&self) -> u64 {
        self.end.as_ref().map_or(0, Link::seq).saturating_add(1)
    }

    fn step(&mut self, record: Result<Record, Unreadable>) -> Result<()> {
        let expected = self.expected();
        if let Some(early) = self.skipped_to {
            if record.is_ok_and(|record| record.seq() == expected) {
                return broken(format!("record {expected} was reordered: it follows {early}"));
            }
            return Ok(());
        }

        let record = match record {
            Ok(record) => record,
            Err(Unreadable::Malformed(why)) => {
                return broken(format!(
                    "record {expected} was edited, or is not a cagekit audit record ({why})"
                ));
            }
            Err(later) => return Err(later.at(&format!("record {expected}"))),
        };
        self.check_seal(&record)?;
        if record.seq() > expected {
            self.skipped_to = Some(record.seq());
            return Ok(());
        }
        self.check_place(&record)?;

        self.met_head |= self.verifier.head.as_deref() == Some(record.hash());
        self.end = Some(record.link());
        self.records += 1;
        Ok(())
    }

    /// Names the record by its place, since its own `seq` cannot be believed until this passes.
    fn check_seal(&self, record: &Record) -> Result<()> {
        let key = self.verifier.key.as_ref();
        let (fault, cure) = match (record.key_id(), key) {
            (Some(_), None) => ("is keyed, so the key is needed", "give the log's key"),
            (None, Some(_)) => (
                "is not keyed, though a key was given",
                "distrust the log if it was written with a key, and otherwise give none",
            ),
            (Some(id), Some(key)) if id != key.id() => {
                ("names another key", "give the log's key, or distrust the log if this is it")
            }
            _ if record.matches_its_hash(key) => return Ok(()),
            _ => ("was edited: it does not match its hash", DISTRUST),
        };
        Err(Error::audit_failed(format!("record {} {fault}", self.expected()), cure))
    }

    fn check_place(&self, record: &Record) -> Result<()> {
        let (seq, last) = (record.seq(), self.expected() - 1);
        if seq > last && record.previous() == self.end.as_ref().map(Link::hash) {
            Ok(())
        } else if self.records == 0 && self.end.is_some() {
            Err(Error::audit_failed(
                format!("the log starts with record {seq}, which does not follow the given link"),
                "give the link of the last dropped record, or distrust the log if this is it",
            ))
        } else if self.records == 0 {
            broken("record 1 was edited: it does not start a chain".to_owned())
        } else if seq <= last {
            broken(format!("record {seq} was reordered or repeated: it follows {last}"))
        } else {
            broken(format!("record {last} or {seq} was edited and hashed again: they do not link"))
        }
    }

    fn finish(self) -> Result<Verified> {
        let expected = self.expected();
        if let Some(next) = self.skipped_to {
            return match next - 1 {
                last if last == expected => broken(format!("record {expected} was removed")),
                last => broken(format!("records {expected} to {last} were removed")),
            };
        }
        if let Some(head) = &self.verifier.head
            && !self.met_head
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
        let head = self.end.filter(|_| self.records > 0).map(|end| end.hash().to_owned());
        Ok(Verified { records: self.records, head })
    }
}

fn broken<T>(cause: String) -> Result<T> {
    Err(Error::audit_failed(cause, DISTRUST))
}
