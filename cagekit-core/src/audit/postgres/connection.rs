//! A connection to PostgreSQL that reconnects when it has broken.

use std::ops::Deref;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_postgres::{Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::Settings;
use crate::text::quoted;
use crate::{Error, Result};

/// The timeout for each step, so that calls fail instead of hanging when the server stops
/// responding.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

const DEFAULT_ADVICE: &str = "check the database and its settings; calls resume when it answers";

/// All that is needed to connect to the database.
#[derive(Clone)]
pub(super) struct Server {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Server {
    pub(super) fn new(settings: &str) -> Result<Self> {
        let Settings { config, tls } = Settings::parse(settings)?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.client_config()?) })
    }

    async fn connect(&self) -> Result<Client> {
        let (client, socket) =
            self.config.connect(self.tls.clone()).await.map_err(convert_error)?;
        let mut driver = JoinSet::new();
        driver.spawn(async { drop(socket.await) });
        Ok(Client { client, _driver: driver })
    }
}

/// An open session. Dropping it closes the socket, which rolls back any open transaction.
pub(super) struct Client {
    client: tokio_postgres::Client,
    /// The task that drives the socket. A `JoinSet` aborts it on drop.
    _driver: JoinSet<()>,
}

impl Deref for Client {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

/// The results of several statements that were sent together.
pub(super) struct QueryResults(Vec<SimpleQueryMessage>);

impl QueryResults {
    /// The value in the first row that has this column.
    pub(super) fn get(&self, column: &str) -> Option<&str> {
        self.0.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(column).ok()?,
            _ => None,
        })
    }
}

/// Lends out a [`Client`] for one transaction at a time, and connects when it has none to reuse.
pub(super) struct Connection {
    server: Server,
    /// The client to reuse. A client is only put back if its last transaction succeeded.
    idle: Option<Client>,
}

impl Connection {
    pub(super) fn new(server: Server) -> Self {
        Self { server, idle: None }
    }

    /// Runs `sql`, which must begin a transaction and change nothing, because it may be run twice.
    /// Returns the client and the selected rows.
    pub(super) async fn begin(&mut self, sql: &str) -> Result<(Client, QueryResults)> {
        let run = async |client: Client| {
            let messages = client.simple_query(sql).await.map_err(convert_error)?;
            Ok((client, QueryResults(messages)))
        };
        let idle = self.idle.take();
        let server = &self.server;
        with_timeout(async {
            // If the idle client fails, reconnect. The server may have restarted, which is no
            // reason to refuse a call.
            if let Some(client) = idle
                && let Ok(begun) = run(client).await
            {
                return Ok(begun);
            }
            run(server.connect().await?).await
        })
        .await
    }

    /// Keeps `client` for the next transaction.
    pub(super) fn put_back(&mut self, client: Client) {
        self.idle = Some(client);
    }
}

/// Runs one statement with the timeout, and converts its error.
pub(super) async fn run_statement<T>(
    statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    with_timeout(async { statement.await.map_err(convert_error) }).await
}

pub(super) async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = || {
        Error::audit_failed(
            format!("PostgreSQL did not answer in {STEP_TIMEOUT:?}"),
            DEFAULT_ADVICE,
        )
    };
    tokio::time::timeout(STEP_TIMEOUT, work).await.unwrap_or_else(|_| Err(timed_out()))
}

/// Converts an error of tokio-postgres, and chooses the cure that fits it.
pub(super) fn convert_error(error: tokio_postgres::Error) -> Error {
    // Use only the message of a database error, because its detail can hold a whole row.
    let message = match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(db_error), _) => db_error.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    let cure = if message.contains("not valid for name") {
        "use the name that the certificate has, or name its authority in `sslrootcert` and set \
         `sslmode=verify-ca`"
    } else if message.contains("peer certificate") {
        "name its authority in `sslrootcert` or SSL_CERT_FILE, or on loopback set `sslmode=disable`"
    } else {
        DEFAULT_ADVICE
    };
    Error::audit_failed(format!("PostgreSQL failed with {}", quoted(&message)), cure)
}
