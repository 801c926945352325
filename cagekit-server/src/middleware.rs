//! The middleware around every route of the APIs.
//!
//! Before a handler runs, the middleware checks the request's `Host`, `Origin` and token, and the
//! tenant's caps on connections and rate. Afterwards it renders a failure in the format of the
//! client's API, and logs the request.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::middleware::Next;
use axum::response::Response;

use crate::e2b::{self, RequestKind};
use crate::http::admission::{self, peer_of};
use crate::http::headers::{check_host, check_origin, tenant_token};
use crate::http::request_log::RequestLog;
use crate::http::unread;
use crate::service::app::App;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, FailureKind, Result};
use crate::{grpc, rest};

/// The API that a request is for.
#[derive(Clone, Copy)]
enum Api {
    Rest,
    Grpc,
    E2b(RequestKind),
}

impl Api {
    fn of(request: &Request) -> Self {
        if grpc::is_call(request) {
            return Self::Grpc;
        }
        RequestKind::of(request).map_or(Self::Rest, Self::E2b)
    }

    fn error_response(self, failure: &Failure) -> Response {
        match self {
            Self::Rest => rest::error_response(failure),
            Self::Grpc => grpc::error_response(failure),
            Self::E2b(kind) => kind.error_response(failure),
        }
    }
}

pub(crate) async fn handle_request(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    let api = Api::of(&request);
    let mut log = RequestLog::begin(&app, &request);

    let mut result = admit_and_run(&app, api, request, next, &mut log).await;
    if let Ok(response) = &mut result
        && let Some(failure) =
            response.extensions_mut().remove().or_else(|| grpc::failure_in(response))
    {
        result = Err(failure);
    }

    let mut response = admission::finish(result, &mut log, |failure| api.error_response(failure));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Decides whether a request may reach its handler, and runs that. Sets `log.caller` as soon as the
/// token has been accepted, so that a request that is over a cap is logged with its tenant.
async fn admit_and_run(
    app: &App,
    api: Api,
    mut request: Request,
    next: Next,
    log: &mut RequestLog,
) -> Result<Response> {
    let peer = peer_of(&request)?;
    let host = check_host(request.headers(), &app.allowed_hosts, peer.local_ip)?;
    check_origin(request.headers(), host.text)?;
    let is_local = host.is_loopback;

    if [rest::HEALTH_PATH, grpc::HEALTH_PATH].contains(&log.route()) {
        let Ok(_permit) = peer.tokenless_permits.try_acquire() else {
            let message = "this connection has too many health checks at once; let some finish";
            return Err(Failure::new(FailureKind::Exhausted, "TooManyConnections", message));
        };
        let answering = tokio::time::timeout(app.limits.client_timeout, next.run(request));
        return answering.await.map_err(|_| Failure::stalled(app.limits.client_timeout));
    }

    let tenant = match api {
        Api::E2b(kind) => e2b::authenticate(app, &mut request, kind)?,
        _ => tenant_token(request.headers()).and_then(|token| app.tenant_for_token(token)),
    };
    let Some(tenant) = tenant else {
        let message = "the token is missing or wrong; send `Authorization: Bearer TOKEN`, or set \
                       CAGEKIT_TOKEN, or with E2B's SDK set E2B_API_KEY";
        return Err(Failure::new(FailureKind::Unauthenticated, "Unauthorized", message));
    };
    let caller = log.caller.insert(Caller::new(Arc::clone(tenant), is_local));
    admission::check_caps(caller, &request)?;
    request.extensions_mut().insert(caller.clone());

    match api {
        // A sandbox's own token may have come this far, and it must reach no other route.
        Api::E2b(RequestKind::UnknownInSandbox) => Err(e2b::unknown_call(&request)),
        Api::Grpc => Ok(next.run(grpc::within_caps(request, caller)).await),
        _ => {
            let version = request.version();
            Ok(unread::with_timeout(next.run(request).await, version, app.limits.client_timeout))
        }
    }
}
