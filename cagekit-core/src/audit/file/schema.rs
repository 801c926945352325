//! The schema of a SQLite log, and the functions that connect to one.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::disk::FileIdentity;
use super::retry::{Attempt, Failure};
use crate::Error;
use crate::audit::record::{ParseError, VERSION};
use crate::text::{quoted, shown};

/// The number in the database's header that marks it as a cagekit log.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"cage");

/// Records are in `rowid` order. Only `line` is stored and the other columns are computed from it,
/// so no column can be edited to disagree with the line.
const SCHEMA: &str = "
CREATE TABLE records (
    line    TEXT NOT NULL,
    seq     INTEGER GENERATED ALWAYS AS (json_extract(line, '$.seq')) VIRTUAL,
    time    TEXT GENERATED ALWAYS AS (json_extract(line, '$.time')) VIRTUAL,
    sandbox TEXT GENERATED ALWAYS AS (json_extract(line, '$.sandbox')) VIRTUAL,
    event   TEXT GENERATED ALWAYS AS (json_extract(line, '$.event')) VIRTUAL
);
CREATE INDEX records_by_sandbox ON records (sandbox);";

/// Connects to the log at `path`, and creates the schema if the file is empty.
pub(super) fn connect_to_write(path: &Path) -> Attempt<Connection> {
    FileIdentity::at(path)?;
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    if !begin_on_log(&db, path)? {
        db.execute_batch(SCHEMA)?;
        db.pragma_update(None, "application_id", APPLICATION_ID)?;
        db.pragma_update(None, "user_version", VERSION)?;
        // A deleted log of the same name may have left its WAL index, which its writers still use.
        // Remove it. It cannot be this log's, because this log is locked and not yet in WAL mode.
        let _ = fs::remove_file(sidecar_path(path, "-shm")?);
    }
    db.execute_batch("COMMIT")?;

    db.pragma_update(None, "journal_mode", "WAL")?;
    db.pragma_update(None, "synchronous", "NORMAL")?;
    // A read opens the WAL file, which then exists for as long as this connection does.
    db.execute_batch("SELECT 1 FROM records LIMIT 0")?;
    Ok(db)
}

/// Opens a read transaction on the log at `path`. Returns `None` if the file is empty.
pub(super) fn connect_to_read(path: &Path) -> Attempt<Option<Connection>> {
    FileIdentity::at(path)?;
    let open_snapshot = |name: &Path| {
        let db = connect(name, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        Ok(begin_on_log(&db, path)?.then_some(db))
    };
    match open_snapshot(path) {
        // Even a reader creates a WAL file, which fails in a read-only folder or on a full disk.
        // But while the WAL is missing or empty, the database file is the whole log, so it can be
        // opened as immutable.
        Err(Failure::Storage(_))
            if !fs::metadata(sidecar_path(path, "-wal")?).is_ok_and(|wal| wal.len() > 0) =>
        {
            open_snapshot(&immutable_uri(path))
        }
        result => result,
    }
}

/// Whether the file at `path` is a SQLite database. SQLite is asked, because opening and closing
/// the file here would release the locks that SQLite holds on it.
pub(super) fn is_database(path: &Path) -> bool {
    let probe =
        || connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?.execute_batch("PRAGMA application_id");
    FileIdentity::at(path).is_ok() && !probe().is_err_and(|error| is_not_a_database(&error))
}

fn is_not_a_database(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::NotADatabase)
}

/// The path of a file that SQLite keeps beside the database: `-wal` or `-shm`.
pub(super) fn sidecar_path(path: &Path, suffix: &str) -> Attempt<PathBuf> {
    let mut name = fs::canonicalize(path)?.into_os_string();
    name.push(suffix);
    Ok(name.into())
}

fn connect(name: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(name, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // Do not let SQLite wait for a lock, which would block the executor. The caller retries.
    db.busy_timeout(Duration::ZERO)?;
    // Disable views. A view in the table's place could show the verifier one thing, and another
    // query something else.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    Ok(db)
}

/// Begins a transaction. Returns true if the file is a cagekit log and false if it is empty, and
/// fails for any other file.
fn begin_on_log(db: &Connection, path: &Path) -> Attempt<bool> {
    let not_a_log = || {
        let cause = format!("{} is not a cagekit audit log", shown(path));
        Failure::Refused(Error::audit_failed(cause, "name another file"))
    };
    let read_header = |field| match db.pragma_query_value(None, field, |row| row.get::<_, i32>(0)) {
        Err(error) if is_not_a_database(&error) => Err(not_a_log()),
        value => Ok(value?),
    };

    db.execute_batch("BEGIN")?;
    let application_id = read_header("application_id")?;
    let version = u32::try_from(read_header("user_version")?);
    match (application_id, version) {
        (APPLICATION_ID, Ok(VERSION)) => Ok(true),
        (APPLICATION_ID, Ok(later)) if later > VERSION => {
            Err(ParseError::LaterVersion(later).into_error(&shown(path)).into())
        }
        _ if fs::metadata(path)?.len() == 0 => Ok(false),
        _ => Err(not_a_log()),
    }
}

/// The URI that opens `path` as an immutable database, for which SQLite takes no locks and makes no
/// WAL.
fn immutable_uri(path: &Path) -> PathBuf {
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
            // Quote the message, because it can repeat untrusted names from the file.
            _ => Self::Storage(quoted(&error.to_string())),
        }
    }
}
