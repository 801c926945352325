//! Accepts connections, and serves each until its client leaves or stalls.

use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::socket::{Peer, Socket};

const BACKLOG: u32 = 4096;
/// Connections that have shown no token. One more drops the oldest, so they cannot keep a client out.
const MAX_STRANGERS: usize = 512;
/// The most that is buffered for a connection, in each direction. It bounds a request's head too.
const BUFFER_BYTES: usize = 128 << 10;

/// Binds a socket with room for a burst of clients.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Allows this process as many descriptors as it may have. Each sandbox and connection takes some.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// A server's open connections. Dropping it closes them.
#[derive(Debug)]
pub struct Connections {
    client_timeout: Duration,
    is_stopping: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl Connections {
    /// A client may take `client_timeout` to send a request's head, and to read on in an answer.
    pub fn new(client_timeout: Duration) -> Self {
        Self { client_timeout, is_stopping: watch::Sender::new(false), tasks: JoinSet::new() }
    }

    /// Serves each client of `listener` with `service`. It never returns.
    pub async fn accept<S, B>(&mut self, listener: TcpListener, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send,
        S::Error: Into<Box<dyn Error + Send + Sync>>,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let mut strangers = VecDeque::<(Weak<Peer>, AbortHandle)>::new();
        loop {
            let accepted = listener.accept().await;
            let Ok((dialled, stream)) = accepted.and_then(|(it, _)| Ok((it.local_addr()?, it)))
            else {
                // Out of descriptors, perhaps.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            while self.tasks.try_join_next().is_some() {}
            strangers.retain(|(peer, _)| peer.upgrade().is_some_and(|peer| peer.is_stranger()));
            if strangers.len() >= MAX_STRANGERS
                && let Some((_, oldest)) = strangers.pop_front()
            {
                oldest.abort();
            }
            let peer = Arc::new(Peer::new(dialled.ip(), self.is_stopping.subscribe()));
            let stranger = Arc::downgrade(&peer);
            let task = self.tasks.spawn(serve(stream, peer, service.clone(), self.client_timeout));
            strangers.push_back((stranger, task));
        }
    }

    /// Has each connection close after its current request, and waits up to `time` for them all.
    pub async fn drain(&self, time: Duration) {
        self.is_stopping.send_replace(true);
        let _ = timeout(time, self.is_stopping.closed()).await;
    }
}

async fn serve<S, B>(stream: TcpStream, peer: Arc<Peer>, service: S, client_timeout: Duration)
where
    S: Service<Request<Incoming>, Response = Response<B>>,
    S::Error: Into<Box<dyn Error + Send + Sync>>,
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
{
    let _ = stream.set_nodelay(true);
    let mut is_stopping = peer.is_stopping.clone();
    let socket = TokioIo::new(Socket::new(stream, client_timeout, Arc::clone(&peer)));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&peer));
        service.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(socket, service)
        .with_upgrades();
    let mut connection = pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        _ = is_stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
