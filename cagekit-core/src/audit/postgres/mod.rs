//! An audit log as a table in PostgreSQL.
//!
//! Appends go through a queue to one background task, which commits them in batches.
//!
//! - `settings` parses the connection string, and `tls` decides which server to trust.
//! - `connection` connects, reconnects and applies the timeout.
//! - `table` has the schema and the SQL statements.

mod connection;
mod settings;
mod table;
mod tls;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc, oneshot};

use self::connection::{Connection, Server, with_timeout};
use super::{AuditSink, Draft, Filter, Link, Record};
use crate::sync::lock;
use crate::{Error, Result};

/// How many records may wait in the queue, which is also the largest batch in one commit.
const QUEUE_CAPACITY: usize = 1024;

/// A draft in the queue, and the channel for its result.
type QueuedDraft = (Draft, oneshot::Sender<Result<Record>>);

/// The last record that a sink wrote. The table must keep holding it.
type LastWritten = Arc<std::sync::Mutex<Option<Link>>>;

/// A sink that adds a row for each record to the table `cagekit_audit`, which any number of
/// processes and machines can share.
///
/// An acknowledged record has been committed. While the database is down, each append fails within
/// about 10 s. The first append after the database is back reconnects.
pub struct PostgresSink {
    queue: mpsc::Sender<QueuedDraft>,
    /// The connection for reads. It is separate from the writer's, so that a long read delays no
    /// append.
    reader: Mutex<Connection>,
    last_written: LastWritten,
}

impl PostgresSink {
    /// Connects with a URL such as `postgres://user:password@host/database`, or with `key=value`
    /// pairs, and creates the table if it is missing. The sink ends with the current tokio runtime.
    ///
    /// The settings are libpq's, including `sslmode` and `sslrootcert`. Unlike libpq, this sink
    /// never uses TLS without checking the server's certificate.
    pub async fn connect(settings: &str) -> Result<Self> {
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::config("there is no tokio runtime", "call `connect` inside one"));
        }

        let server = Server::new(settings)?;
        let mut writer = Connection::new(server.clone());
        let (client, _) = writer.begin(table::BEGIN_SETUP).await?;
        table::set_up(&client).await?;
        writer.put_back(client);

        let (queue, receiver) = mpsc::channel(QUEUE_CAPACITY);
        let last_written = LastWritten::default();
        tokio::spawn(write_batches(writer, receiver, Arc::clone(&last_written)));
        Ok(Self { queue, reader: Mutex::new(Connection::new(server)), last_written })
    }

    /// Returns the files that these settings name, so that a server can keep its sandboxes away
    /// from them.
    #[doc(hidden)]
    pub fn files_in(settings: &str) -> Result<tls::TlsFiles> {
        Ok(settings::Settings::parse(settings)?.tls.files())
    }
}

/// The background task that commits the queued drafts. Only this task writes, so that a cancelled
/// `append` cannot leave a transaction half done.
async fn write_batches(
    mut connection: Connection,
    mut queue: mpsc::Receiver<QueuedDraft>,
    last_written: LastWritten,
) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, QUEUE_CAPACITY).await > 0 {
        let (drafts, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let results = match append_batch(&mut connection, &drafts, &last_written).await {
            Ok(results) => results,
            Err(error) => vec![Err(error); replies.len()],
        };
        for (result, reply) in results.into_iter().zip(replies) {
            if let Ok(record) = &result {
                *lock(&last_written) = Some(record.link());
            }
            let _ = reply.send(result);
        }
    }
}

/// Seals `drafts` and commits them in one transaction. Returns a result for each draft, because one
/// that cannot be sealed fails by itself.
async fn append_batch(
    connection: &mut Connection,
    drafts: &[Draft],
    last_written: &LastWritten,
) -> Result<Vec<Result<Record>>> {
    let link = lock(last_written).clone();
    let (client, last) = table::begin(connection, table::BEGIN_APPEND, link).await?;
    let sealed = table::seal(drafts, last.as_ref());
    table::commit(&client, sealed.iter().flatten()).await?;
    connection.put_back(client);
    Ok(sealed)
}

#[async_trait]
impl AuditSink for PostgresSink {
    async fn append(&self, draft: Draft) -> Result<Record> {
        let runtime_ended = || Error::audit_failed("the sink's runtime has ended", "connect again");
        let (reply, result) = oneshot::channel();
        self.queue.send((draft, reply)).await.map_err(|_| runtime_ended())?;
        result.await.map_err(|_| runtime_ended())?
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        let mut reader = with_timeout(async { Ok(self.reader.lock().await) }).await?;
        let link = lock(&self.last_written).clone();
        let (client, _) = table::begin(&mut reader, table::BEGIN_READ, link).await?;
        let (records, client) = table::read(client, filter).await?;
        if let Some(client) = client {
            reader.put_back(client);
        }
        Ok(Some(records))
    }

    fn is_readable(&self) -> bool {
        true
    }
}

impl fmt::Debug for PostgresSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresSink").finish_non_exhaustive()
    }
}
