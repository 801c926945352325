//! A SQLite connection for writing, tied to the write-ahead log (WAL) that it opened.
//!
//! SQLite deletes the WAL when it believes that the last connection has closed, which it judges by
//! POSIX locks. Those locks are lost across a fork, and when other code in this process closes the
//! file, as Python's own copy of SQLite does. A connection would then keep writing to a deleted WAL
//! that nobody can read.

use std::fs::{File, Metadata, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::disk::{FileIdentity, open_regular};
use super::retry::{Attempt, Failure};
use super::schema::{connect_to_write, sidecar_path};
use crate::Error;
use crate::sync::lock;
use crate::text::shown;

// These values come from SQLite's WAL file format.
const HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: u64 = 24;
const MAGIC_START: [u8; 3] = [0x37, 0x7f, 0x06];

/// How often the WAL's length is compared with its index before the WAL counts as truncated.
const MAX_FRAME_CHECKS: usize = 3;

/// The files of every [`WalConnection`] in this process.
static OPEN_CONNECTIONS: Mutex<Vec<Weak<ConnectionFiles>>> = Mutex::new(Vec::new());

/// A connection that can tell whether its WAL is still the log's.
pub(super) struct WalConnection {
    pub(super) db: Connection,
    pub(super) page_size: u64,
    files: Arc<ConnectionFiles>,
    /// A second file descriptor for the WAL. Closing it does no harm, because SQLite holds no lock
    /// on that file.
    wal_file: File,
}

/// The three files that one connection uses.
struct ConnectionFiles {
    database: FileIdentity,
    wal: FileIdentity,
    /// The WAL's index, in the `-shm` file, which SQLite maps into memory.
    index: FileIdentity,
    /// The index's length when the connection was opened.
    index_length: u64,
    /// Whether the connection is closing normally, in which case it may delete the WAL itself.
    is_closing: AtomicBool,
}

impl ConnectionFiles {
    /// Returns the WAL's metadata, or fails if the WAL or its index was replaced, or the index
    /// truncated.
    fn check_wal_and_index(&self) -> Attempt<Metadata> {
        if self.index.check_same_file()?.len() < self.index_length {
            return Err(self.index.changed_error("cut short"));
        }
        self.wal.check_same_file()
    }

    /// Whether the index has been truncated. Touching a mapped page past a file's end would kill
    /// the process with SIGBUS.
    fn has_truncated_index(&self) -> bool {
        self.index.check_same_file().is_ok_and(|metadata| metadata.len() < self.index_length)
    }
}

impl WalConnection {
    pub(super) fn open(path: &Path) -> Attempt<Self> {
        check_no_stale_connection(path, |other| other.check_wal_and_index().is_err())?;
        let database = FileIdentity::at(path)?;
        let db = connect_to_write(path)?;
        let page_size = db.pragma_query_value(None, "page_size", |row| row.get::<_, u32>(0))?;

        let (wal_file, wal) =
            open_regular(&sidecar_path(path, "-wal")?, OpenOptions::new().read(true))?;
        let index = FileIdentity::at(&sidecar_path(path, "-shm")?)?;
        let index_length = index.check_same_file()?.len();
        let files = Arc::new(ConnectionFiles {
            database,
            wal,
            index,
            index_length,
            is_closing: AtomicBool::new(false),
        });

        let mut connections = lock(&OPEN_CONNECTIONS);
        connections.retain(|files| files.strong_count() > 0);
        connections.push(Arc::downgrade(&files));
        Ok(Self { db, page_size: page_size.into(), files, wal_file })
    }

    /// Returns the WAL's metadata, or fails unless the WAL and the index that this connection uses
    /// are still the log's.
    pub(super) fn check_wal_and_index(&self) -> Attempt<Metadata> {
        self.files.check_wal_and_index()
    }

    /// Like [`check_wal_and_index`](Self::check_wal_and_index), without checking the index.
    pub(super) fn check_wal(&self) -> Attempt<Metadata> {
        self.files.wal.check_same_file()
    }

    /// Whether the WAL file holds every frame that its index says was committed. SQLite does not
    /// check this. It would append to a truncated WAL after a hole, and recovery never reads past a
    /// hole.
    pub(super) fn has_committed_frames(&self) -> Attempt<bool> {
        // Check several times. Another process may empty the WAL between the count and the read,
        // with nothing lost, but it will not do so every time.
        for _ in 0..MAX_FRAME_CHECKS {
            let frames = self.committed_frames()?;
            if frames == 0 {
                return Ok(true);
            }
            let needed = HEADER_BYTES + frames * (FRAME_HEADER_BYTES + self.page_size);
            if self.has_header()? && self.wal_file.read_at(&mut [0], needed - 1)? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn committed_frames(&self) -> Attempt<u64> {
        let mut statement = self.db.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
        let frames: i64 = statement.query_row([], |row| row.get(1))?;
        // The count is -1 while another process rebuilds the index.
        u64::try_from(frames).map_err(|_| Failure::Busy)
    }

    pub(super) fn has_header(&self) -> Attempt<bool> {
        let mut start = [0; MAGIC_START.len()];
        let length = self.wal_file.read_at(&mut start, 0)?;
        Ok(start[..length] == MAGIC_START)
    }

    /// Makes the connection leave the files as they are when it closes.
    pub(super) fn skip_checkpoint_on_close(&self) {
        let _ = self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    }
}

impl Drop for WalConnection {
    fn drop(&mut self) {
        // If the WAL is stale, a normal close would copy it over newer pages of the database, and
        // delete the new WAL that has taken its name.
        if self.check_wal_and_index().is_err() {
            self.skip_checkpoint_on_close();
        } else {
            self.files.is_closing.store(true, Ordering::SeqCst);
        }
    }
}

/// Fails if it is not safe for this process to read the log at `path`.
pub(super) fn check_before_reading(path: &Path) -> Attempt<()> {
    check_no_stale_connection(path, ConnectionFiles::has_truncated_index)
}

/// Fails if another connection to `path` in this process is stale. Connections in one process share
/// the WAL's index, so a stale connection would mislead a new one.
fn check_no_stale_connection(
    path: &Path,
    is_stale: impl Fn(&ConnectionFiles) -> bool,
) -> Attempt<()> {
    let database = FileIdentity::at(path)?;
    let connections: Vec<Arc<ConnectionFiles>> =
        lock(&OPEN_CONNECTIONS).iter().filter_map(Weak::upgrade).collect();
    let conflicts = |other: &Arc<ConnectionFiles>| {
        other.database.is_same_file(&database)
            && is_stale(other)
            && !other.is_closing.load(Ordering::SeqCst)
    };
    if connections.iter().any(conflicts) {
        return Err(Error::audit_failed(
            format!("an earlier connection to {} has lost its write-ahead log", shown(path)),
            "close the other sinks on this log, and do not fork while it is open",
        )
        .into());
    }
    Ok(())
}
