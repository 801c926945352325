//! The table's schema, and the SQL statements that read and write it.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::types::{ToSql, Type};

use super::connection::{Client, Connection, convert_error, run_statement};
use crate::audit::draft::Tail;
use crate::audit::sink::Page;
use crate::audit::{Draft, Filter, Link, Record};
use crate::{Error, Result};

/// The comment on the table, which marks it as a cagekit log and gives the version of its format.
const FORMAT_COMMENT: &str = "cagekit audit log, format 1";

/// Only `line` is written and the other columns are computed from it, so no column can be edited to
/// disagree with the line. They are extracted with regular expressions, because PostgreSQL's JSON
/// types refuse `\u0000`, which a record may hold.
const CREATE_TABLE: &str = r#"
CREATE TABLE cagekit_audit (
    line    text NOT NULL,
    seq     bigint PRIMARY KEY GENERATED ALWAYS AS
                (substring(left(line, 64) FROM '"seq":([0-9]+)')::bigint) STORED,
    sandbox text GENERATED ALWAYS AS
                (substring(left(line, 512) FROM '"sandbox":"([^"]*)"')) STORED
);
CREATE INDEX cagekit_audit_by_sandbox ON cagekit_audit (sandbox, seq);"#;

/// Begins the transaction that creates the table.
///
/// The lock here and in [`BEGIN_APPEND`] is advisory, because locking a table needs the privilege
/// to change its rows. The lock's key, 1667327845, is `cage` in ASCII.
pub(super) const BEGIN_SETUP: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1667327845, 0)";

/// Begins a transaction that appends. The timeouts keep a writer that has vanished from holding the
/// lock, or from staying in the queue for it.
pub(super) const BEGIN_APPEND: &str = "
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL lock_timeout = '10s';
SELECT pg_advisory_xact_lock(1667327845, 'cagekit_audit'::regclass::oid::int4)";

pub(super) const BEGIN_READ: &str = "BEGIN READ ONLY";

const SELECT_LAST: &str = "SELECT line FROM cagekit_audit ORDER BY seq DESC LIMIT 1";
const DESCRIBE: &str = "
SELECT current_setting('server_encoding'), to_regclass('cagekit_audit') IS NOT NULL,
       obj_description(to_regclass('cagekit_audit'), 'pg_class')";
const INSERT: &str = "INSERT INTO cagekit_audit (line) SELECT unnest($1)";
const SELECT: &str = "SELECT line FROM cagekit_audit WHERE seq >= $1 ORDER BY seq LIMIT $2";
/// Selects one sandbox's records. With a plain `sandbox = $3`, if this sandbox has many rows, the
/// planner walks the primary key through every other sandbox's rows too. Written this way, only the
/// index on both columns can give the order.
const SELECT_OF_SANDBOX: &str = "
SELECT line FROM cagekit_audit
WHERE (sandbox, seq) >= ($3, $1) AND sandbox <= $3 ORDER BY sandbox, seq LIMIT $2";

/// An `INSERT` takes no more lines once it has this many bytes, so that it finishes within the
/// timeout.
const MAX_INSERT_BYTES: usize = 8 << 20;

/// Creates the table if it is missing, or checks its format, and then commits.
pub(super) async fn set_up(client: &Client) -> Result<()> {
    // Only unnamed statements are used, since a pooler may give each transaction another session.
    let row = run_statement(client.query_typed_one(DESCRIBE, &[])).await?;
    let encoding: &str = row.try_get(0).map_err(convert_error)?;
    if encoding != "UTF8" {
        let cause =
            format!("the database's encoding is {encoding}, which cannot hold every record");
        return Err(Error::audit_failed(cause, "use a database with the encoding UTF8"));
    }

    let table_exists: bool = row.try_get(1).map_err(convert_error)?;
    let table_comment: Option<&str> = row.try_get(2).map_err(convert_error)?;
    let sql = match (table_exists, table_comment) {
        (false, _) => {
            format!("{CREATE_TABLE} COMMENT ON TABLE cagekit_audit IS '{FORMAT_COMMENT}'; COMMIT")
        }
        (true, Some(FORMAT_COMMENT)) => "COMMIT".to_owned(),
        (true, _) => {
            let cause = format!("the table `cagekit_audit` lacks the comment \"{FORMAT_COMMENT}\"");
            return Err(Error::audit_failed(cause, "upgrade cagekit, or use another schema"));
        }
    };
    run_statement(client.batch_execute(&sql)).await
}

/// Begins a transaction with the statements `begin`, and returns the table's last record.
///
/// Fails if the table has lost the record `last_written`. Only the oldest rows may be deleted.
pub(super) async fn begin(
    connection: &mut Connection,
    begin: &str,
    last_written: Option<Link>,
) -> Result<(Client, Option<Record>)> {
    let seq = last_written.as_ref().map_or(0, Link::seq);
    let sql = format!(
        "{begin}; {SELECT_LAST}; SELECT right(line, 80) AS ending FROM cagekit_audit \
         WHERE seq <= {seq} ORDER BY seq DESC LIMIT 1"
    );
    let (client, results) = connection.begin(&sql).await?;
    let last = results.get("line").map(parse).transpose()?;

    if let Some(last_written) = last_written {
        // Compare the hash, because the last `seq` alone misses a table that was emptied and filled
        // again.
        let is_kept = match results.get("ending") {
            Some(ending) => ending.contains(last_written.hash()),
            None => last.is_some(),
        };
        if !is_kept {
            let cause = "the table `cagekit_audit` was cut short or replaced while it was in use";
            return Err(Error::audit_failed(cause, "find out who did that, then connect again"));
        }
    }
    Ok((client, last))
}

/// Seals `drafts` in order after `last`. A draft that fails is left out of the chain.
pub(super) fn seal(drafts: &[Draft], last: Option<&Record>) -> Vec<Result<Record>> {
    let mut tail = last.map(Tail::of);
    let mut results = Vec::with_capacity(drafts.len());
    for draft in drafts {
        let result = draft.seal_after(tail.as_ref());
        if let Ok(record) = &result {
            tail = Some(Tail::of(record));
        }
        results.push(result);
    }
    results
}

/// Inserts `records`, and commits the open transaction.
pub(super) async fn commit(
    client: &Client,
    records: impl IntoIterator<Item = &Record>,
) -> Result<()> {
    let mut records = records.into_iter().peekable();
    let mut lines = Vec::new();
    let mut bytes = 0;
    while let Some(record) = records.next() {
        lines.push(record.as_json());
        bytes += record.as_json().len();
        if bytes >= MAX_INSERT_BYTES || records.peek().is_none() {
            run_statement(client.query_typed(INSERT, &[(&lines, Type::TEXT_ARRAY)])).await?;
            lines.clear();
            bytes = 0;
        }
    }
    run_statement(client.batch_execute("COMMIT")).await
}

/// Reads one page of the records that match `filter`. Also returns the client for reuse, unless the
/// page filled up while rows were still arriving.
pub(super) async fn read(client: Client, filter: &Filter) -> Result<(Vec<Record>, Option<Client>)> {
    let from = i64::try_from(filter.from_seq).unwrap_or(i64::MAX);
    let limit = filter.page.and_then(|max_records| i64::try_from(max_records).ok());
    let mut values: Vec<(&(dyn ToSql + Sync), Type)> =
        vec![(&from, Type::INT8), (&limit, Type::INT8)];
    let mut sql = SELECT;
    if let Some(sandbox) = &filter.sandbox {
        values.push((sandbox, Type::TEXT));
        sql = SELECT_OF_SANDBOX;
    }

    let mut rows = pin!(run_statement(client.query_typed_raw(sql, values)).await?);
    let mut page = Page::new(filter);
    while let Some(row) = run_statement(rows.try_next()).await? {
        if page.is_full() {
            return Ok((page.records, None));
        }
        page.push_if_matching(parse(row.try_get(0).map_err(convert_error)?)?);
    }
    run_statement(client.batch_execute("COMMIT")).await?;
    Ok((page.records, Some(client)))
}

fn parse(line: &str) -> Result<Record> {
    Record::from_bytes(line.as_bytes())
        .map_err(|error| error.into_error("a row of `cagekit_audit`"))
}
