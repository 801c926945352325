//! What every request passes: the checks of its host, origin, token and rate, then its log line.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{
    AUTHORIZATION, CONNECTION, HOST, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use cagekit_core::sync::lock;
use cagekit_core::text::quoted;
use cagekit_http::Peer;
use tokio::sync::OwnedSemaphorePermit;

use crate::service::app::App;
use crate::service::failure::{Failure, Result};
use crate::service::tenant::Tenant;
use crate::{e2b, rest};

pub(crate) const HEALTH: &str = "/healthz";

/// As nginx counts a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// Whose request it is.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) tenant: Arc<Tenant>,
    room: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
}

impl Caller {
    /// Counts memory against the tenant, until the request is answered and its clones are gone.
    pub(crate) fn take_room(&self, bytes: usize) -> Result<()> {
        let room = self.tenant.take_room(bytes)?;
        match &mut *lock(&self.room) {
            Some(taken) => taken.merge(room),
            none => *none = Some(room),
        }
        Ok(())
    }
}

pub(crate) async fn gate(
    State(app): State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> Response {
    let plane = e2b::Plane::of(&request);
    let mut visit = Visit::begin(&app, &request);
    let mut response = match admit(&app, &request, plane, &mut visit) {
        Ok(()) => {
            if let Some(caller) = visit.caller.clone() {
                request.extensions_mut().insert(caller);
            }
            next.run(request).await
        }
        Err(failure) => axum::response::IntoResponse::into_response(failure),
    };
    visit.status = response.status().as_u16();
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        visit.code = Some(failure.code);
        response = plane.map_or_else(|| rest::refusal(&failure), |plane| plane.refusal(&failure));
        let mut add =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        match failure.code {
            "Unauthorized" => add(WWW_AUTHENTICATE, "Bearer"),
            "RateLimited" => add(RETRY_AFTER, "1"),
            _ => None,
        };
        if visit.caller.is_none() || failure.code == "TooManyConnections" {
            add(CONNECTION, "close");
        }
    }
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn admit(app: &App, request: &Request, plane: Option<e2b::Plane>, visit: &mut Visit) -> Result<()> {
    let (headers, peer) = (request.headers(), request.extensions().get::<Arc<Peer>>());
    let peer = peer.ok_or_else(|| Failure::internal("a request has no connection"))?;
    check_origin(headers, check_host(app, headers, peer.dialled)?)?;
    if visit.route() == HEALTH {
        return Ok(());
    }
    let tenant = authenticate(app, headers, plane).ok_or_else(|| {
        let message = "the token is missing or wrong; send `Authorization: Bearer TOKEN`, or with \
                       E2B's SDK set E2B_API_KEY";
        Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized", message)
    })?;
    visit.caller = Some(Caller { tenant: Arc::clone(tenant), room: Arc::default() });
    let (code, most, what) = if !peer.join(&tenant.connections) {
        ("TooManyConnections", tenant.limits.connections, "connections at once; close some")
    } else if !tenant.rate.try_take() {
        ("RateLimited", tenant.limits.rate, "requests a second; slow down")
    } else {
        return Ok(());
    };
    let message = format!("this token may have {most} {what}");
    Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, code, message))
}

/// A web page can point a name of its own at loopback, but the name then shows in `Host`.
fn check_host<'a>(app: &App, headers: &'a HeaderMap, dialled: IpAddr) -> Result<&'a str> {
    let host = header(headers, HOST.as_str()).unwrap_or_default();
    let is_ours = |name: &str| match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if address.is_loopback() || address == dialled => true,
        _ => ["localhost"]
            .into_iter()
            .chain(app.hosts.iter().map(String::as_str))
            .any(|known| known.eq_ignore_ascii_case(name)),
    };
    match host.parse::<Authority>() {
        Ok(authority) if !host.contains('@') && is_ours(authority.host()) => Ok(host),
        _ => {
            let message = format!(
                "the host {} is not this server's; its owner can add it with `--allow-host`",
                quoted(host)
            );
            Err(Failure::new(StatusCode::FORBIDDEN, "WrongHost", message))
        }
    }
}

/// No page is meant to call. Some WebSocket clients give the server's own address as their origin.
fn check_origin(headers: &HeaderMap, host: &str) -> Result<()> {
    let origin = header(headers, ORIGIN.as_str()).unwrap_or_default();
    let address = ["http://", "https://"].iter().find_map(|scheme| origin.strip_prefix(scheme));
    if !headers.contains_key(ORIGIN) || address.is_some_and(|it| it.eq_ignore_ascii_case(host)) {
        return Ok(());
    }
    let message =
        format!("the origin {} is not this server; call it from a program", quoted(origin));
    Err(Failure::new(StatusCode::FORBIDDEN, "WrongOrigin", message))
}

fn authenticate<'a>(
    app: &'a App,
    headers: &HeaderMap,
    plane: Option<e2b::Plane>,
) -> Option<&'a Arc<Tenant>> {
    if plane.is_some_and(e2b::Plane::is_inside_a_sandbox)
        && let Some(token) = header(headers, e2b::SANDBOX_TOKEN)
    {
        return app.owner_of_sandbox_token(token, header(headers, e2b::SANDBOX_ID)?);
    }
    let login = header(headers, AUTHORIZATION.as_str()).and_then(|login| login.split_once(' '));
    let bearer = login.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    app.owner_of(header(headers, e2b::API_KEY).or(bearer.map(|(_, token)| token.trim()))?)
}

/// A header that is there twice counts as missing, since a proxy may have read the other.
pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// Logs and counts a request when it ends, however that is. It keeps no word of the client's.
struct Visit {
    app: Arc<App>,
    began: Instant,
    method: &'static str,
    route: Option<MatchedPath>,
    caller: Option<Caller>,
    status: u16,
    code: Option<&'static str>,
}

impl Visit {
    fn begin(app: &Arc<App>, request: &Request) -> Self {
        let method = match *request.method() {
            Method::GET => "GET",
            Method::POST => "POST",
            Method::PUT => "PUT",
            Method::DELETE => "DELETE",
            _ => "other",
        };
        let (app, began, route) =
            (Arc::clone(app), Instant::now(), request.extensions().get().cloned());
        Self { app, began, method, route, caller: None, status: CLIENT_LEFT, code: None }
    }

    fn route(&self) -> &str {
        self.route.as_ref().map_or("other", MatchedPath::as_str)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let Self { method, status, code, .. } = *self;
        let tenant = self.caller.as_ref().map_or("", |caller| &caller.tenant.name);
        let (route, seconds) = (self.route(), self.began.elapsed().as_secs_f64());
        self.app.metrics.count_request(tenant, method, route, status, seconds);
        tracing::info!(tenant, method, route, status, code, seconds, "request");
    }
}
