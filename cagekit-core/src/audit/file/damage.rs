//! Detects that a SQLite log has lost records while it was in use.
//!
//! SQLite answers from its cache and its write-ahead log (WAL), and keeps writing whatever has
//! happened to the files. The checks here take the same time for a log of any size, unless its file
//! has shrunk.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use rusqlite::{Connection, ErrorCode, OptionalExtension};

use super::retry::Attempt;
use super::wal::WalConnection;

/// Reads the newest 1,000 rows, to find out whether the end of the database file was cut off: a
/// missing page reads as corrupt. The file's newest rows are among these, because SQLite empties
/// the WAL after at most about 500 rows.
const READ_NEWEST_ROWS: &str =
    "SELECT count(*) FROM (SELECT 1 FROM records NOT INDEXED ORDER BY rowid DESC LIMIT 1000)";
const SELECT_ROW_AT_OR_BEFORE: &str =
    "SELECT rowid, substr(line, -80) FROM records WHERE rowid <= ?1 ORDER BY rowid DESC LIMIT 1";
const SELECT_FIRST_ROW: &str =
    "SELECT rowid, substr(line, -80) FROM records ORDER BY rowid LIMIT 1";

/// A row's id, and the end of its line, which holds its hash.
#[derive(PartialEq)]
struct RowFingerprint {
    rowid: i64,
    ending: rusqlite::types::Value,
}

impl RowFingerprint {
    fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { rowid: row.get(0)?, ending: row.get(1)? })
    }
}

/// A file's length, and when it was last modified.
#[derive(Clone, Copy, PartialEq)]
struct FileStamp {
    length: u64,
    modified: (i64, i64),
}

impl FileStamp {
    fn of(file: &Metadata) -> Self {
        Self { length: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// What a writer remembers of the log's files, so that it only has to check a file that has
/// changed.
#[derive(Default)]
pub(super) struct DamageCheck {
    /// The stamp of the database file when it was last found intact.
    database: Option<FileStamp>,
    /// The database file's greatest length since then.
    max_length: u64,
    /// The log's first row at that time.
    first_row: Option<RowFingerprint>,
    /// The stamp of the WAL as this writer left it.
    wal: Option<FileStamp>,
}

impl DamageCheck {
    /// Records the state of the files after this writer has used them. Its own work never shortens
    /// the WAL, so a WAL that has shrunk gets no stamp, and is checked next time.
    pub(super) fn record_own_write(
        &mut self,
        database: &Metadata,
        wal_before: &Metadata,
        wal: &Metadata,
    ) {
        self.max_length = self.max_length.max(database.len());
        self.wal = (wal.len() >= wal_before.len()).then(|| FileStamp::of(wal));
    }

    /// Whether the log's files, which `file` and `wal_file` describe, still hold all that they did.
    pub(super) fn is_intact(
        &mut self,
        file: &Metadata,
        wal_file: &Metadata,
        wal: &WalConnection,
    ) -> Attempt<bool> {
        // If the WAL was truncated during this writer's last append, the only sign is a hole where
        // its header was.
        let is_wal_unchanged = self.wal == Some(FileStamp::of(wal_file)) && wal.has_header()?;
        if !is_wal_unchanged && !wal.has_committed_frames()? {
            return Ok(false);
        }

        // The database file is usually unchanged: only a checkpoint writes to it, once in hundreds
        // of records.
        let stamp = FileStamp::of(file);
        if self.database == Some(stamp) {
            return Ok(true);
        }
        match self.check_database_file(file.len(), wal) {
            Ok(true) => {
                self.database = Some(stamp);
                self.max_length = file.len();
                Ok(true)
            }
            Ok(false) => Ok(false),
            Err(error) if is_corruption(&error) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether the database file, which has `length` bytes, is intact when it is read without
    /// SQLite's cache.
    fn check_database_file(&mut self, length: u64, wal: &WalConnection) -> rusqlite::Result<bool> {
        let db = &wal.db;
        // Empty SQLite's page cache.
        db.execute_batch("PRAGMA shrink_memory")?;

        // `VACUUM` shrinks the file too, and only a check of every page tells that from truncation.
        if length < self.max_length {
            let has_whole_pages = length > 0 && length.is_multiple_of(wal.page_size);
            if !has_whole_pages || !passes_quick_check(db)? {
                return Ok(false);
            }
        }
        db.query_row(READ_NEWEST_ROWS, [], |_| Ok(()))?;

        let first = db.query_row(SELECT_FIRST_ROW, [], RowFingerprint::read).optional()?;
        // The oldest rows may be deleted on purpose, which raises the first row id. Any other
        // change to the first row means that the log was replaced.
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

/// Whether the row `rowid` still has this hash, or was deleted along with all the rows before it.
pub(super) fn row_has_hash(db: &Connection, rowid: i64, hash: &str) -> Attempt<bool> {
    let found = db
        .prepare_cached(SELECT_ROW_AT_OR_BEFORE)?
        .query_row([rowid], RowFingerprint::read)
        .optional()?;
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
