//! Ports on the host's loopback that lead to servers inside the sandbox.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::sync::lock;
use cagekit_core::{Error, Loopback, Result, Sandbox};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const MAX_PORTS: usize = 64;

/// Further connections to a port wait in the listener's backlog.
const MAX_CONNECTIONS_PER_PORT: usize = 128;
const BUFFER_BYTES: usize = 64 * 1024;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A task that serves one port until it is dropped.
pub(crate) type ListenerTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The forwarded ports of one sandbox.
#[derive(Default)]
pub(crate) struct ForwardedPorts {
    /// The host's address for each port inside.
    addresses: Mutex<BTreeMap<u16, SocketAddr>>,
}

impl ForwardedPorts {
    /// Returns the host's address for a port, and starts listening there if the port is new.
    /// `spawn_until_closed` must run the listener until the sandbox closes.
    pub(crate) async fn open(
        &self,
        sandbox: &dyn Sandbox,
        port: u16,
        spawn_until_closed: impl FnOnce(ListenerTask) -> Result<()>,
    ) -> Result<SocketAddr> {
        let loopback = loopback_for(sandbox, port)?;
        // The listener is bound first, because the lock cannot be held across an `await`.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;

        let mut addresses = lock(&self.addresses);
        if sandbox.has_ended() {
            return Err(Error::SandboxClosed);
        }
        if let Some(address) = addresses.get(&port) {
            return Ok(*address);
        }
        if addresses.len() == MAX_PORTS {
            let cause = format!("{MAX_PORTS} ports are forwarded");
            return Err(Error::exhausted(cause, "use one of those"));
        }
        let address = listener.local_addr().map_err(cannot_listen)?;
        spawn_until_closed(Box::pin(accept_connections(listener, loopback, port)))?;
        addresses.insert(port, address);
        Ok(address)
    }
}

/// Returns the interface through which to reach a port. Fails if the port cannot be reached at all.
pub(crate) fn loopback_for(sandbox: &dyn Sandbox, port: u16) -> Result<Arc<dyn Loopback>> {
    let loopback = sandbox.loopback().ok_or_else(|| Error::unsupported("forward"))?;
    if port == 0 {
        let cure = "give the one that the server listens on";
        return Err(Error::invalid_argument("0 is not a port", cure));
    }
    Ok(loopback)
}

fn cannot_listen(error: io::Error) -> Error {
    Error::exhausted(format!("cannot listen on the host: {error}"), "close some files")
}

async fn accept_connections(listener: TcpListener, loopback: Arc<dyn Loopback>, port: u16) {
    let mut relays = JoinSet::new();
    loop {
        // Relays that have finished stay in the set until they are joined.
        while relays.try_join_next().is_some() {}
        if relays.len() == MAX_CONNECTIONS_PER_PORT {
            relays.join_next().await;
        }
        match listener.accept().await {
            Ok((client, _)) => {
                relays.spawn(relay(client, Arc::clone(&loopback), port));
            }
            // The process may be out of file descriptors for the moment.
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

/// Copies bytes both ways between a client on the host and the server inside. On any failure the
/// client sees its connection close.
async fn relay(mut client: TcpStream, loopback: Arc<dyn Loopback>, port: u16) {
    if client.set_nodelay(true).is_err() {
        return;
    }
    let Ok(mut server) = loopback.connect(port).await else {
        return;
    };
    let _ =
        copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await;
}
