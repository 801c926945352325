//! Serves the routes, and at the end drains the connections and closes every sandbox.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use cagekit::Result;
use cagekit_http::Connections;
use futures_util::future::join_all;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::{interval, sleep};

use crate::service::app::App;
use crate::{Settings, e2b, middleware, rest};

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
            .layer(axum::middleware::from_fn_with_state(Arc::clone(&app), middleware::gate))
            .with_state(Arc::clone(&app));
        Ok(Self { app, router })
    }

    /// Serves until `stop`. Then it lets requests finish, and closes every sandbox.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let mut connections = Connections::new(self.app.limits.client_timeout);
        tokio::select! {
            () = connections.accept(listener, TowerToHyperService::new(self.router.clone())) => {}
            () = self.sweep(false) => {}
            () = stop => {}
        }
        tracing::info!("draining");
        connections.drain(self.app.limits.drain).await;
        tokio::select! {
            _ = join_all(self.app.tenants.iter().map(|tenant| tenant.vacated())) => {}
            () = self.sweep(true) => {}
            () = sleep(CLEAN_UP_TIME) => tracing::error!("a sandbox has not closed in time"),
        }
        connections.drain(FAREWELL_TIME).await;
        tracing::info!("stopped");
    }

    async fn sweep(&self, all: bool) {
        let mut period = interval(SWEEP_PERIOD);
        loop {
            period.tick().await;
            self.app.tenants.iter().for_each(|tenant| tenant.sweep(all));
        }
    }
}

async fn unknown_route(request: axum::extract::Request) -> crate::service::failure::Failure {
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
