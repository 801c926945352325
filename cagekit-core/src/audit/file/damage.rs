//! Notices that a SQLite log has lost records while it was in use.
//!
//! SQLite answers from its cache and its write-ahead log, and goes on writing whatever has become of
//! the files. These checks cost the same for a log of any size, unless its file has shrunk.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use rusqlite::{Connection, ErrorCode, OptionalExtension};

use super::retry::Attempt;
use super::wal::WalConnection;

/// The newest rows that are in the database file lie among these, because SQLite empties the
/// write-ahead log after at most about 500. A page that was cut off reads as corrupt.
const WALK_NEWEST_ROWS: &str =
    "SELECT count(*) FROM (SELECT 1 FROM records NOT INDEXED ORDER BY rowid DESC LIMIT 1000)";
const ROW_UP_TO: &str =
    "SELECT rowid, substr(line, -80) FROM records WHERE rowid <= ?1 ORDER BY rowid DESC LIMIT 1";
const FIRST_ROW: &str = "SELECT rowid, substr(line, -80) FROM records ORDER BY rowid LIMIT 1";

/// A row's id, and the end of its line, which holds its hash.
#[derive(PartialEq)]
struct RowMark {
    rowid: i64,
    ending: rusqlite::types::Value,
}

impl RowMark {
    fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { rowid: row.get(0)?, ending: row.get(1)? })
    }
}

/// A file's length, and when it was last modified.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    length: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { length: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// What a writer remembers of the log's files, so that it need look only at those that changed.
#[derive(Default)]
pub(super) struct DamageCheck {
    /// The database file, when it was last found whole.
    database: Option<Stamp>,
    /// Its greatest length since then.
    longest: u64,
    first_row: Option<RowMark>,
    /// The write-ahead log, as this writer left it.
    wal: Option<Stamp>,
}

impl DamageCheck {
    /// Notes the files after this writer's own work, which never shortens the write-ahead log.
    pub(super) fn note(&mut self, database: &Metadata, wal_before: &Metadata, wal: &Metadata) {
        self.longest = self.longest.max(database.len());
        self.wal = (wal.len() >= wal_before.len()).then(|| Stamp::of(wal));
    }

    /// Whether the log's files, which `file` and `wal_file` describe, still hold all that they did.
    pub(super) fn is_whole(
        &mut self,
        file: &Metadata,
        wal_file: &Metadata,
        wal: &WalConnection,
    ) -> Attempt<bool> {
        // A cut during this writer's last append shows only as a hole where the header was.
        let is_as_left = self.wal == Some(Stamp::of(wal_file)) && wal.has_header()?;
        if !is_as_left && !wal.holds_its_frames()? {
            return Ok(false);
        }
        // Only a checkpoint writes to this file, once in hundreds of records.
        let stamp = Stamp::of(file);
        if self.database == Some(stamp) {
            return Ok(true);
        }
        match self.read_afresh(file.len(), wal) {
            Ok(true) => {
                self.database = Some(stamp);
                self.longest = file.len();
                Ok(true)
            }
            Ok(false) => Ok(false),
            Err(error) if is_corruption(&error) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn read_afresh(&mut self, length: u64, wal: &WalConnection) -> rusqlite::Result<bool> {
        let db = &wal.db;
        // This empties the cache.
        db.execute_batch("PRAGMA shrink_memory")?;
        // `VACUUM` shrinks the file too, and only a look at every page tells that from a cut.
        if length < self.longest {
            let has_whole_pages = length > 0 && length.is_multiple_of(wal.page_size);
            if !has_whole_pages || !passes_quick_check(db)? {
                return Ok(false);
            }
        }
        db.query_row(WALK_NEWEST_ROWS, [], |_| Ok(()))?;

        let first = db.query_row(FIRST_ROW, [], RowMark::read).optional()?;
        // The oldest rows may be deleted on purpose, but none may turn into another.
        if let (Some(before), Some(now)) = (&self.first_row, &first)
            && before.rowid >= now.rowid
            && before != now
        {
            return Ok(false);
        }
        self.first_row = first;
        Ok(true)
    }
}

/// Whether the row `rowid` still has this hash, or else was deleted along with all before it.
pub(super) fn row_has_hash(db: &Connection, rowid: i64, hash: &str) -> Attempt<bool> {
    let found = db.prepare_cached(ROW_UP_TO)?.query_row([rowid], RowMark::read).optional()?;
    Ok(found.is_none_or(|row| match row.ending {
        rusqlite::types::Value::Text(ending) => ending.contains(hash),
        _ => false,
    }))
}

fn passes_quick_check(db: &Connection) -> rusqlite::Result<bool> {
    db.query_row("PRAGMA quick_check(1)", [], |row| Ok(row.get::<_, String>(0)? == "ok"))
}

fn is_corruption(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}
