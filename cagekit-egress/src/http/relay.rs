//! The HTTP server that clients in the sandbox talk to. It reads each request and sends it on.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;

use cagekit_core::{Connection, Denial};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{
    CONNECTION, CONTENT_TYPE, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION,
};
use hyper::server::conn::http1::Builder;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::mask::Mask;
use super::websocket;
use super::{Body, Client, MAX_HEADERS, Origin, full_body};
use crate::lock;
use crate::proxy::dial::{Failure, Traffic, Upstream};
use crate::proxy::listener::PROXY_ADDRESS;
use crate::proxy::sniff::MAX_HEAD_BYTES;
use crate::proxy::tunnel;
use crate::rules::denial_for;
use crate::state::GatewayState;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The state of one connection from the sandbox.
struct Relay {
    state: Arc<GatewayState>,
    /// Where every request goes. `None` means that the relay acts as a proxy, and each request
    /// names its own origin.
    origin: Option<Origin>,
    client: Client,
    /// The task that takes the connection over after a `CONNECT` or an upgrade.
    after_upgrade: Option<Task>,
}

/// Serves HTTP on a connection until it ends. Without an `origin`, it serves as a proxy. `spare` is
/// an unused connection to the origin, if one has been dialled already.
///
/// The future is boxed because it is recursive: a tunnel through the proxy may call this again.
pub(crate) fn serve(
    state: Arc<GatewayState>,
    connection: Connection,
    origin: Option<Origin>,
    spare: Option<Upstream>,
) -> Task {
    let mut client = Client::new(Arc::clone(&state));
    client.spare = spare;
    let relay = Arc::new(Mutex::new(Relay { state, origin, client, after_upgrade: None }));

    let service_relay = Arc::clone(&relay);
    let service = hyper::service::service_fn(move |request| {
        let relay = Arc::clone(&service_relay);
        async move {
            let result = relay.lock().await.handle_request(request).await;
            Ok::<_, Infallible>(result.unwrap_or_else(|failure| error_response(&failure)))
        }
    });

    let mut builder = Builder::new();
    builder.half_close(true).preserve_header_case(true).auto_date_header(false);
    builder.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS).header_read_timeout(None);
    let serving = builder.serve_connection(TokioIo::new(connection), service).with_upgrades();

    Box::pin(async move {
        if serving.await.is_err_and(|error| error.is_parse_too_large()) {
            relay.lock().await.record_oversized_head();
        }
        let after_upgrade = relay.lock().await.after_upgrade.take();
        drop(relay);
        if let Some(after_upgrade) = after_upgrade {
            after_upgrade.await;
        }
    })
}

impl Relay {
    async fn handle_request(
        &mut self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let is_proxy = self.origin.is_none();
        if is_proxy
            && let Some(login) = self.state.proxy_login.get()
            && !login.matches(request.headers().get(PROXY_AUTHORIZATION))
        {
            return Ok(login_required_response());
        }

        let upgraded_client = hyper::upgrade::on(&mut request);
        let is_connect = request.method() == Method::CONNECT;
        let origin = match self.origin.clone() {
            Some(_) if is_connect => return Err(Failure::Broken("this is no proxy".to_owned())),
            Some(origin) => origin,
            None => self.origin_of(&request).ok_or_else(|| {
                Failure::Broken("this is a proxy, and takes CONNECT or a whole URL".to_owned())
            })?,
        };

        if is_connect {
            let state = Arc::clone(&self.state);
            let destination = origin.destination;
            let server = state.dial(&destination, Traffic::Opaque).await?.connection;
            self.after_upgrade = Some(Box::pin(async move {
                if let Ok(client) = upgraded_client.await {
                    tunnel::run(state, destination, Box::new(TokioIo::new(client)), server).await;
                }
            }));
            return Ok(Response::new(full_body("")));
        }

        let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
        let (mut response, mask) = self.client.send(&origin, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let copying = copy_upgraded(upgraded_client, hyper::upgrade::on(&mut response), mask);
            self.after_upgrade = Some(Box::pin(async { drop(copying.await) }));
        }
        Ok(response)
    }

    /// Records a denial for a request whose head was too large. hyper has already answered it with
    /// 431, and does not say where the request was going.
    fn record_oversized_head(&self) {
        let reason = format!(
            "a request's head is over {} KiB or {MAX_HEADERS} headers, the most allowed",
            MAX_HEAD_BYTES / 1024
        );
        self.state.deny(match &self.origin {
            Some(origin) => denial_for(&origin.destination, reason),
            None => Denial::new(PROXY_ADDRESS.ip().to_string(), Some(PROXY_ADDRESS.port()), reason),
        });
    }

    fn origin_of(&self, request: &Request<Incoming>) -> Option<Origin> {
        let mut origin = Origin::from_proxy_target(request.uri())?;
        // A client may have resolved the name itself, and sent the address that the gateway gave
        // it.
        origin.destination.host = lock(&self.state.names).reverse_lookup(origin.destination.host);
        Some(origin)
    }
}

/// Copies bytes both ways after an upgrade, masking those from the server.
async fn copy_upgraded(client: OnUpgrade, server: OnUpgrade, mask: Mask) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (from_client, to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, to_server) = tokio::io::split(TokioIo::new(server));
    let inbound = async {
        if mask.is_empty() {
            tunnel::copy_to_end(from_server, to_client).await
        } else {
            websocket::copy_masked(from_server, to_client, mask).await
        }
    };
    tokio::try_join!(tunnel::copy_to_end(from_client, to_server), inbound)?;
    Ok(())
}

fn login_required_response() -> Response<Body> {
    let mut response = Response::new(full_body("cagekit: give the login that `http_proxy` has\n"));
    *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
    let scheme = HeaderValue::from_static("Basic realm=\"cagekit\"");
    response.headers_mut().insert(PROXY_AUTHENTICATE, scheme);
    response
}

/// The status for a failure, and its explanation as one line of printable ASCII.
fn status_and_text(failure: &Failure) -> (StatusCode, String) {
    let status = match failure {
        Failure::Denied(_) => StatusCode::FORBIDDEN,
        Failure::Broken(_) => StatusCode::BAD_GATEWAY,
    };
    let text = format!("cagekit: {failure}").replace(|c: char| !matches!(c, ' '..='~'), "?");
    (status, text)
}

/// The response that explains a failure. The explanation is in the status line as well as in the
/// body, because most clients show only the status line of a refused `CONNECT`.
fn error_response(failure: &Failure) -> Response<Body> {
    let (status, text) = status_and_text(failure);
    let mut response = Response::new(full_body(format!("{text}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    if let Ok(phrase) = ReasonPhrase::try_from(text) {
        response.extensions_mut().insert(phrase);
    }
    response
}

/// The bytes of a complete error response, for a connection that hyper is not serving.
pub(crate) fn raw_error_response(failure: &Failure) -> String {
    let (status, text) = status_and_text(failure);
    let status = status.as_u16();
    let length = text.len() + 1;
    format!(
        "HTTP/1.1 {status} {text}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{text}\n"
    )
}
