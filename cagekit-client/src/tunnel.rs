//! Connections to ports inside the sandbox, each over one `Tunnel` call.

use std::net::SocketAddrV4;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::{Connection, Datagrams, Error, Loopback, Result};
use cagekit_proto::{CHUNK_BYTES, v1};
use futures_util::{StreamExt, stream};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::server::Client;
use crate::session::Session;

/// A remote sandbox's loopback interface, on which the client can only connect.
pub(crate) struct Tunnels(pub(crate) Arc<Session>);

#[async_trait]
impl Loopback for Tunnels {
    async fn connect(&self, port: u16) -> Result<Connection> {
        let sandbox = self.0.id.clone();
        let first = v1::TunnelRequest { sandbox, port: port.into(), ..Default::default() };
        let open = |mut client: Client, first| async move {
            let (connection, own_end) = tokio::io::duplex(CHUNK_BYTES);
            let (outgoing, incoming) = tokio::io::split(own_end);
            let later = ReaderStream::with_capacity(outgoing, CHUNK_BYTES / 4).map(|data| {
                v1::TunnelRequest { data: data.unwrap_or_default(), ..Default::default() }
            });
            let response = client.tunnel(stream::iter([first]).chain(later)).await?;
            Ok(response.map(|chunks| (connection, incoming, chunks)))
        };
        let (connection, mut incoming, mut chunks) = self.0.call(first, open).await?;

        self.0.spawn_until_ended(async move {
            while let Ok(Some(chunk)) = chunks.message().await {
                let written = if chunk.data.is_empty() {
                    incoming.shutdown().await
                } else {
                    incoming.write_all(&chunk.data).await
                };
                if written.is_err() {
                    break;
                }
            }
            let _ = incoming.shutdown().await;
        });
        Ok(Box::new(connection))
    }

    async fn listen(&self, _: SocketAddrV4) -> Result<()> {
        Err(Error::unsupported("listener"))
    }

    async fn accept(&self) -> Result<(SocketAddrV4, Connection)> {
        Err(Error::unsupported("listener"))
    }

    async fn datagrams(&self, _: SocketAddrV4) -> Result<Datagrams> {
        Err(Error::unsupported("UDP"))
    }
}
