//! A log as a table in PostgreSQL.

mod connection;
mod settings;
mod table;
mod tls;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc, oneshot};

use self::connection::{Connection, Server, in_time};
use super::{AuditSink, Draft, Filter, Link, Record};
use crate::sync::lock;
use crate::{Error, Result};

/// How many records may wait, and so how many share one commit.
const QUEUE: usize = 1024;

type Waiting = (Draft, oneshot::Sender<Result<Record>>);

/// The last record that a sink wrote, which the table must go on holding.
type Written = Arc<std::sync::Mutex<Option<Link>>>;

/// A sink that adds a row for each record to the table `cagekit_audit`, which any number of
/// processes and machines can share.
///
/// An acknowledged record has been committed. While the database is down, each append fails within
/// about 10 s. The first one after it is back connects again.
pub struct PostgresSink {
    queue: mpsc::Sender<Waiting>,
    /// Apart from the writer's, so that a long read holds up no call.
    reader: Mutex<Connection>,
    written: Written,
}

impl PostgresSink {
    /// Connects with a URL such as `postgres://user:password@host/database`, or with `key=value`
    /// pairs, and creates the table if it is missing. The sink ends with the current tokio runtime.
    ///
    /// The settings are libpq's, `sslmode` and `sslrootcert` among them. Unlike libpq, it never uses
    /// TLS without checking the server's certificate.
    pub async fn connect(settings: &str) -> Result<Self> {
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::config("there is no tokio runtime", "call `connect` inside one"));
        }
        let server = Server::new(settings)?;
        let mut writer = Connection::to(server.clone());
        let client = writer.begin(table::BEGIN_SETUP).await?.0;
        table::set_up(&client).await?;
        writer.keep(client);
        let (queue, waiting) = mpsc::channel(QUEUE);
        let written = Written::default();
        tokio::spawn(write(writer, waiting, Arc::clone(&written)));
        Ok(Self { queue, reader: Mutex::new(Connection::to(server)), written })
    }

    /// The files that these settings name, for a server to keep its sandboxes from.
    #[doc(hidden)]
    pub fn files_in(settings: &str) -> Result<tls::TlsFiles> {
        Ok(settings::Settings::parse(settings)?.tls.files())
    }
}

/// One task writes, so that no caller's cancellation can leave a transaction half done.
async fn write(mut connection: Connection, mut queue: mpsc::Receiver<Waiting>, written: Written) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, QUEUE).await > 0 {
        let (drafts, answers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let appending = async {
            let link = lock(&written).clone();
            let (client, last) = table::begin(&mut connection, table::BEGIN_APPEND, link).await?;
            let sealed = table::seal(&drafts, last.as_ref());
            table::commit(&client, sealed.iter().flatten()).await?;
            connection.keep(client);
            Ok(sealed)
        };
        let results = appending.await.unwrap_or_else(|error| vec![Err(error); answers.len()]);
        for (result, answer) in results.into_iter().zip(answers) {
            if let Ok(record) = &result {
                *lock(&written) = Some(record.link());
            }
            let _ = answer.send(result);
        }
    }
}

#[async_trait]
impl AuditSink for PostgresSink {
    async fn append(&self, draft: Draft) -> Result<Record> {
        let ended = || Error::audit_failed("the sink's runtime has ended", "connect again");
        let (answer, answered) = oneshot::channel();
        self.queue.send((draft, answer)).await.map_err(|_| ended())?;
        answered.await.map_err(|_| ended())?
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        let mut reader = in_time(async { Ok(self.reader.lock().await) }).await?;
        let link = lock(&self.written).clone();
        let (client, _) = table::begin(&mut reader, table::BEGIN_READ, link).await?;
        let (records, client) = table::read(client, filter).await?;
        client.into_iter().for_each(|client| reader.keep(client));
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
