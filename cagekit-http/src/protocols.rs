//! Serves one connection, in the protocol that its client speaks, until the client leaves or stalls.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cagekit_core::Connection;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HOST, HeaderValue};
use hyper::service::{Service, service_fn};
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::request_body::RequestBody;
use crate::socket::Socket;
use crate::{Peer, Tls};

/// The size of an HTTP/1.1 connection's buffer in each direction. It also limits the size of a
/// request's head.
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// How much of one HTTP/2 request's body may arrive unread, and how much on a whole connection.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const MAX_FRAME_BYTES: u32 = 512 << 10;

/// How long a connection that has shown no token gets to finish its requests.
const UNAUTHENTICATED_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// What a listener speaks, and how long it waits for a client.
#[derive(Debug, Clone)]
pub(crate) struct Protocols {
    pub(crate) client_timeout: Duration,
    pub(crate) tls: Option<Tls>,
    /// With 0, requests can be made only in HTTP/1.1.
    pub(crate) max_http2_streams: u32,
}

impl Protocols {
    /// Serves one connection until it ends, or shuts it down gracefully when the server stops.
    pub(crate) async fn serve<S, B>(self, stream: TcpStream, peer: Arc<Peer>, service: S)
    where
        S: Service<Request<RequestBody>, Response = Response<B>> + 'static,
        S::Future: Send + 'static,
        S::Error: Into<Box<dyn Error + Send + Sync>>,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let Some(socket) = self.open(stream, &peer).await else { return };
        let is_http1 = Arc::new(AtomicBool::new(false));
        let service = service_fn({
            let peer = Arc::clone(&peer);
            let is_http1 = Arc::clone(&is_http1);
            move |mut request: Request<Incoming>| {
                is_http1.store(request.version() < Version::HTTP_2, Ordering::Relaxed);
                request.extensions_mut().insert(Arc::clone(&peer));
                answer(&service, request)
            }
        });

        // HTTP/1.1 has a timeout for each request's head. Otherwise a client that never shows a token
        // could stay for as long as it answers pings, or never says which protocol it speaks.
        let stays_unauthenticated = async {
            sleep(self.client_timeout).await;
            if is_http1.load(Ordering::Relaxed) || !peer.is_unauthenticated() {
                std::future::pending::<()>().await;
            }
        };

        let builder = self.builder();
        let mut connection =
            pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));
        let grace_period = tokio::select! {
            _ = &mut connection => return,
            () = peer.server_stops() => Duration::MAX,
            () = stays_unauthenticated => UNAUTHENTICATED_GRACE_PERIOD,
        };
        connection.as_mut().graceful_shutdown();
        let _ = timeout(grace_period, connection).await;
    }

    async fn open(&self, stream: TcpStream, peer: &Arc<Peer>) -> Option<Connection> {
        let _ = stream.set_nodelay(true);
        let socket = Socket::new(stream, self.client_timeout, Arc::clone(peer));
        match &self.tls {
            Some(tls) => timeout(self.client_timeout, tls.accept(socket)).await.ok()?,
            None => Some(Box::new(socket)),
        }
    }

    fn builder(&self) -> auto::Builder<TokioExecutor> {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(self.client_timeout)
            .max_buf_size(MAX_BUFFER_BYTES);
        let max_streams = self.max_http2_streams;
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(self.client_timeout)
            .keep_alive_timeout(self.client_timeout)
            .max_concurrent_streams(max_streams)
            // An honest client may cancel all of its calls at once.
            .max_pending_accept_reset_streams(max_streams as usize)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES);
        builder
    }
}

/// Passes a request to the service.
fn answer<S, B>(
    service: &S,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response<B>, S::Error>> + use<S, B>
where
    S: Service<Request<RequestBody>, Response = Response<B>>,
{
    // HTTP/2 names the host in the URI. The service finds it in the header in either version.
    let is_http2 = request.version() == Version::HTTP_2;
    if is_http2
        && let Some(authority) = request.uri().authority()
        && let Ok(host) = HeaderValue::from_str(authority.as_str())
    {
        request.headers_mut().insert(HOST, host);
    }

    let is_fully_read = Arc::new(AtomicBool::new(false));
    let request = request.map(|body| RequestBody::new(body, Arc::clone(&is_fully_read)));
    let response = service.call(request);
    async move {
        let mut response = response.await?;
        if is_http2 {
            response.headers_mut().remove(CONNECTION);
        } else if !is_fully_read.load(Ordering::Relaxed) {
            // hyper may close a connection whose request was answered before its body was read. Say
            // so, or the client would send its next request on that connection, and lose it.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}
