//! A log as a SQLite database.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

use super::Visit;
use super::damage::{DamageCheck, row_has_hash};
use super::disk::{Identity, absolute, create_if_missing};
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
const LAST: &str = "SELECT line FROM records ORDER BY rowid DESC LIMIT 1";
const FROM_ROW: &str = "SELECT line FROM records WHERE rowid >= ?1 ORDER BY rowid";
const OF_SANDBOX: &str =
    "SELECT line FROM records WHERE rowid >= ?1 AND sandbox = ?2 ORDER BY rowid";
const ROW_IDS: &str = "SELECT (SELECT min(rowid) FROM records), (SELECT max(rowid) FROM records)";
const PROBE: &str =
    "SELECT substr(line, 1, ?2), rowid FROM records WHERE rowid >= ?1 ORDER BY rowid LIMIT 1";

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
    /// Absent after a failure to reconnect, and once the log is damaged.
    connection: Option<WalConnection>,
    /// This store's last append and its row id. The log must go on holding it.
    written: Option<(i64, Record)>,
    damage_check: DamageCheck,
    is_damaged: bool,
}

impl SqliteStore {
    fn open(path: &Path) -> Attempt<Self> {
        create_if_missing(path)?;
        let mut store = Self {
            identity: Identity::at(path)?,
            connection: Some(WalConnection::open(path)?),
            written: None,
            damage_check: DamageCheck::default(),
            is_damaged: false,
        };
        let checked = store.connected(|_, _| Ok(()));
        if store.is_damaged {
            let cause = format!("{} is damaged: a part of it is missing", shown(path));
            return Err(Error::audit_failed(cause, "keep it as evidence, and start another").into());
        }
        checked?;
        Ok(store)
    }

    /// Runs `work` on a connection to what is at the path now. SQLite by itself would go on writing
    /// to files that have been deleted or cut short.
    fn connected<T>(&mut self, work: impl FnOnce(&Self, &Connection) -> Attempt<T>) -> Attempt<T> {
        let file = self.identity.confirm()?;
        if self.is_damaged {
            return Err(self.lost_records());
        }
        let (connection, wal) = self.take_connection()?;
        let result = match self.damage_check.is_whole(&file, &wal, &connection) {
            Ok(true) => work(self, &connection.db),
            Ok(false) => {
                // Letting go of the files lets a new sink open what is left of them.
                connection.leave_files_alone();
                self.is_damaged = true;
                return Err(self.lost_records());
            }
            Err(failure) => {
                self.connection = Some(connection);
                return Err(failure);
            }
        };
        let wal_after = self.connection.insert(connection).confirm_wal()?;
        self.damage_check.note(&self.identity.confirm()?, &wal, &wal_after);
        result
    }

    /// The connection, made anew if it has lost its write-ahead log, and that file's metadata.
    fn take_connection(&mut self) -> Attempt<(WalConnection, Metadata)> {
        if let Some(connection) = self.connection.take()
            && let Ok(wal) = connection.confirm()
        {
            return Ok((connection, wal));
        }
        let connection = WalConnection::open(self.identity.path())?;
        let wal = connection.confirm()?;
        Ok((connection, wal))
    }

    fn lost_records(&self) -> Failure {
        self.identity.changed("cut short or overwritten")
    }

    fn tail(&self, db: &Connection) -> Attempt<Option<Tail>> {
        let place = || format!("the last row of {}", shown(self.identity.path()));
        let last = match db.prepare_cached(LAST)?.query([])?.next()? {
            Some(row) => Some(match (line_of(row)?, &self.written) {
                // It is usually this store's own, which need not be parsed again.
                (line, Some((_, own))) if line == own.as_json().as_bytes() => own.clone(),
                (line, _) => Record::from_bytes(line).map_err(|e| e.at(&place()))?,
            }),
            None => None,
        };
        if let Some((rowid, written)) = &self.written {
            let is_kept = match &last {
                // Others have written since, perhaps to a log that they started anew.
                Some(last) if last.seq() > written.seq() => {
                    row_has_hash(db, *rowid, written.hash())?
                }
                Some(last) => last.hash() == written.hash(),
                None => false,
            };
            if !is_kept {
                return Err(self.lost_records());
            }
        }
        Ok(last.as_ref().map(Tail::of))
    }
}

impl Store for SqliteStore {
    fn try_append(&mut self, draft: &Draft) -> Attempt<Record> {
        let (rowid, record) = self.connected(|store, db| {
            transaction(db, || {
                let record = draft.seal_after(store.tail(db)?.as_ref())?;
                let rowid = db.prepare_cached(INSERT)?.insert([record.as_json()])?;
                Ok((rowid, record))
            })
        })?;
        self.written = Some((rowid, record.clone()));
        Ok(record)
    }

    fn confirm(&mut self) -> Attempt<()> {
        self.connected(Self::tail).map(drop)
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
    let connect = || {
        check_before_reading(path)?;
        connect_to_read(path)
    };
    match retry_blocking(path, connect)? {
        Some(db) => select(&db, filter, visit).map_err(|failure| failure.about(path)),
        None => Ok(()),
    }
}

fn select(db: &Connection, filter: &Filter, visit: Visit<'_>) -> Attempt<()> {
    let start = first_row_to_read(db, filter.from_seq)?;
    let mut statement = db.prepare(if filter.sandbox.is_some() { OF_SANDBOX } else { FROM_ROW })?;
    let mut rows = match &filter.sandbox {
        Some(id) => statement.query((start, id))?,
        None => statement.query([start])?,
    };
    while let Some(row) = rows.next()? {
        visit(line_of(row)?)?;
    }
    Ok(())
}

/// `seq` has no index, but it rises with the row id.
fn first_row_to_read(db: &Connection, from_seq: u64) -> Attempt<i64> {
    if from_seq <= 1 {
        return Ok(i64::MIN);
    }
    let ids = db.query_row(ROW_IDS, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    // Row ids are negative only if somebody else chose them.
    let (Some(first @ 0_i64..), Some(last @ 0_i64..)) = ids else { return Ok(i64::MIN) };
    let mut statement = db.prepare(PROBE)?;
    let position = position_of(from_seq, first as u64..last as u64, |rowid| {
        Ok(match statement.query((rowid as i64, SEQ_PREFIX_BYTES as i64))?.next()? {
            Some(row) => Probe::of_line(row.get::<_, i64>(1)? as u64, line_of(row)?),
            None => Probe::NotARecord,
        })
    })?;
    Ok(position as i64)
}

/// A value that is not text reads as an empty line, and so is reported as the bad record it is.
fn line_of<'a>(row: &'a Row<'_>) -> Attempt<&'a [u8]> {
    match row.get_ref(0)? {
        ValueRef::Text(line) => Ok(line),
        _ => Ok(&[]),
    }
}
