//! Behaviour that is particular to SQLite logs.

use std::fs;

use cagekit_core::audit::{self, AuditSink, SqliteSink};
use rusqlite::Connection;

use crate::support::{Log, append, assert_fails, draft, poll_once};

#[test]
fn columns_follow_the_line_and_cannot_be_edited() {
    let log = Log::named("log.db");
    log.fill(2, None);
    let db = Connection::open(&log.path).unwrap();
    let query = "SELECT concat_ws(' ', seq, sandbox, event) FROM records ORDER BY rowid DESC";
    assert_eq!(db.query_row(query, [], |row| row.get(0)), Ok("2 box closed".to_owned()));
    assert_eq!(db.query_row("PRAGMA journal_mode", [], |row| row.get(0)), Ok("wal".to_owned()));
    db.execute("UPDATE records SET sandbox = 'other'", []).unwrap_err();
}

#[test]
fn another_database_is_refused_and_left_untouched() {
    let log = Log::named("log.db");
    Connection::open(&log.path).unwrap().execute_batch("CREATE TABLE records (line)").unwrap();
    let before = fs::read(&log.path).unwrap();
    assert_fails(SqliteSink::open(&log.path), "not a cagekit audit log");
    assert_eq!(fs::read(&log.path).unwrap(), before);
}

#[test]
fn a_later_schema_asks_for_an_upgrade() {
    let log = Log::named("log.db");
    log.fill(1, None);
    Connection::open(&log.path).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
    assert_fails(SqliteSink::open(&log.path), "upgrade cagekit");
    assert_fails(audit::verify(&log.path), "upgrade cagekit");
}

#[test]
fn records_lost_with_a_deleted_wal_are_noticed() {
    let log = Log::named("log.db");
    let sink = SqliteSink::open(&log.path).unwrap();
    append(&sink, "a").unwrap();
    fs::remove_file(log.path.with_extension("db-wal")).unwrap();
    assert_fails(append(&sink, "a"), "cut short");
}

#[test]
fn a_sink_reconnects_when_its_wal_was_checkpointed_and_removed() {
    let log = Log::named("log.db");
    let sink = SqliteSink::open(&log.path).unwrap();
    append(&sink, "a").unwrap();
    // Do what a second copy of SQLite in this process, such as Python's, does when it closes the
    // log.
    Connection::open(&log.path).unwrap().execute_batch("PRAGMA wal_checkpoint").unwrap();
    fs::remove_file(log.path.with_extension("db-wal")).unwrap();
    fs::remove_file(log.path.with_extension("db-shm")).unwrap();

    assert_eq!(append(&sink, "a").unwrap().seq(), 2);
    assert_eq!(audit::verify(&log.path).unwrap().records, 2);
}

#[tokio::test(start_paused = true)]
async fn a_locked_log_is_awaited_and_then_given_up() {
    let log = Log::named("log.db");
    let sink = SqliteSink::open(&log.path).unwrap();
    let holder = Connection::open(&log.path).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(poll_once(sink.append(draft("dropped"))).is_pending());
    assert_fails(sink.append(draft("refused")).await, "stayed locked for 10 s");

    let release = async { holder.execute_batch("COMMIT").unwrap() };
    let (record, ()) = tokio::join!(sink.append(draft("a")), release);
    assert_eq!(record.unwrap().seq(), 1);
}
