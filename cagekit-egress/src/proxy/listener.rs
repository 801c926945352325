//! Takes the connections that are made to the gateway's addresses inside.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::{Connection, Loopback};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::http::{self, Origin};
use crate::lock;
use crate::proxy::dial::Failure;
use crate::proxy::tunnel;
use crate::rules::destination::Destination;
use crate::rules::refusal;
use crate::state::Shared;

/// How many connections one sandbox may have open to the gateway.
pub const MAX_CONNECTIONS: usize = 256;

/// Above the ports that Linux hands out by itself.
pub(crate) const PROXY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61_080);

pub(crate) async fn accept_all(shared: Arc<Shared>, loopback: Arc<dyn Loopback>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (local, mut client) = match loopback.accept().await {
            Ok(accepted) => accepted,
            Err(cagekit_core::Error::Exhausted { .. }) => {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
            Err(_) => return,
        };
        let host = lock(&shared.names).behind(IpAddr::from(*local.ip()).into());
        let to = Destination { host, port: local.port() };
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
            let reason =
                format!("the sandbox has {MAX_CONNECTIONS} connections open, the most allowed");
            let failure = shared.deny(refusal(&to, reason));
            if local == PROXY || to.port == 80 {
                let _ = client.write_all(http::refusal_text(&failure).as_bytes()).await;
            }
            continue;
        };
        let for_task = Arc::clone(&shared);
        shared.spawn(async move {
            match local == PROXY {
                true => http::serve(for_task, client, None, None).await,
                false => connect_directly(for_task, to, client).await,
            }
            drop(place);
        });
    }
}

async fn connect_directly(shared: Arc<Shared>, to: Destination, client: Connection) {
    // A company's proxy takes plain HTTP as requests, and seldom tunnels to that port.
    if to.port == 80 && !matches!(shared.proxies.find(&to, true), Ok(None)) {
        return http::serve(shared, client, Some(Origin { to, is_tls: false }), None).await;
    }
    match shared.dial(&to, to.port == 80).await {
        Ok(upstream) => tunnel::carry(shared, to, client, upstream.connection).await,
        Err(failure) if to.port == 80 => explain(client, &failure).await,
        Err(_) => {}
    }
}

/// Some clients take an answer that comes before their request for a broken connection.
async fn explain(mut client: Connection, failure: &Failure) {
    let _ = tokio::time::timeout(Duration::from_millis(200), client.read_u8()).await;
    let _ = client.write_all(http::refusal_text(failure).as_bytes()).await;
}
