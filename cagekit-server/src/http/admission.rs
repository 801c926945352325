//! Counts a request against its tenant's caps, and completes its response. The APIs and the proxy to
//! ports do both in the same way.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::{CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Version};
use axum::response::Response;
use cagekit_http::Peer;
use http_body_util::BodyExt;

use super::request_log::RequestLog;
use super::status::status_code;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, FailureKind, Result};

pub(crate) fn peer_of(request: &Request) -> Result<Arc<Peer>> {
    let peer = request.extensions().get().cloned();
    peer.ok_or_else(|| Failure::internal("a request has no connection"))
}

/// Counts the connection and the request against the tenant's caps.
pub(crate) fn check_caps(caller: &Caller, request: &Request) -> Result<()> {
    let tenant = &caller.tenant;
    if !peer_of(request)?.try_count_against(&tenant.connection_permits) {
        let max = tenant.limits.max_connections;
        let message = format!("this token may have {max} connections at once; close some");
        return Err(Failure::new(FailureKind::Exhausted, "TooManyConnections", message));
    }
    if !tenant.rate_limiter.try_acquire() {
        let max = tenant.limits.max_rate;
        let message = format!("this token may have {max} requests a second; slow down");
        return Err(Failure::new(FailureKind::Exhausted, "RateLimited", message));
    }
    if request.version() == Version::HTTP_2 {
        caller.count_stream()?;
    }
    Ok(())
}

/// Returns the response to a request, with `render` for a failure, and notes the outcome in its log.
pub(crate) fn finish(
    result: Result<Response>,
    log: &mut RequestLog,
    render: impl FnOnce(&Failure) -> Response,
) -> Response {
    let failure = match result {
        Ok(response) => {
            log.status = response.status().as_u16();
            return match log.caller.clone().filter(Caller::is_stream) {
                Some(caller) => response.map(|body| holding(body, caller)),
                None => response,
            };
        }
        Err(failure) => failure,
    };
    log.status = status_code(&failure).as_u16();
    log.error_code = Some(failure.code);

    let mut response = render(&failure);
    let headers = response.headers_mut();
    if failure.code == "Unauthorized" {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    } else if failure.code == "RateLimited" {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    if log.caller.is_none() || failure.code == "TooManyConnections" {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Keeps `guard` until the last byte of a body has been sent. HTTP/2 may queue that byte long after
/// it has dropped the body.
pub(crate) fn holding(body: Body, guard: impl Clone + Send + 'static) -> Body {
    Body::new(body.map_frame(move |frame| {
        frame.map_data(|bytes| Bytes::from_owner(HeldBytes { bytes, _guard: guard.clone() }))
    }))
}

struct HeldBytes<Guard> {
    bytes: Bytes,
    _guard: Guard,
}

impl<Guard> AsRef<[u8]> for HeldBytes<Guard> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
