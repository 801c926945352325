//! A hash-chained log of what each sandbox was asked to do, and what came of it.
//!
//! Each [`Record`] holds the hash of the record before it, so an edit, a removal or a change of
//! order breaks the chain. With a [`Key`], only those who have the key can compute the hashes.
//!
//! To write a record, put an [`Event`] in a [`Draft`] and append it to an [`AuditSink`]. The sink
//! *seals* the draft: it adds the next sequence number (`seq`), the time, the previous record's
//! hash and the new record's own hash. It then stores the record. A [`Verifier`] checks the chain
//! later.
//!
//! [`open`] returns a sink for a JSON Lines or a SQLite file, and [`read`] and [`for_each`] read
//! such a file. [`MemorySink`] keeps recent records in memory, and [`from_fn`] passes each record
//! to a callback. With the `postgres` feature, `PostgresSink` writes to a database.
//!
//! # Example
//!
//! ```
//! # use cagekit_core::audit::{self, Draft, Event, Verifier};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("audit.jsonl");
//! let log = audit::open(&path)?;
//! let record = log.append(Draft::new("build-7", Event::closed("idle".into()), None)).await?;
//!
//! let verified = Verifier::new().head(record.hash()).file(&path)?;
//! assert_eq!(verified.records, 1);
//! # Ok(())
//! # }
//! ```

mod callback;
mod display;
mod draft;
mod event;
mod file;
mod key;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod record;
mod sink;
mod verify;

pub use callback::from_fn;
pub use draft::Draft;
pub use event::{Decision, Event};
#[cfg(feature = "sqlite")]
pub use file::SqliteSink;
pub(crate) use file::has_format;
pub use file::{JsonlSink, for_each, open, read};
pub use key::Key;
pub use memory::{MemorySink, Recent};
#[cfg(feature = "postgres")]
pub use postgres::PostgresSink;
pub use record::{Link, Record};
pub use sink::{AuditSink, Filter};
pub use verify::{Verified, Verifier, verify};
