//! Ports of the host's loopback that lead to servers inside.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::{Error, Loopback, Result, Sandbox};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::lock;

const MOST_PORTS: usize = 64;

/// For each port. More wait their turn.
const MOST_CONNECTIONS: usize = 128;
const BUFFER_BYTES: usize = 64 * 1024;

/// Dropping it closes every port and connection.
#[derive(Default)]
pub(crate) struct Forwards(Mutex<(BTreeMap<u16, SocketAddr>, JoinSet<()>)>);

impl Forwards {
    pub(crate) async fn open(&self, sandbox: &dyn Sandbox, port: u16) -> Result<SocketAddr> {
        let loopback = sandbox.loopback().ok_or_else(|| Error::unsupported("forward"))?;
        if port == 0 {
            return Err(Error::invalid_argument(
                "0 is not a port",
                "give the one that the server listens on",
            ));
        }
        let failed = |error| {
            Error::exhausted(format!("cannot listen on the host: {error}"), "close some files")
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        let (addresses, tasks) = &mut *lock(&self.0);
        // Under the lock, so that a close either comes first or finds the new port.
        if sandbox.has_ended() {
            return Err(Error::SandboxClosed);
        }
        if let Some(address) = addresses.get(&port) {
            return Ok(*address);
        }
        if addresses.len() == MOST_PORTS {
            return Err(Error::exhausted(
                format!("{MOST_PORTS} ports are forwarded"),
                "use one of those",
            ));
        }
        let address = listener.local_addr().map_err(failed)?;
        addresses.insert(port, address);
        tasks.spawn(serve(listener, loopback, port));
        Ok(address)
    }

    pub(crate) async fn close(&self) {
        let mut tasks = std::mem::take(&mut lock(&self.0).1);
        tasks.shutdown().await;
    }
}

async fn serve(listener: TcpListener, loopback: Arc<dyn Loopback>, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() == MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((mut outside, _)) = listener.accept().await else {
            // The process may be out of descriptors for now.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let loopback = Arc::clone(&loopback);
        connections.spawn(async move {
            if let (Ok(()), Ok(mut inside)) =
                (outside.set_nodelay(true), loopback.connect(port).await)
            {
                let _ = tokio::io::copy_bidirectional_with_sizes(
                    &mut outside,
                    &mut inside,
                    BUFFER_BYTES,
                    BUFFER_BYTES,
                )
                .await;
            }
        });
    }
}
