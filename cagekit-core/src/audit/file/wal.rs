//! A connection for writing, tied to the write-ahead log that it opened.
//!
//! SQLite removes the WAL when it believes that the last connection has closed, and it goes by
//! POSIX locks. Those are lost across a fork, and when other code in this process closes the file,
//! as Python's own SQLite does. A connection then goes on writing to a WAL that nobody can read.

use std::fs::{File, Metadata, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::disk::{Identity, open_regular};
use super::retry::{Attempt, Failure};
use super::schema::{beside, connect_to_write};
use crate::Error;
use crate::sync::lock;
use crate::text::shown;

// From SQLite's file format.
const HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: u64 = 24;
const MAGIC_START: [u8; 3] = [0x37, 0x7f, 0x06];

static OPEN: Mutex<Vec<Weak<Files>>> = Mutex::new(Vec::new());

pub(super) struct WalConnection {
    pub(super) db: Connection,
    pub(super) page_size: u64,
    files: Arc<Files>,
    /// SQLite has no lock on this file, so a second descriptor does no harm.
    wal_file: File,
}

struct Files {
    database: Identity,
    wal: Identity,
    /// The WAL's index, in the `-shm` file, which SQLite maps into memory.
    index: Identity,
    index_length: u64,
    /// Whether the connection is closing in good order, and so may remove the WAL itself.
    is_closing: AtomicBool,
}

impl Files {
    fn confirm(&self) -> Attempt<Metadata> {
        if self.index.confirm()?.len() < self.index_length {
            return Err(self.index.changed("cut short"));
        }
        self.wal.confirm()
    }

    /// Touching a mapped page that has been cut from its file would kill the process.
    fn has_cut_index(&self) -> bool {
        self.index.confirm().is_ok_and(|now| now.len() < self.index_length)
    }
}

impl WalConnection {
    pub(super) fn open(path: &Path) -> Attempt<Self> {
        refuse_if_another(path, |other| other.confirm().is_err())?;
        let database = Identity::at(path)?;
        let db = connect_to_write(path)?;
        let page_size = db.pragma_query_value(None, "page_size", |row| row.get::<_, u32>(0))?;
        let (wal_file, wal) = open_regular(&beside(path, "-wal")?, OpenOptions::new().read(true))?;
        let index = Identity::at(&beside(path, "-shm")?)?;
        let index_length = index.confirm()?.len();
        let files = Arc::new(Files {
            database,
            wal,
            index,
            index_length,
            is_closing: AtomicBool::new(false),
        });
        let mut open = lock(&OPEN);
        open.retain(|files| files.strong_count() > 0);
        open.push(Arc::downgrade(&files));
        Ok(Self { db, page_size: page_size.into(), files, wal_file })
    }

    /// The WAL's metadata, provided that the WAL and the index that this connection uses are still
    /// the log's.
    pub(super) fn confirm(&self) -> Attempt<Metadata> {
        self.files.confirm()
    }

    /// The same, without a look at the index.
    pub(super) fn confirm_wal(&self) -> Attempt<Metadata> {
        self.files.wal.confirm()
    }

    /// Whether the WAL's file has all that its index says was committed. SQLite does not look, and
    /// would add to a WAL that was cut, behind a hole that no recovery gets past.
    pub(super) fn holds_its_frames(&self) -> Attempt<bool> {
        // Another process may empty the WAL between the count and the look, with nothing lost. It
        // will not do so at each of several looks.
        for _ in 0..3 {
            let frames = self.committed_frames()?;
            let needed = HEADER_BYTES + frames * (FRAME_HEADER_BYTES + self.page_size);
            if frames == 0
                || (self.has_header()? && self.wal_file.read_at(&mut [0], needed - 1)? > 0)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn committed_frames(&self) -> Attempt<u64> {
        let mut statement = self.db.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
        let frames: i64 = statement.query_row([], |row| row.get(1))?;
        // It is -1 while another process rebuilds the index.
        u64::try_from(frames).map_err(|_| Failure::Busy)
    }

    pub(super) fn has_header(&self) -> Attempt<bool> {
        let mut start = [0; MAGIC_START.len()];
        let length = self.wal_file.read_at(&mut start, 0)?;
        Ok(start[..length] == MAGIC_START)
    }

    /// Has the connection leave the files as they are when it closes.
    pub(super) fn leave_files_alone(&self) {
        let _ = self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    }
}

impl Drop for WalConnection {
    fn drop(&mut self) {
        // Closing would copy the stale WAL over newer pages, and delete the one that took its name.
        if self.confirm().is_err() {
            self.leave_files_alone();
        } else {
            self.files.is_closing.store(true, Ordering::SeqCst);
        }
    }
}

/// Fails if it is not safe for this process to read the log at `path`.
pub(super) fn check_before_reading(path: &Path) -> Attempt<()> {
    refuse_if_another(path, Files::has_cut_index)
}

/// Connections in one process share an index of the WAL, so a stale one would mislead a new one.
fn refuse_if_another(path: &Path, is_stale: impl Fn(&Files) -> bool) -> Attempt<()> {
    let database = Identity::at(path)?;
    let open = Vec::from_iter(lock(&OPEN).iter().filter_map(Weak::upgrade));
    let misleads = |other: &Arc<Files>| {
        other.database.is_same_file(&database)
            && is_stale(other)
            && !other.is_closing.load(Ordering::SeqCst)
    };
    if open.iter().any(misleads) {
        return Err(Error::audit_failed(
            format!("an earlier connection to {} has lost its write-ahead log", shown(path)),
            "close the other sinks on this log, and do not fork while it is open",
        )
        .into());
    }
    Ok(())
}
