//! Sends a request to its origin, after checking the rules and filling in the secrets.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use url::Url;

use super::mask::{Mask, MaskedBody};
use super::{Body, Origin, full_body};
use crate::proxy::dial::{
    CONNECT_TIMEOUT, Failure, Peer, Traffic, Upstream, connection_failed, with_timeout,
};
use crate::rules::denial_for;
use crate::rules::destination::{HTTP_PORT, HTTPS_PORT, Host};
use crate::secrets::login_paths::has_checksum;
use crate::state::GatewayState;
use crate::tls::trust;

const MAX_REDIRECTS: usize = 10;

/// An HTTP client that keeps one connection open, to the origin of its last request.
pub(crate) struct Client {
    state: Arc<GatewayState>,
    /// A connection that was dialled before the first request arrived, for that request to use.
    pub(super) spare: Option<Upstream>,
    open: Option<OpenConnection>,
}

struct OpenConnection {
    origin: Origin,
    sender: SendRequest<Body>,
    peer: Peer,
}

impl Client {
    pub(crate) fn new(state: Arc<GatewayState>) -> Self {
        Self { state, spare: None, open: None }
    }

    /// Sends one request, and returns the response with the secrets masked.
    ///
    /// The mask is returned too, because the caller must apply it to whatever follows an upgrade.
    pub(super) async fn send(
        &mut self,
        origin: &Origin,
        request: Request<Body>,
    ) -> Result<(Response<Body>, Mask), Failure> {
        let state = Arc::clone(&self.state);
        let destination = &origin.destination;
        let deny = |reason: String| state.deny(denial_for(destination, reason));
        let (mut head, body) = request.into_parts();

        state.rules.check(destination).map_err(|denial| state.deny(denial))?;
        check_host(&head, origin).map_err(deny)?;
        // Without TLS nothing verifies the server, so a false DNS answer could divert a secret. A
        // pinned host is never looked up: the user chose its address.
        let allow_plain_http = state.rules.pinned(&destination.host).is_some();
        let mut sensitive =
            state.secrets.fill_in(&mut head, origin, allow_plain_http).map_err(deny)?;

        let open = self.connect(origin).await?;
        // A proxy echoes the request, including the proxy's own login, for `TRACE` and on some
        // error pages.
        if let Peer::HostProxy { authorization: Some(authorization) } = &open.peer {
            sensitive.add_login(authorization);
        }
        let is_package = has_checksum(head.uri.path());
        prepare_for_next_hop(&mut head, open)
            .map_err(|error| connection_failed(destination, error))?;
        if !sensitive.values.is_empty() {
            // Ask for no compression, because the mask cannot find a secret in compressed data.
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove(header::TE);
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }

        let sent = open.sender.send_request(Request::from_parts(head, body)).await;
        let response = sent.map_err(|error| connection_failed(destination, error))?;
        // Do not mask passwords in a package file. A weak one may occur there as an ordinary word,
        // and masking it would make the package fail its hash check.
        if is_package && response.status().is_success() {
            sensitive.passwords.clear();
        }
        let mask = Mask::new(sensitive.values.iter().chain(&sensitive.passwords));
        Ok((mask_response(response, &mask), mask))
    }

    /// Returns the open connection if it goes to `origin` and still works, or else makes a new one.
    async fn connect(&mut self, origin: &Origin) -> Result<&mut OpenConnection, Failure> {
        if let Some(mut open) = self.open.take().filter(|open| open.origin == *origin)
            && open.sender.ready().await.is_ok()
        {
            return Ok(self.open.insert(open));
        }

        let traffic = if origin.is_tls { Traffic::Opaque } else { Traffic::PlainHttp };
        let Upstream { mut connection, peer } = match self.spare.take() {
            Some(spare) => spare,
            None => self.state.dial(&origin.destination, traffic).await?,
        };
        if origin.is_tls {
            let handshake = trust::connect_tls(connection, &origin.destination.host);
            let secured = with_timeout(CONNECT_TIMEOUT, handshake).await;
            connection = secured.map_err(|error| connection_failed(&origin.destination, error))?;
        }

        let mut builder = Builder::new();
        let handshake = builder.preserve_header_case(true).handshake(TokioIo::new(connection));
        let (sender, driver) =
            handshake.await.map_err(|error| connection_failed(&origin.destination, error))?;
        self.state.spawn(async move { drop(driver.with_upgrades().await) });
        Ok(self.open.insert(OpenConnection { origin: origin.clone(), sender, peer }))
    }

    /// Makes a request on the host's own behalf, following redirects. Returns the final URL and its
    /// response.
    pub(crate) async fn fetch(
        &mut self,
        mut fetch: Fetch,
    ) -> Result<(Url, Response<Body>), Failure> {
        for _ in 0..=MAX_REDIRECTS {
            let invalid_url = || Failure::Broken("the URL is not an HTTP or HTTPS one".to_owned());
            let origin = Origin::from_url(&fetch.url).ok_or_else(invalid_url)?;
            let mut request = Request::new(full_body(fetch.body.clone()));
            let target = &fetch.url[url::Position::BeforePath..url::Position::AfterQuery];
            *request.uri_mut() = target.parse().map_err(|_| invalid_url())?;
            *request.method_mut() = fetch.method.clone();
            *request.headers_mut() = fetch.headers.clone();

            let (response, _) = self.send(&origin, request).await?;
            if !fetch.follow_redirect(&response) {
                return Ok((fetch.url, response));
            }
            // The connection cannot be reused, because the redirect's body has not been read.
            self.open = None;
        }
        Err(Failure::Broken(format!("there were more than {MAX_REDIRECTS} redirects")))
    }
}

/// A request whose body is in memory, so that it can be sent again after a redirect.
pub(crate) struct Fetch {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Fetch {
    /// If the response is a redirect, changes this into the next request and returns true.
    fn follow_redirect(&mut self, response: &Response<Body>) -> bool {
        let location = response.headers().get(header::LOCATION);
        let next = location.and_then(|location| self.url.join(location.to_str().ok()?).ok());
        let Some(next) = next else { return false };
        if !response.status().is_redirection() {
            return false;
        }

        let keeps_method = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT];
        if !keeps_method.contains(&response.status()) && self.method != Method::HEAD {
            self.method = Method::GET;
            self.body = Bytes::new();
        }
        if next.origin() != self.url.origin() {
            for name in [header::AUTHORIZATION, header::COOKIE, header::HOST] {
                self.headers.remove(name);
            }
        }
        self.url = next;
        true
    }
}

fn mask_response(response: Response<Incoming>, mask: &Mask) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    if mask.is_empty() {
        return Response::from_parts(head, body.map_err(Into::into).boxed_unsync());
    }
    mask.mask_headers(&mut head.headers);
    // The server chooses the text of the status line, and could echo a secret there. Without this
    // extension, hyper writes the standard text for the status.
    head.extensions.remove::<hyper::ext::ReasonPhrase>();
    let body = MaskedBody { body, mask: mask.clone(), trailers: None };
    Response::from_parts(head, body.boxed_unsync())
}

/// Checks that a request to a name has that name in every `Host` header and in its URL. One server
/// often answers for many hosts, and only this one was allowed. The error is the reason to refuse.
fn check_host(head: &Parts, origin: &Origin) -> Result<(), String> {
    let Host::Name(_) = origin.destination.host else { return Ok(()) };
    let check = |authority: Option<Authority>| {
        let without_user = authority.filter(|authority| !authority.as_str().contains('@'));
        match without_user.and_then(|authority| Host::parse(authority.host())) {
            Some(host) if host == origin.destination.host => Ok(()),
            Some(other) => Err(format!("its request is for {other}, another host")),
            None => Err("its `Host` header is not a host".to_owned()),
        }
    };

    for value in head.headers.get_all(header::HOST) {
        check(Authority::try_from(value.as_bytes()).ok())?;
    }
    if let Some(authority) = head.uri.authority() {
        check(Some(authority.clone()))?;
    }
    Ok(())
}

/// Rewrites the request's target and headers for the next hop: the server, or the host's proxy.
fn prepare_for_next_hop(head: &mut Parts, open: &OpenConnection) -> Result<(), hyper::http::Error> {
    let destination = &open.origin.destination;
    let default_port = if open.origin.is_tls { HTTPS_PORT } else { HTTP_PORT };
    let authority = if destination.port == default_port {
        destination.host.to_string()
    } else {
        destination.to_string()
    };
    head.headers.entry(header::HOST).or_insert(authority.parse()?);
    head.headers.remove(header::PROXY_AUTHORIZATION);
    head.headers.remove("proxy-connection");

    // Allow no upgrade but WebSocket. After another, the gateway could not read further requests.
    let is_websocket = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"websocket");
    if !head.headers.get_all(header::UPGRADE).iter().all(is_websocket) {
        head.headers.remove(header::UPGRADE);
    }

    let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    head.uri = match &open.peer {
        Peer::Server => path.parse()?,
        Peer::HostProxy { authorization } => {
            if let Some(authorization) = authorization {
                head.headers.append(header::PROXY_AUTHORIZATION, authorization.clone());
            }
            let slash = if path.starts_with('/') { "" } else { "/" };
            format!("http://{authority}{slash}{path}").parse()?
        }
    };
    Ok(())
}
