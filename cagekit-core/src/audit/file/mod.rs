//! Audit logs in files, as JSON Lines or as a SQLite database. The file's extension chooses the
//! format.
//!
//! Several processes can share a log. A writer locks the file for each append, and refuses to go on
//! if records that it wrote have disappeared.
//!
//! - Both formats: `writer` is the sink, `retry` waits for the lock, `disk` creates files and
//!   detects their replacement, and `seek` finds a record by binary search.
//! - JSON Lines: `jsonl` appends and reads, and `lines` finds the lines in a file.
//! - SQLite: `sqlite` appends and reads, and `schema` connects and creates the table. `wal` keeps
//!   track of the write-ahead log, and `damage` detects lost records.

#[cfg(feature = "sqlite")]
mod damage;
mod disk;
mod jsonl;
mod lines;
mod retry;
#[cfg(feature = "sqlite")]
mod schema;
mod seek;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlite")]
mod wal;
mod writer;

use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

pub use jsonl::JsonlSink;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteSink;

use self::disk::absolute;
use self::writer::Writer;
use super::record::Record;
use super::sink::{AuditSink, Filter, Page};
use crate::sync::{PerProcess, lock};
use crate::text::shown;
use crate::{Error, Result};

/// A callback that receives each stored line in turn.
type LineVisitor<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

enum Format {
    Jsonl,
    Sqlite,
}

impl Format {
    fn by_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "jsonl" => Some(Self::Jsonl),
            "db" | "sqlite" | "sqlite3" => Some(Self::Sqlite),
            _ => None,
        }
    }
}

/// Whether [`open`] can tell the format from this name.
pub(crate) fn has_format(path: &Path) -> bool {
    Format::by_extension(path).is_some()
}

/// Opens or creates the log at `path`: JSON Lines for `.jsonl`, and SQLite for `.db`, `.sqlite` and
/// `.sqlite3`. Within a process, all callers that open the same path share one sink.
pub fn open(path: impl AsRef<Path>) -> Result<Arc<dyn AuditSink>> {
    static OPEN_WRITERS: PerProcess<Mutex<Vec<Weak<Writer>>>> = PerProcess::new();

    let path = absolute(path.as_ref())?;
    let writers: Vec<Arc<Writer>> =
        lock(OPEN_WRITERS.get()).iter().filter_map(Weak::upgrade).collect();
    if let Some(writer) = writers.into_iter().find(|writer| writer.is_valid_for(&path)) {
        return Ok(writer);
    }

    // Opening can block, so it is done without the lock. Two threads that race each get a sink of
    // their own, which is as safe as two processes that share the log.
    let writer = Arc::new(match Format::by_extension(&path) {
        Some(Format::Jsonl) => jsonl::writer(path)?,
        #[cfg(feature = "sqlite")]
        Some(Format::Sqlite) => sqlite::writer(path)?,
        #[cfg(not(feature = "sqlite"))]
        Some(Format::Sqlite) => return Err(built_without_sqlite(&path)),
        None => {
            return Err(Error::audit_failed(
                format!("the name {} does not say which format to use", shown(&path)),
                "end it in .jsonl for JSON Lines, or in .db, .sqlite or .sqlite3 for SQLite",
            ));
        }
    });

    let mut writers = lock(OPEN_WRITERS.get());
    writers.retain(|writer| writer.strong_count() > 0);
    writers.push(Arc::downgrade(&writer));
    Ok(writer)
}

/// Reads the records that match `filter` from the log at `path`, without verifying them.
pub fn read(path: impl AsRef<Path>, filter: &Filter) -> Result<Vec<Record>> {
    read_page(scan, path.as_ref(), filter)
}

/// Like [`read`], but passes on one record at a time, so that a log of any size takes little
/// memory. The filter's page size is ignored.
pub fn for_each(
    path: impl AsRef<Path>,
    filter: &Filter,
    visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    visit_records(scan, path.as_ref(), filter, visit)
}

/// A function that visits the lines of a log in their stored order. It may skip lines that the
/// filter rules out.
type Scan = fn(&Path, &Filter, LineVisitor<'_>) -> Result<()>;

/// The [`Scan`] for a log of either format. If the name has no known extension, the content
/// decides.
pub(super) fn scan(path: &Path, filter: &Filter, visit: LineVisitor<'_>) -> Result<()> {
    let path = &absolute(path)?;
    match Format::by_extension(path) {
        #[cfg(feature = "sqlite")]
        Some(Format::Sqlite) => sqlite::scan(path, filter, visit),
        #[cfg(not(feature = "sqlite"))]
        Some(Format::Sqlite) => Err(built_without_sqlite(path)),
        #[cfg(feature = "sqlite")]
        None if schema::is_database(path) => sqlite::scan(path, filter, visit),
        Some(Format::Jsonl) | None => jsonl::scan(path, filter, visit),
    }
}

/// Reads one page of the records that match `filter`.
fn read_page(scan: Scan, path: &Path, filter: &Filter) -> Result<Vec<Record>> {
    // Only an error can end a scan early, so a full page is signalled by one. The variant is
    // arbitrary, and the caller never sees it.
    const PAGE_IS_FULL: Error = Error::SandboxClosed;

    let mut page = Page::new(filter);
    let result = visit_records(scan, path, filter, |record| {
        page.push_if_matching(record);
        if page.is_full() { Err(PAGE_IS_FULL) } else { Ok(()) }
    });
    if !page.is_full() {
        result?;
    }
    Ok(page.records)
}

/// Parses each line that `scan` finds, and passes the records that match `filter` to `visit`.
fn visit_records(
    scan: Scan,
    path: &Path,
    filter: &Filter,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    scan(path, filter, &mut |line| {
        let record = Record::from_bytes(line)
            .map_err(|error| error.into_error(&format!("a line of {}", shown(path))))?;
        if filter.matches(&record) { visit(record) } else { Ok(()) }
    })
}

#[cfg(not(feature = "sqlite"))]
fn built_without_sqlite(path: &Path) -> Error {
    Error::audit_failed(
        format!("{} needs SQLite, which this build leaves out", shown(path)),
        "turn on the cargo feature `sqlite`, or use a .jsonl file",
    )
}
