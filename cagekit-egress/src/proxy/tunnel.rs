//! Carries a connection's bytes, once its first ones have not named another host.

use std::io::{self, Cursor};
use std::sync::Arc;

use cagekit_core::Connection;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::http::{self, Origin};
use crate::proxy::dial::{CONNECT_TIME, Upstream, within};
use crate::proxy::sniff::{self, Opening};
use crate::rules::destination::{Destination, Host};
use crate::rules::refusal;
use crate::state::Shared;

const BUFFER_BYTES: usize = 128 * 1024;

/// A fatal `access_denied`.
const TLS_ALERT: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// Why the bytes stopped passing as they are.
enum Stop {
    Broken,
    Refused {
        reason: String,
        is_tls: bool,
    },
    /// The gateway must read the requests. It has held back these bytes.
    Relay {
        held: Vec<u8>,
        is_tls: bool,
        is_upstream_fresh: bool,
    },
}

pub(crate) async fn carry(
    shared: Arc<Shared>,
    to: Destination,
    client: Connection,
    server: Connection,
) {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        let held = inspect(&shared, &to, &mut from_client, &mut to_server).await?;
        // A server may stop reading and still have an answer on its way.
        let _ = pump(Cursor::new(held).chain(&mut from_client), &mut to_server).await;
        Ok(())
    };
    // It starts at once, for protocols in which the server speaks first.
    let inward = async { pump(&mut from_server, &mut to_client).await.map_err(|_| Stop::Broken) };
    match tokio::try_join!(outward, inward) {
        Ok(_) | Err(Stop::Broken) => {}
        Err(Stop::Refused { reason, is_tls }) => {
            let text = http::refusal_text(&shared.deny(refusal(&to, reason)));
            let _ = to_client.write_all(if is_tls { &TLS_ALERT } else { text.as_bytes() }).await;
        }
        Err(Stop::Relay { held, is_tls, is_upstream_fresh }) => {
            let client = Box::new(tokio::io::join(Cursor::new(held).chain(from_client), to_client));
            let connection = from_server.unsplit(to_server);
            let spare = is_upstream_fresh.then_some(Upstream { connection, at_proxy: None });
            let client = match shared.secrets.authority().filter(|_| is_tls) {
                Some(authority) => {
                    within(CONNECT_TIME, authority.impersonate(&to.host, client)).await
                }
                None => Ok(client as Connection),
            };
            if let Ok(client) = client {
                http::serve(shared, client, Some(Origin { to, is_tls }), spare).await;
            }
        }
    }
}

/// Reads until it is clear what the client speaks. Gives the bytes that are yet to be passed on.
async fn inspect(
    shared: &Shared,
    to: &Destination,
    client: &mut (impl AsyncRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
) -> Result<Vec<u8>, Stop> {
    let (is_named, has_secrets) = (matches!(to.host, Host::Name(_)), shared.secrets.go_to(to));
    let (mut seen, mut passed) = (Vec::new(), 0);
    // A rule for an address allows whatever is served there.
    if !is_named && !has_secrets {
        return Ok(seen);
    }
    loop {
        seen.reserve(4096);
        if client.read_buf(&mut seen).await.map_err(|_| Stop::Broken)? == 0 {
            // A server might act on a line or a hello that ends here.
            return if passed == seen.len() { Ok(Vec::new()) } else { Err(Stop::Broken) };
        }
        let refuse = |reason: &str, is_tls| Err(Stop::Refused { reason: reason.into(), is_tls });
        let is_tls = match sniff::classify(&seen) {
            Opening::PartOfHello => continue,
            Opening::PartOfLine => {
                server.write_all(&seen[passed..]).await.map_err(|_| Stop::Broken)?;
                passed = seen.len();
                continue;
            }
            Opening::Tls(Some(name)) if is_named && name != to.host => {
                return refuse(&format!("its TLS server name is {name}, another host"), true);
            }
            Opening::Unreadable => return refuse("its first message cannot be checked", false),
            Opening::PlainHttp2 if to.port == 80 => {
                return refuse("HTTP/2 without TLS cannot be checked", false);
            }
            // A web server may skip a line that it cannot read, and take the next for a request.
            Opening::Other if to.port == 80 => return refuse("it is not HTTP, on port 80", false),
            Opening::Tls(_) if has_secrets => true,
            Opening::Http => false,
            Opening::Tls(_) | Opening::PlainHttp2 | Opening::Other => break,
        };
        return Err(Stop::Relay { held: seen, is_tls, is_upstream_fresh: passed == 0 });
    }
    Ok(seen.split_off(passed))
}

/// Copies to the end, and passes the end on, so that a half-close works.
pub(crate) async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut piece = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut piece).await? > 0 {
        to.write_all(&piece).await?;
        // TLS keeps what a full socket did not take, until it is asked.
        to.flush().await?;
        piece.clear();
    }
    to.shutdown().await
}

#[cfg(test)]
mod tests {
    use tokio::io::{BufWriter, duplex};

    use super::*;

    #[tokio::test]
    async fn nothing_stays_in_a_buffer_while_the_sender_is_silent() {
        let ((mut client, from), (to, mut server)) = (duplex(64), duplex(64));
        tokio::spawn(pump(from, BufWriter::new(to)));
        client.write_u8(7).await.unwrap();
        let arrived = within(CONNECT_TIME, server.read_u8()).await;
        assert_eq!(arrived.unwrap(), 7);
    }
}
