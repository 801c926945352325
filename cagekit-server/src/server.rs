//! Serves the APIs and the ports, and shuts down in order: first the connections, then the sandboxes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::from_fn_with_state;
use cagekit::Result;
use cagekit_http::{Connections, RequestBody, Tls};
use futures_util::future::join_all;
use hyper::service::{Service, service_fn};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::{interval, sleep};

use crate::service::app::App;
use crate::service::failure::Failure;
use crate::service::ports::PortOrigin;
use crate::service::settings::Settings;
use crate::service::tenant::Tenant;
use crate::{e2b, grpc, middleware, ports, rest};

/// How often the server looks for sandboxes to remove or to pause.
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);
/// How long a shutdown waits for all sandboxes to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long open streams then get to tell their clients that the sandbox has closed.
const FINAL_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A server whose settings have been checked, and which is ready to serve.
///
/// The [crate's overview](crate) has an example.
pub struct Server {
    app: Arc<App>,
    api: Router,
    tls: Option<Tls>,
}

impl Server {
    /// Creates a server. Fails if a tenant or a profile is invalid, or unsafe to serve.
    pub async fn new(settings: Settings) -> Result<Self> {
        let tls = settings.tls.clone();
        let app = Arc::new(App::new(settings).await?);
        let api = rest::routes()
            .merge(grpc::routes(&app.limits).await?)
            .merge(e2b::routes())
            .fallback(unknown_route)
            .method_not_allowed_fallback(rest::wrong_method)
            .layer(from_fn_with_state(Arc::clone(&app), middleware::handle_request))
            .with_state(Arc::clone(&app));
        Ok(Self { app, api, tls })
    }

    /// Serves until `stop` completes. Then lets requests finish, and closes every sandbox.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let own_port = listener.local_addr().map_or(0, |address| address.port());
        let local_origin = || PortOrigin::local(self.tls.is_some(), own_port);
        self.app.shared.local_port_origin.get_or_init(local_origin);

        // The host's name alone decides, so no path on a port's origin ever leads to the API.
        let app = Arc::clone(&self.app);
        let api = TowerToHyperService::new(self.api.clone());
        let ports = TowerToHyperService::new(ports::routes().with_state(Arc::clone(&app)));
        let service = service_fn(move |request: Request<RequestBody>| {
            let is_for_port = ports::target_of(&app, request.headers()).is_some();
            if is_for_port { ports.call(request) } else { api.call(request) }
        });

        let limits = &self.app.limits;
        let mut connections = Connections::new(limits.client_timeout)
            .with_http2(limits.max_streams().saturating_mul(2))
            .with_tls(self.tls.clone());
        tokio::select! {
            () = connections.accept(listener, service) => {}
            () = self.sweep_forever(Tenant::sweep_due) => {}
            () = stop => {}
        }

        tracing::info!("draining");
        connections.drain(self.app.limits.drain_timeout).await;

        tokio::select! {
            _ = join_all(self.app.tenants.iter().map(|tenant| tenant.wait_until_empty())) => {}
            () = self.sweep_forever(Tenant::sweep_all) => {}
            () = sleep(CLOSE_TIMEOUT) => tracing::error!("a sandbox has not closed in time"),
        }

        connections.drain(FINAL_DRAIN_TIMEOUT).await;
        tracing::info!("stopped");
    }

    /// Calls `sweep` on every tenant, at each `SWEEP_INTERVAL`.
    async fn sweep_forever(&self, sweep: fn(&Arc<Tenant>)) {
        let mut ticker = interval(SWEEP_INTERVAL);
        loop {
            ticker.tick().await;
            for tenant in &self.app.tenants {
                sweep(tenant);
            }
        }
    }
}

async fn unknown_route(request: Request) -> Failure {
    if grpc::is_call(&request) {
        return grpc::unknown_call();
    }
    match e2b::RequestKind::of(&request) {
        Some(_) => e2b::unknown_call(&request),
        None => rest::unknown_route(),
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
