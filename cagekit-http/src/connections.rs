//! Accepts connections, and serves each until its client leaves or stalls.

use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::Peer;
use crate::request_body::RequestBody;
use crate::socket::Socket;

const BACKLOG: u32 = 4096;
/// How many connections that have not yet sent a valid token are kept. One more drops the oldest,
/// so that idle connections cannot lock a real client out.
const MAX_UNAUTHENTICATED: usize = 512;
/// The size of a connection's buffer in each direction. It also limits the size of a request's
/// head.
const MAX_BUFFER_BYTES: usize = 128 << 10;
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
    client_timeout: Duration,
    is_stopping: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl Connections {
    /// Creates an empty set. A client is dropped if it takes longer than `client_timeout` to send a
    /// request's head, or if it stops reading a response for that long.
    pub fn new(client_timeout: Duration) -> Self {
        Self { client_timeout, is_stopping: watch::Sender::new(false), tasks: JoinSet::new() }
    }

    /// Serves each client of `listener` with `service`. Never returns: drop the future to stop
    /// accepting.
    pub async fn accept<S, B>(&mut self, listener: TcpListener, service: S)
    where
        S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send,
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
            let task = self.tasks.spawn(serve(stream, peer, service.clone(), self.client_timeout));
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

/// Serves one connection until it ends, or shuts it down gracefully when the server stops.
async fn serve<S, B>(stream: TcpStream, peer: Arc<Peer>, service: S, client_timeout: Duration)
where
    S: Service<Request<RequestBody>, Response = Response<B>>,
    S::Error: Into<Box<dyn Error + Send + Sync>>,
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
{
    let _ = stream.set_nodelay(true);
    let mut is_stopping = peer.is_stopping.clone();
    let socket = TokioIo::new(Socket::new(stream, client_timeout, Arc::clone(&peer)));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&peer));
        let is_fully_read = Arc::new(AtomicBool::new(false));
        let request = request.map(|body| RequestBody::new(body, Arc::clone(&is_fully_read)));
        let response = service.call(request);
        async move {
            let mut response = response.await?;
            // hyper may close a connection whose request was answered before its body was read. Say
            // so, or the client would send its next request on that connection, and lose it.
            if !is_fully_read.load(Ordering::Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, S::Error>(response)
        }
    });

    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(socket, service)
        .with_upgrades();
    let mut connection = pin!(connection);

    tokio::select! {
        _ = &mut connection => return,
        _ = is_stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
