//! Accepts connections, and at the end drains them and closes every sandbox.

use std::collections::VecDeque;
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use cagekit::Result;
use futures_util::future::join_all;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{interval, sleep, timeout};

use crate::app::App;
use crate::socket::{Peer, Socket};
use crate::{Settings, e2b, gate, rest};

/// Connections that have shown no token. One more drops the oldest, so they cannot keep a tenant out.
const MOST_STRANGERS: usize = 512;
/// The most that is buffered for a connection, in each direction. It bounds a request's head too.
const BUFFER_BYTES: usize = 128 << 10;
const SWEEP_PERIOD: Duration = Duration::from_millis(200);
const CLEAN_UP_TIME: Duration = Duration::from_secs(30);
/// For streams to tell their clients that the sandbox has closed.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

/// A server whose settings have been checked.
pub struct Server {
    app: Arc<App>,
    router: Router,
}

impl Server {
    /// Checks the tenants and every profile.
    pub async fn new(settings: Settings) -> Result<Self> {
        let app = Arc::new(App::new(settings).await?);
        let router = rest::routes()
            .merge(e2b::routes())
            .fallback(unknown_route)
            .method_not_allowed_fallback(rest::wrong_method)
            .layer(axum::middleware::from_fn_with_state(Arc::clone(&app), gate::gate))
            .with_state(Arc::clone(&app));
        Ok(Self { app, router })
    }

    /// Serves until `stop`. Then it lets requests finish, and closes every sandbox.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let (is_stopping, mut connections) = (watch::Sender::new(false), JoinSet::new());
        tokio::select! {
            () = self.accept(listener, &is_stopping, &mut connections) => {}
            () = self.sweep(false) => {}
            () = stop => {}
        }
        tracing::info!("draining");
        is_stopping.send_replace(true);
        let _ = timeout(self.app.limits.drain, is_stopping.closed()).await;
        tokio::select! {
            _ = join_all(self.app.tenants.iter().map(|tenant| tenant.vacated())) => {}
            () = self.sweep(true) => {}
            () = sleep(CLEAN_UP_TIME) => tracing::error!("a sandbox has not closed in time"),
        }
        let _ = timeout(FAREWELL_TIME, is_stopping.closed()).await;
        tracing::info!("stopped");
    }

    async fn sweep(&self, all: bool) {
        let mut period = interval(SWEEP_PERIOD);
        loop {
            period.tick().await;
            self.app.tenants.iter().for_each(|tenant| tenant.sweep(all));
        }
    }

    async fn accept(
        &self,
        listener: TcpListener,
        is_stopping: &watch::Sender<bool>,
        connections: &mut JoinSet<()>,
    ) {
        let mut strangers = VecDeque::<(Weak<Peer>, AbortHandle)>::new();
        loop {
            let accepted = listener.accept().await;
            let Ok((dialled, stream)) = accepted.and_then(|(it, _)| Ok((it.local_addr()?, it)))
            else {
                // Out of descriptors, perhaps.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            strangers.retain(|(peer, _)| peer.upgrade().is_some_and(|peer| peer.is_stranger()));
            if strangers.len() >= MOST_STRANGERS {
                strangers.pop_front().into_iter().for_each(|(_, oldest)| oldest.abort());
            }
            let peer = Arc::new(Peer::new(dialled.ip(), is_stopping.subscribe()));
            strangers
                .push_back((Arc::downgrade(&peer), connections.spawn(self.attend(stream, peer))));
        }
    }

    fn attend(&self, stream: TcpStream, peer: Arc<Peer>) -> impl Future<Output = ()> + use<> {
        let _ = stream.set_nodelay(true);
        let (patience, mut is_stopping) =
            (self.app.limits.client_timeout, peer.is_stopping.clone());
        let socket = TokioIo::new(Socket::new(stream, patience, Arc::clone(&peer)));
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(Arc::clone(&peer));
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(patience)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(socket, service)
            .with_upgrades();
        async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = &mut connection => return,
                _ = is_stopping.changed() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        }
    }
}

async fn unknown_route(request: axum::extract::Request) -> crate::failure::Failure {
    match e2b::Plane::of(&request) {
        Some(_) => e2b::unknown_call(&request),
        None => rest::unknown_route(),
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
