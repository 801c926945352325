//! Accepts connections, and keeps track of them until they close.

use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::body::Body;
use hyper::service::Service;
use hyper::{Request, Response};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::protocols::Protocols;
use crate::request_body::RequestBody;
use crate::{Peer, Tls};

const BACKLOG: u32 = 4096;
/// How many connections that have not yet sent a valid token are kept. One more drops the oldest,
/// so that idle connections cannot lock a real client out.
const MAX_UNAUTHENTICATED: usize = 512;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Binds a listening socket, with a backlog that is large enough for a burst of clients.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Raises the soft limit on open files to the hard limit, because every sandbox and connection
/// needs file descriptors.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// A server's open connections. Dropping this value closes them.
///
/// The [crate's overview](crate) has an example.
#[derive(Debug)]
pub struct Connections {
    protocols: Protocols,
    is_stopping: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl Connections {
    /// Creates an empty set. A client is dropped if it takes longer than `client_timeout` to send a
    /// request's head, or if it stops reading a response for that long.
    pub fn new(client_timeout: Duration) -> Self {
        let protocols = Protocols { client_timeout, tls: None, max_http2_streams: 0 };
        Self { protocols, is_stopping: watch::Sender::new(false), tasks: JoinSet::new() }
    }

    /// Accepts HTTP/2 as well as HTTP/1.1, with this many requests at once on each connection.
    #[must_use]
    pub fn with_http2(mut self, max_streams: u32) -> Self {
        self.protocols.max_http2_streams = max_streams;
        self
    }

    /// Makes every connection begin with a TLS handshake, if `tls` is given.
    #[must_use]
    pub fn with_tls(mut self, tls: Option<Tls>) -> Self {
        self.protocols.tls = tls;
        self
    }

    /// Serves each client of `listener` with `service`. Never returns: drop the future to stop
    /// accepting.
    pub async fn accept<S, B>(&mut self, listener: TcpListener, service: S)
    where
        S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<Box<dyn Error + Send + Sync>>,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let mut unauthenticated = VecDeque::<(Weak<Peer>, AbortHandle)>::new();
        loop {
            let Ok((stream, local_ip)) = accept_one(&listener).await else {
                // The process may be out of file descriptors, so do not retry at once.
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };

            // Reap the tasks of connections that have ended.
            while self.tasks.try_join_next().is_some() {}

            unauthenticated
                .retain(|(peer, _)| peer.upgrade().is_some_and(|peer| peer.is_unauthenticated()));
            if unauthenticated.len() >= MAX_UNAUTHENTICATED
                && let Some((_, oldest)) = unauthenticated.pop_front()
            {
                oldest.abort();
            }

            let peer = Arc::new(Peer::new(local_ip, self.is_stopping.subscribe()));
            let weak_peer = Arc::downgrade(&peer);
            let task =
                self.tasks.spawn(self.protocols.clone().serve(stream, peer, service.clone()));
            unauthenticated.push_back((weak_peer, task));
        }
    }

    /// Tells each connection to close after its current request, and waits up to `max_wait` until
    /// all have closed.
    pub async fn drain(&self, max_wait: Duration) {
        self.is_stopping.send_replace(true);
        let _ = timeout(max_wait, self.is_stopping.closed()).await;
    }
}

/// Accepts a client. Returns its stream, and the server's IP address that it connected to.
async fn accept_one(listener: &TcpListener) -> io::Result<(TcpStream, IpAddr)> {
    let (stream, _) = listener.accept().await?;
    let local_ip = stream.local_addr()?.ip();
    Ok((stream, local_ip))
}
