//! The proxy through which HTTP and WebSocket clients reach a server inside a sandbox.
//!
//! A request comes here if its host is one of a [port's](crate::service::ports). `access` decides who
//! may make it, and takes the credentials out. `relay` passes it to the server inside.

mod access;
mod relay;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{HOST, SET_COOKIE};
use axum::response::Response;
use cagekit::Error;

use crate::http::headers::single_header;
use crate::http::request_log::RequestLog;
use crate::http::{admission, unread};
use crate::rest;
use crate::service::app::App;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};
use crate::service::ports::PortTarget;

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new().fallback(handle_request)
}

/// Returns the port that a request is for, unless it is for one of the APIs.
pub(crate) fn target_of(app: &App, headers: &HeaderMap) -> Option<PortTarget> {
    app.shared.port_origin().target_of(single_header(headers, HOST.as_str())?)
}

async fn handle_request(State(app): State<Arc<App>>, request: Request) -> Response {
    let mut log = RequestLog::begin(&app, &request);
    log.unmatched_route = "port";
    let result = pass_on(&app, request, &mut log).await;
    admission::finish(result, &mut log, rest::error_response)
}

async fn pass_on(app: &App, mut request: Request, log: &mut RequestLog) -> Result<Response> {
    let target = target_of(app, request.headers()).ok_or_else(|| Failure::internal("no port"))?;
    let granted = access::check(app, &target, &mut request)?;
    let caller = log.caller.insert(Caller::new(granted.tenant, false));
    admission::check_caps(caller, &request)?;
    let entry = caller.sandbox(&target.sandbox_id)?;

    let origin = app.shared.port_origin();
    let mut response = if granted.cookie.is_some() && access::wants_page(&request) {
        access::redirect_to_itself(origin, &request)?
    } else {
        entry.timeout.wake_for_use().await?;
        if entry.handle.is_paused() {
            return Err(Error::SandboxPaused.into());
        }
        let version = request.version();
        let answer = relay::exchange(caller, &entry.handle, target.port, origin, request).await?;
        unread::with_timeout(answer, version, app.limits.client_timeout)
    };
    if let Some(cookie) = granted.cookie {
        response.headers_mut().append(SET_COOKIE, cookie);
    }
    Ok(response)
}
