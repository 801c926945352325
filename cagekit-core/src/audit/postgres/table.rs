//! The table's layout, and each statement.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::types::{ToSql, Type};

use super::connection::{Client, Connection, failed, step};
use crate::audit::draft::Tail;
use crate::audit::sink::Page;
use crate::audit::{Draft, Filter, Link, Record};
use crate::{Error, Result};

/// The table's comment.
const FORMAT: &str = "cagekit audit log, format 1";

/// Only `line` is written, so no column can be edited apart from it. PostgreSQL's JSON types refuse
/// `\u0000`, which a record may hold, so patterns pick the members out.
const CREATE: &str = r#"
CREATE TABLE cagekit_audit (
    line    text NOT NULL,
    seq     bigint PRIMARY KEY GENERATED ALWAYS AS
                (substring(left(line, 64) FROM '"seq":([0-9]+)')::bigint) STORED,
    sandbox text GENERATED ALWAYS AS
                (substring(left(line, 512) FROM '"sandbox":"([^"]*)"')) STORED
);
CREATE INDEX cagekit_audit_by_sandbox ON cagekit_audit (sandbox, seq);"#;

// The locks are advisory, because locking a table takes the right to change its rows. The number
// spells `cage`.
pub(super) const BEGIN_SETUP: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1667327845, 0)";

/// The timeouts keep a writer that has vanished from holding the lock, or a place in its queue.
pub(super) const BEGIN_APPEND: &str = "
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL lock_timeout = '10s';
SELECT pg_advisory_xact_lock(1667327845, 'cagekit_audit'::regclass::oid::int4)";

pub(super) const BEGIN_READ: &str = "BEGIN READ ONLY";

const LAST: &str = "SELECT line FROM cagekit_audit ORDER BY seq DESC LIMIT 1";
const DESCRIBE: &str = "
SELECT current_setting('server_encoding'), to_regclass('cagekit_audit') IS NOT NULL,
       obj_description(to_regclass('cagekit_audit'), 'pg_class')";
const INSERT: &str = "INSERT INTO cagekit_audit (line) SELECT unnest($1)";
const SELECT: &str = "SELECT line FROM cagekit_audit WHERE seq >= $1 ORDER BY seq LIMIT $2";
/// With `sandbox = $3`, the planner walks the primary key through every other sandbox's rows when
/// this one has many. Only the index on both columns can give this order.
const SELECT_OF_SANDBOX: &str = "
SELECT line FROM cagekit_audit
WHERE (sandbox, seq) >= ($3, $1) AND sandbox <= $3 ORDER BY sandbox, seq LIMIT $2";

/// One statement's lines stop growing here, so that it is answered in time.
const INSERT_BYTES: usize = 8 << 20;

pub(super) async fn set_up(client: &Client) -> Result<()> {
    // Only unnamed statements are used, since a pooler may give each transaction another session.
    let row = step(client.query_typed_one(DESCRIBE, &[])).await?;
    let encoding: &str = row.try_get(0).map_err(failed)?;
    if encoding != "UTF8" {
        let cause =
            format!("the database's encoding is {encoding}, which cannot hold every record");
        return Err(Error::audit_failed(cause, "use a database with the encoding UTF8"));
    }
    let sql = match (row.try_get(1).map_err(failed)?, row.try_get(2).map_err(failed)?) {
        (false, _) => format!("{CREATE} COMMENT ON TABLE cagekit_audit IS '{FORMAT}'; COMMIT"),
        (true, Some(FORMAT)) => "COMMIT".to_owned(),
        (true, _) => {
            let cause = format!("the table `cagekit_audit` lacks the comment \"{FORMAT}\"");
            return Err(Error::audit_failed(cause, "upgrade cagekit, or use another schema"));
        }
    };
    step(client.batch_execute(&sql)).await
}

/// Begins a transaction with the statements `begin`, and gives the table's last record.
///
/// It fails if the table has lost the record `written`. Only the oldest rows may be deleted.
pub(super) async fn begin(
    connection: &mut Connection,
    begin: &str,
    written: Option<Link>,
) -> Result<(Client, Option<Record>)> {
    let seq = written.as_ref().map_or(0, Link::seq);
    let sql = format!(
        "{begin}; {LAST}; SELECT right(line, 80) AS ending FROM cagekit_audit \
         WHERE seq <= {seq} ORDER BY seq DESC LIMIT 1"
    );
    let (client, selected) = connection.begin(&sql).await?;
    let last = selected.get("line").map(parse).transpose()?;
    if let Some(written) = written {
        // The last `seq` alone misses a table that was emptied and has been filled again.
        let is_kept = match selected.get("ending") {
            Some(ending) => ending.contains(written.hash()),
            None => last.is_some(),
        };
        if !is_kept {
            let cause = "the table `cagekit_audit` was cut short or replaced while it was in use";
            return Err(Error::audit_failed(cause, "find out who did that, then connect again"));
        }
    }
    Ok((client, last))
}

/// Chains `drafts` after `last`.
pub(super) fn seal(drafts: &[Draft], last: Option<&Record>) -> Vec<Result<Record>> {
    let mut tail = last.map(Tail::of);
    let seal = |draft: &Draft| {
        draft.seal_after(tail.as_ref()).inspect(|record| tail = Some(Tail::of(record)))
    };
    drafts.iter().map(seal).collect()
}

pub(super) async fn commit(
    client: &Client,
    records: impl IntoIterator<Item = &Record>,
) -> Result<()> {
    let (mut records, mut lines, mut bytes) = (records.into_iter().peekable(), Vec::new(), 0);
    while let Some(record) = records.next() {
        lines.push(record.as_json());
        bytes += record.as_json().len();
        if bytes >= INSERT_BYTES || records.peek().is_none() {
            step(client.query_typed(INSERT, &[(&lines, Type::TEXT_ARRAY)])).await?;
            (lines, bytes) = (Vec::new(), 0);
        }
    }
    step(client.batch_execute("COMMIT")).await
}

/// Gives the client back, unless rows that the page has no room for are still on their way.
pub(super) async fn read(client: Client, filter: &Filter) -> Result<(Vec<Record>, Option<Client>)> {
    let from = i64::try_from(filter.from_seq).unwrap_or(i64::MAX);
    let limit = filter.page.and_then(|most| i64::try_from(most).ok());
    let mut values: Vec<(&(dyn ToSql + Sync), Type)> =
        vec![(&from, Type::INT8), (&limit, Type::INT8)];
    let mut sql = SELECT;
    if let Some(sandbox) = &filter.sandbox {
        values.push((sandbox, Type::TEXT));
        sql = SELECT_OF_SANDBOX;
    }
    let mut rows = pin!(step(client.query_typed_raw(sql, values)).await?);
    let mut page = Page::of(filter);
    while let Some(row) = step(rows.try_next()).await? {
        if page.is_full() {
            return Ok((page.records, None));
        }
        page.offer(parse(row.try_get(0).map_err(failed)?)?);
    }
    step(client.batch_execute("COMMIT")).await?;
    Ok((page.records, Some(client)))
}

fn parse(line: &str) -> Result<Record> {
    Record::from_bytes(line.as_bytes()).map_err(|error| error.at("a row of `cagekit_audit`"))
}
