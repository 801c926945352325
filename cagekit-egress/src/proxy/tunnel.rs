//! Copies a connection's bytes both ways, after checking that the first ones name no other host.

use std::io::{self, Cursor};
use std::sync::Arc;

use cagekit_core::Connection;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::http::{self, Origin};
use crate::proxy::dial::{CONNECT_TIMEOUT, Peer, Upstream, with_timeout};
use crate::proxy::sniff::{self, Protocol};
use crate::rules::denial_for;
use crate::rules::destination::{Destination, HTTP_PORT, Host};
use crate::state::GatewayState;

const BUFFER_BYTES: usize = 512 * 1024;

/// How much buffer space to make ready for each read of a client's first bytes.
const INSPECT_READ_BYTES: usize = 4096;

/// A TLS record with the fatal alert `access_denied`.
const TLS_ALERT: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// Why the tunnel stopped copying bytes unchanged.
enum Interruption {
    /// The connection failed, or ended too early.
    Broken,
    /// The client's first bytes were refused.
    Refused { reason: String, is_tls: bool },
    /// The gateway has to read the requests, so the HTTP relay takes over.
    Relay {
        /// Everything that has been read from the client.
        first_bytes: Vec<u8>,
        is_tls: bool,
        /// Whether nothing has been sent to the server, so that the relay can use its connection.
        is_upstream_unused: bool,
    },
}

/// Connects a client to a server that has already been dialled, until both are done.
pub(crate) async fn run(
    state: Arc<GatewayState>,
    destination: Destination,
    client: Connection,
    server: Connection,
) {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let outbound = async {
        let unsent = inspect(&state, &destination, &mut from_client, &mut to_server).await?;
        // Ignore a failure here: a server may stop reading while its response is still on its way.
        let _ = copy_to_end(Cursor::new(unsent).chain(&mut from_client), &mut to_server).await;
        Ok(())
    };
    // This direction does not wait for the inspection, because in some protocols the server speaks
    // first.
    let inbound = async {
        copy_to_end(&mut from_server, &mut to_client).await.map_err(|_| Interruption::Broken)
    };

    match tokio::try_join!(outbound, inbound) {
        Ok(_) | Err(Interruption::Broken) => {}
        Err(Interruption::Refused { reason, is_tls }) => {
            let failure = state.deny(denial_for(&destination, reason));
            let response = http::raw_error_response(&failure);
            let _ =
                to_client.write_all(if is_tls { &TLS_ALERT } else { response.as_bytes() }).await;
        }
        Err(Interruption::Relay { first_bytes, is_tls, is_upstream_unused }) => {
            let from_client = Cursor::new(first_bytes).chain(from_client);
            let client = Box::new(tokio::io::join(from_client, to_client));
            let connection = from_server.unsplit(to_server);
            let spare = is_upstream_unused.then_some(Upstream { connection, peer: Peer::Server });

            let client = match state.secrets.authority() {
                Some(authority) if is_tls => {
                    let handshake = authority.impersonate(&destination.host, client);
                    with_timeout(CONNECT_TIMEOUT, handshake).await
                }
                _ => Ok(client as Connection),
            };
            if let Ok(client) = client {
                http::serve(state, client, Some(Origin { destination, is_tls }), spare).await;
            }
        }
    }
}

/// Reads from the client until its protocol is clear. If the rest may be copied unchanged, returns
/// the bytes that were read and not yet forwarded.
async fn inspect(
    state: &GatewayState,
    destination: &Destination,
    client: &mut (impl AsyncRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
) -> Result<Vec<u8>, Interruption> {
    let is_name = matches!(destination.host, Host::Name(_));
    let has_secrets = state.secrets.applies_to(destination);
    // A rule for an address allows whatever is served there, so there is no name to check.
    if !is_name && !has_secrets {
        return Ok(Vec::new());
    }

    let mut received = Vec::new();
    let mut forwarded = 0;
    loop {
        received.reserve(INSPECT_READ_BYTES);
        if client.read_buf(&mut received).await.map_err(|_| Interruption::Broken)? == 0 {
            // Never forward unchecked bytes at the end of the stream: a server might act on a line
            // or a hello that is cut off here.
            if forwarded < received.len() {
                return Err(Interruption::Broken);
            }
            return Ok(Vec::new());
        }

        let refuse_in_http =
            |reason: &str| Err(Interruption::Refused { reason: reason.into(), is_tls: false });
        let is_tls = match sniff::classify(&received) {
            Protocol::PartialTlsHello => continue,
            Protocol::PartialLine => {
                server.write_all(&received[forwarded..]).await.map_err(|_| Interruption::Broken)?;
                forwarded = received.len();
                continue;
            }
            Protocol::Tls(Some(name)) if is_name && name != destination.host => {
                let reason = format!("its TLS server name is {name}, another host");
                return Err(Interruption::Refused { reason, is_tls: true });
            }
            Protocol::Unreadable => return refuse_in_http("its first message cannot be checked"),
            Protocol::PlainHttp2 if destination.port == HTTP_PORT => {
                return refuse_in_http("HTTP/2 without TLS cannot be checked");
            }
            // A web server may skip a line that it cannot parse, and treat the next as a request.
            Protocol::Other if destination.port == HTTP_PORT => {
                return refuse_in_http("it is not HTTP, on port 80");
            }
            Protocol::Tls(_) if has_secrets => true,
            Protocol::Http => false,
            Protocol::Tls(_) | Protocol::PlainHttp2 | Protocol::Other => {
                return Ok(received.split_off(forwarded));
            }
        };
        let is_upstream_unused = forwarded == 0;
        return Err(Interruption::Relay { first_bytes: received, is_tls, is_upstream_unused });
    }
}

/// Copies until the end of the stream and then shuts the writer down, so that a half-close works.
pub(crate) async fn copy_to_end(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while reader.read_buf(&mut buffer).await? > 0 {
        writer.write_all(&buffer).await?;
        // A TLS stream buffers whatever a full socket did not take, until it is flushed.
        writer.flush().await?;
        buffer.clear();
    }
    writer.shutdown().await
}

#[cfg(test)]
mod tests {
    use tokio::io::{BufWriter, duplex};

    use super::*;

    #[tokio::test]
    async fn nothing_stays_in_a_buffer_while_the_sender_is_silent() {
        let (mut client, reader) = duplex(64);
        let (writer, mut server) = duplex(64);
        tokio::spawn(copy_to_end(reader, BufWriter::new(writer)));
        client.write_u8(7).await.unwrap();
        let arrived = with_timeout(CONNECT_TIMEOUT, server.read_u8()).await;
        assert_eq!(arrived.unwrap(), 7);
    }
}
