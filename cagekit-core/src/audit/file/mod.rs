//! Logs in files, and the choice between their formats.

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

/// Is given each stored line in turn.
type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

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
/// `.sqlite3`. Within a process, all who open one path share one sink.
pub fn open(path: impl AsRef<Path>) -> Result<Arc<dyn AuditSink>> {
    static OPEN: PerProcess<Mutex<Vec<Weak<Writer>>>> = PerProcess::new();

    let path = absolute(path.as_ref())?;
    let open: Vec<Arc<Writer>> = lock(OPEN.get()).iter().filter_map(Weak::upgrade).collect();
    if let Some(writer) = open.into_iter().find(|writer| writer.serves(&path)) {
        return Ok(writer);
    }

    // Opening can wait, so it is done unlocked. Two threads that race get a sink each, which is as
    // safe as two processes.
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
    let mut open = lock(OPEN.get());
    open.retain(|writer| writer.strong_count() > 0);
    open.push(Arc::downgrade(&writer));
    Ok(writer)
}

/// Reads the records that match `filter` from the log at `path`, without verifying them.
pub fn read(path: impl AsRef<Path>, filter: &Filter) -> Result<Vec<Record>> {
    collect(scan, path.as_ref(), filter)
}

/// Like [`read`], one record at a time, so that a log of any size takes little memory.
/// It goes on past the filter's page.
pub fn for_each(
    path: impl AsRef<Path>,
    filter: &Filter,
    visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    visit_records(scan, path.as_ref(), filter, visit)
}

/// Visits the lines of a log in their stored order. It may skip those that `filter` rules out.
type Scan = fn(&Path, &Filter, Visit<'_>) -> Result<()>;

/// The [`Scan`] for a log of either format, under any name.
pub(super) fn scan(path: &Path, filter: &Filter, visit: Visit<'_>) -> Result<()> {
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

fn collect(scan: Scan, path: &Path, filter: &Filter) -> Result<Vec<Record>> {
    let mut page = Page::of(filter);
    visit_records(scan, path, filter, |record| {
        page.offer(record);
        // Only an error ends a scan early.
        if page.is_full() { Err(Error::SandboxClosed) } else { Ok(()) }
    })
    .or_else(|error| if page.is_full() { Ok(()) } else { Err(error) })?;
    Ok(page.records)
}

fn visit_records(
    scan: Scan,
    path: &Path,
    filter: &Filter,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    scan(path, filter, &mut |line| {
        let record =
            Record::from_bytes(line).map_err(|e| e.at(&format!("a line of {}", shown(path))))?;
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
