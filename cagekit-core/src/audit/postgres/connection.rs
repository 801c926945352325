//! A connection that is made again when it has broken.

use std::ops::Deref;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_postgres::{Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::Settings;
use crate::text::quoted;
use crate::{Error, Result};

/// For each step, so that a server that has gone silent refuses calls and does not hang them.
const PATIENCE: Duration = Duration::from_secs(5);

const CURE: &str = "check the database and its settings; calls resume when it answers";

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
        let (client, socket) = self.config.connect(self.tls.clone()).await.map_err(failed)?;
        let mut driver = JoinSet::new();
        driver.spawn(async { drop(socket.await) });
        Ok(Client { client, _driver: driver })
    }
}

/// Dropping it closes the socket, which rolls back whatever was begun.
pub(super) struct Client {
    client: tokio_postgres::Client,
    _driver: JoinSet<()>,
}

impl Deref for Client {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

/// The answers to several statements.
pub(super) struct Selected(Vec<SimpleQueryMessage>);

impl Selected {
    /// The value in the first row that has this column.
    pub(super) fn get(&self, column: &str) -> Option<&str> {
        self.0.iter().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => row.try_get(column).ok()?,
            _ => None,
        })
    }
}

pub(super) struct Connection {
    server: Server,
    /// Only one whose last transaction ended well is kept.
    idle: Option<Client>,
}

impl Connection {
    pub(super) fn to(server: Server) -> Self {
        Self { server, idle: None }
    }

    /// Runs statements that begin a transaction and change nothing, and gives what they select.
    pub(super) async fn begin(&mut self, sql: &str) -> Result<(Client, Selected)> {
        let run = async |client: Client| {
            let answers = client.simple_query(sql).await.map_err(failed)?;
            Ok((client, Selected(answers)))
        };
        let (idle, server) = (self.idle.take(), &self.server);
        in_time(async {
            // The server may have restarted since, which is no reason to refuse a call.
            if let Some(client) = idle
                && let Ok(begun) = run(client).await
            {
                return Ok(begun);
            }
            run(server.connect().await?).await
        })
        .await
    }

    pub(super) fn keep(&mut self, client: Client) {
        self.idle = Some(client);
    }
}

pub(super) async fn step<T>(
    statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    in_time(async { statement.await.map_err(failed) }).await
}

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Error::audit_failed(format!("PostgreSQL did not answer in {PATIENCE:?}"), CURE);
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(late()))
}

pub(super) fn failed(error: tokio_postgres::Error) -> Error {
    // The detail of a database's error can hold a whole row.
    let why = match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    let cure = if why.contains("not valid for name") {
        "use the name that the certificate has, or name its authority in `sslrootcert` and set \
         `sslmode=verify-ca`"
    } else if why.contains("peer certificate") {
        "name its authority in `sslrootcert` or SSL_CERT_FILE, or on loopback set `sslmode=disable`"
    } else {
        CURE
    };
    Error::audit_failed(format!("PostgreSQL failed with {}", quoted(&why)), cure)
}
