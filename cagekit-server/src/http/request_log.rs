//! Writes each request's log line, and counts the request in the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::Method;

use crate::service::app::App;
use crate::service::caller::Caller;

/// The status that nginx logs when the client disconnects before the response.
const CLIENT_CLOSED_REQUEST: u16 = 499;

/// A guard that logs and counts a request when it is dropped, so a cancelled request counts too.
///
/// The guard keeps no text that the client wrote: the method is one of a fixed set, and the route
/// is the pattern that matched.
pub(crate) struct RequestLog {
    app: Arc<App>,
    started_at: Instant,
    method: &'static str,
    route: Option<MatchedPath>,
    /// What stands for the route if none has matched.
    pub(crate) unmatched_route: &'static str,
    /// `None` until the request has been authenticated.
    pub(crate) caller: Option<Caller>,
    pub(crate) status: u16,
    pub(crate) error_code: Option<&'static str>,
}

impl RequestLog {
    pub(crate) fn begin(app: &Arc<App>, request: &Request) -> Self {
        let method = match *request.method() {
            Method::GET => "GET",
            Method::POST => "POST",
            Method::PUT => "PUT",
            Method::DELETE => "DELETE",
            _ => "other",
        };
        Self {
            app: Arc::clone(app),
            started_at: Instant::now(),
            method,
            route: request.extensions().get().cloned(),
            unmatched_route: "other",
            caller: None,
            status: CLIENT_CLOSED_REQUEST,
            error_code: None,
        }
    }

    /// Returns the pattern of the route that matched.
    pub(crate) fn route(&self) -> &str {
        self.route.as_ref().map_or(self.unmatched_route, MatchedPath::as_str)
    }
}

impl Drop for RequestLog {
    fn drop(&mut self) {
        let Self { method, status, error_code, .. } = *self;
        let tenant = self.caller.as_ref().map_or("", |caller| &caller.tenant.name);
        let route = self.route();
        let seconds = self.started_at.elapsed().as_secs_f64();

        self.app.shared.metrics.count_request(tenant, method, route, status, seconds);
        tracing::info!(tenant, method, route, status, code = error_code, seconds, "request");
    }
}
