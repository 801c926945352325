//! A log as a SQLite database.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

use super::LineVisitor;
use super::damage::{DamageCheck, row_has_hash};
use super::disk::{FileIdentity, absolute, create_if_missing};
use super::retry::{Attempt, Failure, retry_blocking};
use super::schema::connect_to_read;
use super::seek::{Probe, SEQ_PREFIX_BYTES, position_of};
use super::wal::{WalConnection, check_before_reading};
use super::writer::{Store, Writer};
use crate::audit::draft::Tail;
use crate::audit::{AuditSink, Draft, Filter, Record};
use crate::text::shown;
use crate::{Error, Result};

const INSERT: &str = "INSERT INTO records (line) VALUES (?1)";
const SELECT_LAST: &str = "SELECT line FROM records ORDER BY rowid DESC LIMIT 1";
const SELECT_FROM_ROW: &str = "SELECT line FROM records WHERE rowid >= ?1 ORDER BY rowid";
const SELECT_OF_SANDBOX: &str =
    "SELECT line FROM records WHERE rowid >= ?1 AND sandbox = ?2 ORDER BY rowid";
const SELECT_ROW_ID_RANGE: &str =
    "SELECT (SELECT min(rowid) FROM records), (SELECT max(rowid) FROM records)";
const SELECT_LINE_START: &str =
    "SELECT substr(line, 1, ?2), rowid FROM records WHERE rowid >= ?1 ORDER BY rowid LIMIT 1";

/// A sink that adds a row for each record to a SQLite database, which several processes can share.
///
/// An acknowledged record has been written to the kernel but not synced: it survives if the process
/// is killed, but not a power cut. If no other process holds the lock, an append finishes on its
/// first poll and needs no runtime. Otherwise it waits for up to 10 s, on tokio's timer if there is
/// a runtime.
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
    identity: FileIdentity,
    /// The connection. It is `None` after a failure to reconnect, and once the log is damaged.
    connection: Option<WalConnection>,
    /// The row id and the record of this store's last append. The log must keep holding that
    /// record.
    last_written: Option<(i64, Record)>,
    damage_check: DamageCheck,
    is_damaged: bool,
}

impl SqliteStore {
    fn open(path: &Path) -> Attempt<Self> {
        create_if_missing(path)?;
        let mut store = Self {
            identity: FileIdentity::at(path)?,
            connection: Some(WalConnection::open(path)?),
            last_written: None,
            damage_check: DamageCheck::default(),
            is_damaged: false,
        };

        // Run the checks for damage once, with no other work.
        let checked = store.with_connection(|_, _| Ok(()));
        if store.is_damaged {
            let cause = format!("{} is damaged: a part of it is missing", shown(path));
            return Err(Error::audit_failed(cause, "keep it as evidence, and start another").into());
        }
        checked?;
        Ok(store)
    }

    /// Checks that the log's files are in place and undamaged, and then runs `work` on the
    /// connection. Without these checks, SQLite would keep writing to files that have been deleted
    /// or truncated.
    fn with_connection<T>(
        &mut self,
        work: impl FnOnce(&Self, &Connection) -> Attempt<T>,
    ) -> Attempt<T> {
        let file = self.identity.check_same_file()?;
        if self.is_damaged {
            return Err(self.lost_records_error());
        }

        let (connection, wal) = self.take_connection()?;
        let result = match self.damage_check.is_intact(&file, &wal, &connection) {
            Ok(true) => work(self, &connection.db),
            Ok(false) => {
                // Close the connection without a checkpoint. A new sink can then open what is left
                // of the files.
                connection.skip_checkpoint_on_close();
                self.is_damaged = true;
                return Err(self.lost_records_error());
            }
            Err(failure) => {
                self.connection = Some(connection);
                return Err(failure);
            }
        };

        let wal_after = self.connection.insert(connection).check_wal()?;
        self.damage_check.record_own_write(&self.identity.check_same_file()?, &wal, &wal_after);
        result
    }

    /// Takes the connection, and returns it with the metadata of its write-ahead log. Reconnects if
    /// the connection has lost that file.
    fn take_connection(&mut self) -> Attempt<(WalConnection, Metadata)> {
        if let Some(connection) = self.connection.take()
            && let Ok(wal) = connection.check_wal_and_index()
        {
            return Ok((connection, wal));
        }
        let connection = WalConnection::open(self.identity.path())?;
        let wal = connection.check_wal_and_index()?;
        Ok((connection, wal))
    }

    /// The error for a log that no longer holds all its records.
    fn lost_records_error(&self) -> Failure {
        self.identity.changed_error("cut short or overwritten")
    }

    /// Reads the log's last record, and checks that this store's last append is still in the log.
    fn tail(&self, db: &Connection) -> Attempt<Option<Tail>> {
        let last = self.last_record(db)?;
        if let Some((rowid, written)) = &self.last_written {
            let is_kept = match &last {
                // Other writers have appended since, perhaps after they emptied the log.
                Some(last) if last.seq() > written.seq() => {
                    row_has_hash(db, *rowid, written.hash())?
                }
                Some(last) => last.hash() == written.hash(),
                None => false,
            };
            if !is_kept {
                return Err(self.lost_records_error());
            }
        }
        Ok(last.as_ref().map(Tail::of))
    }

    fn last_record(&self, db: &Connection) -> Attempt<Option<Record>> {
        let mut statement = db.prepare_cached(SELECT_LAST)?;
        let mut rows = statement.query([])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let line = line_of(row)?;

        // The last row is usually this store's own last append, which need not be parsed again.
        if let Some((_, written)) = &self.last_written
            && line == written.as_json().as_bytes()
        {
            return Ok(Some(written.clone()));
        }
        let record = Record::from_bytes(line).map_err(|error| {
            error.into_error(&format!("the last row of {}", shown(self.identity.path())))
        })?;
        Ok(Some(record))
    }
}

impl Store for SqliteStore {
    fn try_append(&mut self, draft: &Draft) -> Attempt<Record> {
        let (rowid, record) = self.with_connection(|store, db| {
            transaction(db, || {
                let record = draft.seal_after(store.tail(db)?.as_ref())?;
                let rowid = db.prepare_cached(INSERT)?.insert([record.as_json()])?;
                Ok((rowid, record))
            })
        })?;
        self.last_written = Some((rowid, record.clone()));
        Ok(record)
    }

    fn check_intact(&mut self) -> Attempt<()> {
        self.with_connection(Self::tail).map(drop)
    }
}

/// Runs `work` in a write transaction. Unlike rusqlite's own transactions, this one uses cached
/// statements instead of compiling them each time.
fn transaction<T>(db: &Connection, work: impl FnOnce() -> Attempt<T>) -> Attempt<T> {
    let run = |sql| -> Attempt<usize> { Ok(db.prepare_cached(sql)?.execute([])?) };
    run("BEGIN IMMEDIATE")?;
    let result = work().and_then(|value| {
        run("COMMIT")?;
        Ok(value)
    });
    if result.is_err() {
        // After some errors SQLite has already rolled back, and this statement then fails.
        let _ = run("ROLLBACK");
    }
    result
}

/// The [`Scan`](super::Scan) for a SQLite database.
pub(super) fn scan(path: &Path, filter: &Filter, visit: LineVisitor<'_>) -> Result<()> {
    let connect = || {
        check_before_reading(path)?;
        connect_to_read(path)
    };
    match retry_blocking(path, connect)? {
        Some(db) => select(&db, filter, visit).map_err(|failure| failure.into_error(path)),
        None => Ok(()),
    }
}

fn select(db: &Connection, filter: &Filter, visit: LineVisitor<'_>) -> Attempt<()> {
    let start = first_row_to_read(db, filter.from_seq)?;
    let mut statement =
        db.prepare(if filter.sandbox.is_some() { SELECT_OF_SANDBOX } else { SELECT_FROM_ROW })?;
    let mut rows = match &filter.sandbox {
        Some(id) => statement.query((start, id))?,
        None => statement.query([start])?,
    };
    while let Some(row) = rows.next()? {
        visit(line_of(row)?)?;
    }
    Ok(())
}

/// Finds the row id from which to read the records from `from_seq` on. `seq` has no index, but it
/// rises with the row id, so a binary search works.
fn first_row_to_read(db: &Connection, from_seq: u64) -> Attempt<i64> {
    if from_seq <= 1 {
        return Ok(i64::MIN);
    }
    let ids = db.query_row(SELECT_ROW_ID_RANGE, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    // Row ids are negative only if another program chose them. Read the whole log in that case.
    let (Some(first @ 0_i64..), Some(last @ 0_i64..)) = ids else { return Ok(i64::MIN) };

    let mut statement = db.prepare(SELECT_LINE_START)?;
    let position = position_of(from_seq, first as u64..last as u64, |rowid| {
        Ok(match statement.query((rowid as i64, SEQ_PREFIX_BYTES as i64))?.next()? {
            Some(row) => Probe::of_line(row.get::<_, i64>(1)? as u64, line_of(row)?),
            None => Probe::NotARecord,
        })
    })?;
    Ok(position as i64)
}

/// Returns the line in a row. A value that is not text becomes an empty line, which is then
/// reported as an invalid record.
fn line_of<'a>(row: &'a Row<'_>) -> Attempt<&'a [u8]> {
    match row.get_ref(0)? {
        ValueRef::Text(line) => Ok(line),
        _ => Ok(&[]),
    }
}
