//! A hash-chained log of what each sandbox was asked to do, and what came of it.
//!
//! An [`Event`] goes into a [`Draft`]. An [`AuditSink`] seals the draft onto the end of its chain
//! and stores the resulting [`Record`]. A [`Verifier`] checks the chain later.
//!
//! ```
//! use cagekit_core::audit::{self, Draft, Event, Verifier};
//!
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
