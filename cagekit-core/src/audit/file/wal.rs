//! A connection for writing, tied to the write-ahead log that it opened.
//!
//! SQLite removes the WAL when it believes that the last connection has closed, and it goes by
//! POSIX locks. Those are lost across a fork, and when other code in this process closes the file,
//! as Python's own SQLite does. A connection then goes on writing to a WAL that nobody can read.

use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::attempt::Attempt;
use super::disk::Identity;
use super::schema::{beside, connect_to_write};
use crate::Error;
use crate::sync::lock;
use crate::text::shown;

pub(super) struct WalConnection {
    pub(super) db: Connection,
    files: Arc<Files>,
}

struct Files {
    database: Identity,
    wal: Identity,
}

impl WalConnection {
    pub(super) fn open(path: &Path) -> Attempt<Self> {
        static OPEN: Mutex<Vec<Weak<Files>>> = Mutex::new(Vec::new());

        // Connections in one process share an index of the WAL, so a stale one would mislead this.
        let database = Identity::at(path)?;
        let is_stale = |other: Arc<Files>| {
            other.database.is_same_file(&database) && other.wal.confirm().is_err()
        };
        if lock(&OPEN).iter().filter_map(Weak::upgrade).any(is_stale) {
            return Err(Error::audit_failed(
                format!("an earlier connection to {} has lost its write-ahead log", shown(path)),
                "close the other sinks on this log, and do not fork while it is open",
            )
            .into());
        }

        let db = connect_to_write(path)?;
        let files = Arc::new(Files { database, wal: Identity::at(&beside(path, "-wal")?)? });
        let mut open = lock(&OPEN);
        open.retain(|files| files.strong_count() > 0);
        open.push(Arc::downgrade(&files));
        Ok(Self { db, files })
    }

    /// Fails if the WAL that this connection writes to is no longer the log's.
    pub(super) fn confirm(&self) -> Attempt<()> {
        self.files.wal.confirm().map(drop)
    }
}

impl Drop for WalConnection {
    fn drop(&mut self) {
        // Closing would copy the stale WAL over newer pages, and delete the one that took its name.
        if self.confirm().is_err() {
            let _ = self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}
