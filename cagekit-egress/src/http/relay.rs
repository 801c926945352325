//! Reads a client's requests, and sends each on.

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
use super::{Body, Client, MOST_HEADERS, Origin, whole};
use crate::lock;
use crate::proxy::dial::{Failure, Upstream};
use crate::proxy::listener::PROXY;
use crate::proxy::sniff::MAX_HEAD_BYTES;
use crate::proxy::tunnel;
use crate::rules::refusal;
use crate::state::Shared;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Relay {
    shared: Arc<Shared>,
    /// Where every request goes. Without it this is the proxy, and each request says.
    origin: Option<Origin>,
    client: Client,
    /// What the connection is for once it has stopped being HTTP.
    sequel: Option<Task>,
}

/// It gives a box because a tunnel through the proxy may come back here.
pub(crate) fn serve(
    shared: Arc<Shared>,
    connection: Connection,
    origin: Option<Origin>,
    spare: Option<Upstream>,
) -> Task {
    let mut client = Client::new(Arc::clone(&shared));
    client.spare = spare;
    let relay = Arc::new(Mutex::new(Relay { shared, origin, client, sequel: None }));
    let for_requests = Arc::clone(&relay);
    let service = hyper::service::service_fn(move |request| {
        let relay = Arc::clone(&for_requests);
        async move {
            let answered = relay.lock().await.answer(request).await;
            Ok::<_, Infallible>(answered.unwrap_or_else(|failure| refusal_response(&failure)))
        }
    });
    let mut builder = Builder::new();
    builder.half_close(true).preserve_header_case(true).auto_date_header(false);
    builder.max_buf_size(MAX_HEAD_BYTES).max_headers(MOST_HEADERS).header_read_timeout(None);
    let serving = builder.serve_connection(TokioIo::new(connection), service).with_upgrades();
    Box::pin(async move {
        if serving.await.is_err_and(|error| error.is_parse_too_large()) {
            relay.lock().await.note_oversized_head();
        }
        let sequel = relay.lock().await.sequel.take();
        drop(relay);
        if let Some(sequel) = sequel {
            sequel.await;
        }
    })
}

impl Relay {
    async fn answer(&mut self, mut request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let login = self.shared.login.get().filter(|_| self.origin.is_none());
        if login.is_some_and(|login| !login.is_in(request.headers().get(PROXY_AUTHORIZATION))) {
            return Ok(challenge());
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
            let (shared, to) = (Arc::clone(&self.shared), origin.to);
            let server = shared.dial(&to, false).await?.connection;
            self.sequel = Some(Box::pin(async move {
                if let Ok(client) = upgraded_client.await {
                    tunnel::carry(shared, to, Box::new(TokioIo::new(client)), server).await;
                }
            }));
            return Ok(Response::new(whole("")));
        }
        let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
        let (mut response, mask) = self.client.send(&origin, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let carrying = carry_upgraded(upgraded_client, hyper::upgrade::on(&mut response), mask);
            self.sequel = Some(Box::pin(async { drop(carrying.await) }));
        }
        Ok(response)
    }

    /// hyper has answered with 431, and has not said where the request was going.
    fn note_oversized_head(&self) {
        let reason = format!(
            "a request's head is over {} KiB or {MOST_HEADERS} headers, the most allowed",
            MAX_HEAD_BYTES / 1024
        );
        self.shared.deny(match &self.origin {
            Some(origin) => refusal(&origin.to, reason),
            None => Denial::new(PROXY.ip().to_string(), Some(PROXY.port()), reason),
        });
    }

    fn origin_of(&self, request: &Request<Incoming>) -> Option<Origin> {
        let mut origin = Origin::of_target(request.uri())?;
        // A client may have looked the name up before it came here.
        origin.to.host = lock(&self.shared.names).behind(origin.to.host);
        Some(origin)
    }
}

async fn carry_upgraded(client: OnUpgrade, server: OnUpgrade, mask: Mask) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (from_client, to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, to_server) = tokio::io::split(TokioIo::new(server));
    let inward = async {
        match mask.is_empty() {
            true => tunnel::pump(from_server, to_client).await,
            false => websocket::pump_masked(from_server, to_client, mask).await,
        }
    };
    tokio::try_join!(tunnel::pump(from_client, to_server), inward).map(drop)
}

fn challenge() -> Response<Body> {
    let mut response = Response::new(whole("cagekit: give the login that `http_proxy` has\n"));
    *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
    let scheme = HeaderValue::from_static("Basic realm=\"cagekit\"");
    response.headers_mut().insert(PROXY_AUTHENTICATE, scheme);
    response
}

fn status_and_text(failure: &Failure) -> (StatusCode, String) {
    let is_denied = matches!(failure, Failure::Denied(_));
    let text = format!("cagekit: {failure}").replace(|c: char| !matches!(c, ' '..='~'), "?");
    (if is_denied { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY }, text)
}

/// The status line has the explanation too, since that is all that most clients show of a refused
/// `CONNECT`.
fn refusal_response(failure: &Failure) -> Response<Body> {
    let (status, text) = status_and_text(failure);
    let mut response = Response::new(whole(format!("{text}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    if let Ok(phrase) = ReasonPhrase::try_from(text) {
        response.extensions_mut().insert(phrase);
    }
    response
}

/// A whole response, for a connection whose request has not been read.
pub(crate) fn refusal_text(failure: &Failure) -> String {
    let (status, text) = status_and_text(failure);
    let (status, length) = (status.as_u16(), text.len() + 1);
    format!(
        "HTTP/1.1 {status} {text}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{text}\n"
    )
}
