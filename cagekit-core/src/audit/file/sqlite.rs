//! A log as a SQLite database.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Row};

use super::Visit;
use super::attempt::{Attempt, Failure, retry_blocking};
use super::disk::{Identity, absolute, create_if_missing};
use super::schema::connect_to_read;
use super::wal::WalConnection;
use super::writer::{Store, Writer};
use crate::Result;
use crate::audit::draft::Tail;
use crate::audit::{AuditSink, Draft, Filter, Record};
use crate::text::shown;

const INSERT: &str = "INSERT INTO records (line) VALUES (?1)";
const LAST: &str = "SELECT line FROM records ORDER BY rowid DESC LIMIT 1";
const ALL: &str = "SELECT line FROM records ORDER BY rowid";
const OF_SANDBOX: &str = "SELECT line FROM records WHERE sandbox = ?1 ORDER BY rowid";
/// Looks for the start from the end, so that following a long log costs only what is new.
const FROM_SEQ: &str = "
    SELECT line FROM records
    WHERE rowid > ifnull((SELECT rowid FROM records WHERE seq < ?1 ORDER BY rowid DESC LIMIT 1), 0)
    ORDER BY rowid";

/// A sink that adds a row for each record to a SQLite database, which several processes can share.
///
/// An acknowledged record has been handed to the kernel: it survives a kill, but not a power cut.
/// An append that meets no other process's lock finishes on its first poll and needs no runtime.
/// Otherwise it waits for up to 10 s, on tokio's timer if a runtime is current.
#[derive(Debug)]
pub struct SqliteSink(Writer);

impl SqliteSink {
    /// Opens the log at `path`, or creates it and its folders for this user alone.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        writer(absolute(path.as_ref())?).map(Self)
    }
}

#[async_trait]
impl AuditSink for SqliteSink {
    async fn append(&self, draft: Draft) -> Result<Record> {
        self.0.append(draft).await
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        self.0.records(filter).await
    }

    fn is_readable(&self) -> bool {
        true
    }
}

pub(super) fn writer(path: PathBuf) -> Result<Writer> {
    let store = retry_blocking(&path, || SqliteStore::open(&path))?;
    Ok(Writer::new(path, store, scan))
}

struct SqliteStore {
    identity: Identity,
    /// Absent after a failure to reconnect.
    connection: Option<WalConnection>,
    /// The `seq` of this store's last append, which the log can never fall behind.
    written: u64,
}

impl SqliteStore {
    fn open(path: &Path) -> Attempt<Self> {
        create_if_missing(path)?;
        let identity = Identity::at(path)?;
        Ok(Self { identity, connection: Some(WalConnection::open(path)?), written: 0 })
    }

    /// Runs `work` on a connection to what is at the path now. SQLite by itself would go on writing
    /// to files that have been deleted.
    fn connected<T>(&mut self, work: impl FnOnce(&Self, &Connection) -> Attempt<T>) -> Attempt<T> {
        self.identity.confirm()?;
        let connection = match self.connection.take().filter(|old| old.confirm().is_ok()) {
            Some(connection) => connection,
            None => WalConnection::open(self.identity.path())?,
        };
        let result = work(self, &connection.db);
        self.connection.insert(connection).confirm().and(result)
    }

    fn tail(&self, db: &Connection) -> Attempt<Option<Tail>> {
        let place = || format!("the last row of {}", shown(self.identity.path()));
        let last = match db.prepare_cached(LAST)?.query([])?.next()? {
            Some(row) => Some(Record::from_bytes(line_of(row)?).map_err(|e| e.at(&place()))?),
            None => None,
        };
        if last.as_ref().map_or(0, Record::seq) < self.written {
            return Err(self.identity.changed("cut short"));
        }
        Ok(last.as_ref().map(Tail::of))
    }
}

impl Store for SqliteStore {
    fn try_append(&mut self, draft: &Draft) -> Attempt<Record> {
        let record = self.connected(|store, db| {
            transaction(db, || {
                let record = draft.seal_after(store.tail(db)?.as_ref())?;
                db.prepare_cached(INSERT)?.insert([record.as_json()])?;
                Ok(record)
            })
        })?;
        self.written = record.seq();
        Ok(record)
    }

    fn is_in_place(&mut self) -> bool {
        matches!(self.connected(Self::tail), Ok(_) | Err(Failure::Busy))
    }
}

/// Unlike rusqlite's own transactions, this does not compile its statements each time.
fn transaction<T>(db: &Connection, work: impl FnOnce() -> Attempt<T>) -> Attempt<T> {
    let run = |sql| -> Attempt<usize> { Ok(db.prepare_cached(sql)?.execute([])?) };
    run("BEGIN IMMEDIATE")?;
    work().and_then(|done| run("COMMIT").map(|_| done)).inspect_err(|_| {
        // After some errors SQLite has rolled back already, and this one then fails.
        let _ = run("ROLLBACK");
    })
}

pub(super) fn scan(path: &Path, filter: &Filter, visit: Visit<'_>) -> Result<()> {
    match retry_blocking(path, || connect_to_read(path))? {
        Some(db) => select(&db, filter, visit).map_err(|failure| failure.about(path)),
        None => Ok(()),
    }
}

fn select(db: &Connection, filter: &Filter, visit: Visit<'_>) -> Attempt<()> {
    let (sql, parameter) = match (&filter.sandbox, filter.from_seq) {
        (Some(id), _) => (OF_SANDBOX, Some(Value::Text(id.clone()))),
        (None, 0 | 1) => (ALL, None),
        (None, seq) => (FROM_SEQ, Some(Value::Integer(seq.try_into().unwrap_or(i64::MAX)))),
    };
    let mut statement = db.prepare(sql)?;
    let mut rows = statement.query(rusqlite::params_from_iter(parameter))?;
    while let Some(row) = rows.next()? {
        visit(line_of(row)?)?;
    }
    Ok(())
}

/// A value that is not text reads as an empty line, and so is reported as the bad record it is.
fn line_of<'a>(row: &'a Row<'_>) -> Attempt<&'a [u8]> {
    match row.get_ref(0)? {
        ValueRef::Text(line) => Ok(line),
        _ => Ok(&[]),
    }
}
