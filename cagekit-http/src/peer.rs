//! The state of one connection that its requests share.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use cagekit_core::sync::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

const MAX_TOKENLESS_REQUESTS: usize = 8;

/// The client of one connection. Each request has an `Arc<Peer>` among its extensions.
///
/// A peer lives as long as its socket, also after a WebSocket has taken the socket over.
///
/// ```
/// use std::sync::Arc;
///
/// use cagekit_http::Peer;
/// use tokio::sync::Semaphore;
///
/// fn is_within_limit<B>(request: &hyper::Request<B>, permits: &Arc<Semaphore>) -> bool {
///     let peer = request.extensions().get::<Arc<Peer>>();
///     peer.is_some_and(|peer| peer.try_count_against(permits))
/// }
/// ```
#[derive(Debug)]
pub struct Peer {
    /// The server's IP address that the client connected to.
    pub local_ip: IpAddr,
    /// Counts this connection against a token's limit. `None` until the client has sent a token.
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    /// Signals a shutdown. `Connections::drain` waits until every such receiver has been dropped.
    is_stopping: watch::Receiver<bool>,
    /// Limits the requests that need no token, since one HTTP/2 connection can carry many at once.
    pub tokenless_permits: Semaphore,
}

impl Peer {
    pub(crate) fn new(local_ip: IpAddr, is_stopping: watch::Receiver<bool>) -> Self {
        Self {
            local_ip: local_ip.to_canonical(),
            permit: Mutex::default(),
            is_stopping,
            tokenless_permits: Semaphore::new(MAX_TOKENLESS_REQUESTS),
        }
    }

    /// Waits until the server begins to shut down.
    pub async fn server_stops(&self) {
        let _ = self.is_stopping.clone().wait_for(|is_stopping| *is_stopping).await;
    }

    /// Counts this connection against a token's `permits`. Returns `false` if none is left.
    ///
    /// A proxy may send different tokens over one connection. The connection then counts against
    /// the latest.
    pub fn try_count_against(&self, permits: &Arc<Semaphore>) -> bool {
        let mut current = lock(&self.permit);
        if current.as_ref().is_some_and(|permit| Arc::ptr_eq(permit.semaphore(), permits)) {
            return true;
        }

        let Ok(permit) = Arc::clone(permits).try_acquire_owned() else {
            return false;
        };
        *current = Some(permit);
        true
    }

    pub(crate) fn is_unauthenticated(&self) -> bool {
        lock(&self.permit).is_none()
    }
}
