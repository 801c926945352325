//! The layout of a SQLite log, and connecting to one.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::disk::Identity;
use super::retry::{Attempt, Failure};
use crate::Error;
use crate::audit::record::{Unreadable, VERSION};
use crate::text::{quoted, shown};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"cage");

/// Rows are in `rowid` order. Only `line` is stored, so no column can be edited apart from it.
const SCHEMA: &str = "
CREATE TABLE records (
    line    TEXT NOT NULL,
    seq     INTEGER GENERATED ALWAYS AS (json_extract(line, '$.seq')) VIRTUAL,
    time    TEXT GENERATED ALWAYS AS (json_extract(line, '$.time')) VIRTUAL,
    sandbox TEXT GENERATED ALWAYS AS (json_extract(line, '$.sandbox')) VIRTUAL,
    event   TEXT GENERATED ALWAYS AS (json_extract(line, '$.event')) VIRTUAL
);
CREATE INDEX records_by_sandbox ON records (sandbox);";

/// Connects to the log at `path`, and lays it out if the file is empty.
pub(super) fn connect_to_write(path: &Path) -> Attempt<Connection> {
    Identity::at(path)?;
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    if !begin_on_log(&db, path)? {
        db.execute_batch(SCHEMA)?;
        db.pragma_update(None, "application_id", APPLICATION_ID)?;
        db.pragma_update(None, "user_version", VERSION)?;
        // A deleted log may have left its WAL index, still in use by its writers. It cannot be
        // this log's, which is locked and not yet in WAL mode.
        let _ = fs::remove_file(beside(path, "-shm")?);
    }
    db.execute_batch("COMMIT")?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    db.pragma_update(None, "synchronous", "NORMAL")?;
    // Reading opens the WAL, which then stays for as long as this connection does.
    db.execute_batch("SELECT 1 FROM records LIMIT 0")?;
    Ok(db)
}

/// Connects to a snapshot of the log at `path`, or to nothing if the file is empty.
pub(super) fn connect_to_read(path: &Path) -> Attempt<Option<Connection>> {
    Identity::at(path)?;
    let snapshot = |name: &Path| {
        let db = connect(name, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        Ok(begin_on_log(&db, path)?.then_some(db))
    };
    match snapshot(path) {
        // Even a reader makes a WAL, which fails in a read-only folder or on a full disk. But while
        // the WAL is missing or empty, the file alone is the whole log.
        Err(Failure::Storage(_))
            if !fs::metadata(beside(path, "-wal")?).is_ok_and(|wal| wal.len() > 0) =>
        {
            snapshot(&immutable(path))
        }
        result => result,
    }
}

/// Asks SQLite, since opening the file ourselves would drop the locks that it holds.
pub(super) fn is_database(path: &Path) -> bool {
    let probe =
        || connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?.execute_batch("PRAGMA application_id");
    Identity::at(path).is_ok() && !probe().is_err_and(|error| is_not_a_database(&error))
}

fn is_not_a_database(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::NotADatabase)
}

/// The path of a file that SQLite keeps beside the database.
pub(super) fn beside(path: &Path, suffix: &str) -> Attempt<PathBuf> {
    let mut name = fs::canonicalize(path)?.into_os_string();
    name.push(suffix);
    Ok(name.into())
}

fn connect(name: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(name, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // SQLite's own waiting would block the executor.
    db.busy_timeout(Duration::ZERO)?;
    // A view in the table's place could show the verifier one thing and a query another.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    Ok(db)
}

/// Begins a transaction. Answers true for a log, false for an empty file, and refuses all else.
fn begin_on_log(db: &Connection, path: &Path) -> Attempt<bool> {
    let foreign = || {
        let cause = format!("{} is not a cagekit audit log", shown(path));
        Failure::Refused(Error::audit_failed(cause, "name another file"))
    };
    let header = |field| match db.pragma_query_value(None, field, |row| row.get::<_, i32>(0)) {
        Err(error) if is_not_a_database(&error) => Err(foreign()),
        value => Ok(value?),
    };
    db.execute_batch("BEGIN")?;
    match (header("application_id")?, u32::try_from(header("user_version")?)) {
        (APPLICATION_ID, Ok(VERSION)) => Ok(true),
        (APPLICATION_ID, Ok(later)) if later > VERSION => {
            Err(Unreadable::LaterVersion(later).at(&shown(path)).into())
        }
        _ if fs::metadata(path)?.len() == 0 => Ok(false),
        _ => Err(foreign()),
    }
}

fn immutable(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    let escaped: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
    format!("file:{escaped}?immutable=1").into()
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        // SQLite does not say why it could not open a file, but its attempt has left `errno` set.
        let last_error = std::io::Error::last_os_error();
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            Some(ErrorCode::CannotOpen) if crate::host::is_shortage(&last_error) => {
                last_error.into()
            }
            // The message can repeat names from the file.
            _ => Self::Storage(quoted(&error.to_string())),
        }
    }
}
