//! The middleware around every route.
//!
//! Before a handler runs, the middleware checks the request's `Host`, `Origin` and token, and the
//! tenant's caps on connections and rate. Afterwards it renders a failure in the format of the
//! client's API, and logs the request.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    AUTHORIZATION, CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cagekit_http::Peer;

use crate::e2b::{self, RequestKind};
use crate::http::headers::{check_host, check_origin, single_header};
use crate::http::request_log::RequestLog;
use crate::rest;
use crate::service::app::App;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, FailureKind, Result};
use crate::service::tenant::Tenant;

pub(crate) async fn handle_request(
    State(app): State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> Response {
    let e2b_kind = RequestKind::of(&request);
    let mut log = RequestLog::begin(&app, &request);

    let mut response = match admit(&app, &request, e2b_kind, &mut log) {
        Ok(()) => {
            if let Some(caller) = log.caller.clone() {
                request.extensions_mut().insert(caller);
            }
            next.run(request).await
        }
        Err(failure) => failure.into_response(),
    };
    log.status = response.status().as_u16();

    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        log.error_code = Some(failure.code);
        response = error_response(&failure, e2b_kind);
        if log.caller.is_none() || failure.code == "TooManyConnections" {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Decides whether a request may reach its handler. Sets `log.caller` as soon as the token has been
/// accepted, so that a request that is over a cap is logged with its tenant.
fn admit(
    app: &App,
    request: &Request,
    e2b_kind: Option<RequestKind>,
    log: &mut RequestLog,
) -> Result<()> {
    let headers = request.headers();
    let Some(peer) = request.extensions().get::<Arc<Peer>>() else {
        return Err(Failure::internal("a request has no connection"));
    };

    let host = check_host(headers, &app.allowed_hosts, peer.local_ip)?;
    check_origin(headers, host)?;
    if log.route() == rest::HEALTH_PATH {
        return Ok(());
    }

    let Some(tenant) = authenticate(app, headers, e2b_kind) else {
        let message = "the token is missing or wrong; send `Authorization: Bearer TOKEN`, or with \
                       E2B's SDK set E2B_API_KEY";
        return Err(Failure::new(FailureKind::Unauthenticated, "Unauthorized", message));
    };
    log.caller = Some(Caller::new(Arc::clone(tenant)));
    check_caps(tenant, peer)
}

/// Finds the tenant whose token a request has.
///
/// A sandbox token is accepted only for E2B's calls into a sandbox. A tenant's token may be in
/// E2B's API key header, or else in `Authorization`.
fn authenticate<'a>(
    app: &'a App,
    headers: &HeaderMap,
    e2b_kind: Option<RequestKind>,
) -> Option<&'a Arc<Tenant>> {
    if e2b_kind.is_some_and(RequestKind::accepts_sandbox_token)
        && let Some(token) = single_header(headers, e2b::SANDBOX_TOKEN_HEADER)
    {
        let sandbox_id = single_header(headers, e2b::SANDBOX_ID_HEADER)?;
        return app.tenant_for_sandbox_token(token, sandbox_id);
    }

    let token = single_header(headers, e2b::API_KEY_HEADER).or_else(|| bearer_token(headers))?;
    app.tenant_for_token(token)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = single_header(headers, AUTHORIZATION.as_str())?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

/// Counts the connection and the request against the tenant's caps.
fn check_caps(tenant: &Tenant, peer: &Peer) -> Result<()> {
    if !peer.try_count_against(&tenant.connection_permits) {
        let max = tenant.limits.max_connections;
        let message = format!("this token may have {max} connections at once; close some");
        return Err(Failure::new(FailureKind::Exhausted, "TooManyConnections", message));
    }
    if !tenant.rate_limiter.try_acquire() {
        let max = tenant.limits.max_rate;
        let message = format!("this token may have {max} requests a second; slow down");
        return Err(Failure::new(FailureKind::Exhausted, "RateLimited", message));
    }
    Ok(())
}

/// Renders a failure in the format of the API that the request was for.
fn error_response(failure: &Failure, e2b_kind: Option<RequestKind>) -> Response {
    let mut response = match e2b_kind {
        Some(kind) => kind.error_response(failure),
        None => rest::error_response(failure),
    };

    let headers = response.headers_mut();
    if failure.code == "Unauthorized" {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    } else if failure.code == "RateLimited" {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
