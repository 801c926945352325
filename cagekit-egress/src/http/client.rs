//! Sends one request to its origin, under the rules and with its secrets.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use url::Url;

use super::mask::{Mask, MaskedBody};
use super::{Body, Origin, whole};
use crate::proxy::dial::{CONNECT_TIME, Failure, Upstream, broken, within};
use crate::rules::destination::Host;
use crate::rules::refusal;
use crate::secrets::login_paths::is_package_file;
use crate::state::Shared;
use crate::tls::trust;

const MOST_REDIRECTS: usize = 10;

/// It keeps one connection open, to the last origin.
pub(crate) struct Client {
    shared: Arc<Shared>,
    /// A connection that was made before the first request came.
    pub(super) spare: Option<Upstream>,
    open: Option<Open>,
}

struct Open {
    origin: Origin,
    sender: SendRequest<Body>,
    at_proxy: Option<Option<HeaderValue>>,
}

impl Client {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, spare: None, open: None }
    }

    /// The reply is masked. What follows an upgrade is not, so the mask comes with it.
    pub(super) async fn send(
        &mut self,
        origin: &Origin,
        request: Request<Body>,
    ) -> Result<(Response<Body>, Mask), Failure> {
        let (shared, to) = (Arc::clone(&self.shared), &origin.to);
        let (mut head, body) = request.into_parts();
        shared.rules.check(to).map_err(|denial| shared.deny(denial))?;
        check_host(&head, origin).map_err(|reason| shared.deny(refusal(to, reason)))?;
        let is_pinned = shared.rules.pinned(&to.host).is_some();
        let filled = shared.secrets.fill_in(&mut head, origin, is_pinned);
        let mut to_mask = filled.map_err(|reason| shared.deny(refusal(to, reason)))?;

        let open = self.connect(origin).await?;
        // A proxy echoes a request, with its own login, for `TRACE` and on some error pages.
        for authorization in open.at_proxy.iter().flatten() {
            to_mask.add_login(authorization);
        }
        let is_package = is_package_file(head.uri.path());
        address(&mut head, open).map_err(|error| broken(to, error))?;
        if !to_mask.values.is_empty() {
            // A secret cannot be seen in a compressed reply.
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove(header::TE);
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
        let sent = open.sender.send_request(Request::from_parts(head, body)).await;
        let (mut head, body) = sent.map_err(|error| broken(to, error))?.into_parts();
        // A package may well have a weak password as a word in it, and would then fail its hash.
        if is_package && head.status.is_success() {
            to_mask.passwords.clear();
        }
        let mask = Mask::new(to_mask.values.iter().chain(&to_mask.passwords));
        if mask.is_empty() {
            return Ok((Response::from_parts(head, body.map_err(Into::into).boxed_unsync()), mask));
        }
        mask.headers(&mut head.headers);
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        let body = MaskedBody { body, mask: mask.clone(), trailers: None };
        Ok((Response::from_parts(head, body.boxed_unsync()), mask))
    }

    async fn connect(&mut self, origin: &Origin) -> Result<&mut Open, Failure> {
        if let Some(mut open) = self.open.take().filter(|open| open.origin == *origin)
            && open.sender.ready().await.is_ok()
        {
            return Ok(self.open.insert(open));
        }
        let Upstream { mut connection, at_proxy } = match self.spare.take() {
            Some(spare) => spare,
            None => self.shared.dial(&origin.to, !origin.is_tls).await?,
        };
        if origin.is_tls {
            let secured = within(CONNECT_TIME, trust::secure(connection, &origin.to.host)).await;
            connection = secured.map_err(|error| broken(&origin.to, error))?;
        }
        let mut builder = Builder::new();
        let handshake = builder.preserve_header_case(true).handshake(TokioIo::new(connection));
        let (sender, driver) = handshake.await.map_err(|error| broken(&origin.to, error))?;
        self.shared.spawn(async move { drop(driver.with_upgrades().await) });
        Ok(self.open.insert(Open { origin: origin.clone(), sender, at_proxy }))
    }

    /// Makes a request of the host's own, and follows its redirects. Gives the last URL too.
    pub(crate) async fn fetch(
        &mut self,
        mut fetch: Fetch,
    ) -> Result<(Url, Response<Body>), Failure> {
        for _ in 0..=MOST_REDIRECTS {
            let unusable = || Failure::Broken("the URL is not an HTTP or HTTPS one".to_owned());
            let origin = Origin::of_url(&fetch.url).ok_or_else(unusable)?;
            let mut request = Request::new(whole(fetch.body.clone()));
            let target = &fetch.url[url::Position::BeforePath..url::Position::AfterQuery];
            *request.uri_mut() = target.parse().map_err(|_| unusable())?;
            (*request.method_mut(), *request.headers_mut()) =
                (fetch.method.clone(), fetch.headers.clone());
            let (response, _) = self.send(&origin, request).await?;
            if !fetch.follow(&response) {
                return Ok((fetch.url, response));
            }
            // Its body is unread.
            self.open = None;
        }
        Err(Failure::Broken(format!("there were more than {MOST_REDIRECTS} redirects")))
    }
}

/// A request whose body is all there.
pub(crate) struct Fetch {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Fetch {
    /// Becomes the request that a redirect asks for, if the response is one.
    fn follow(&mut self, response: &Response<Body>) -> bool {
        let location = response.headers().get(header::LOCATION);
        let next = location.and_then(|location| self.url.join(location.to_str().ok()?).ok());
        let Some(next) = next.filter(|_| response.status().is_redirection()) else { return false };
        let keeps_method = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT];
        if !keeps_method.contains(&response.status()) && self.method != Method::HEAD {
            (self.method, self.body) = (Method::GET, Bytes::new());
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

/// One server often answers for many hosts, so each request must name the one that was allowed.
fn check_host(head: &Parts, origin: &Origin) -> Result<(), String> {
    let Host::Name(_) = origin.to.host else { return Ok(()) };
    let headers = head.headers.get_all(header::HOST).into_iter();
    let named = headers.map(|value| Authority::try_from(value.as_bytes()).ok());
    for authority in named.chain(head.uri.authority().cloned().map(Some)) {
        let plain = authority.filter(|authority| !authority.as_str().contains('@'));
        match plain.and_then(|authority| Host::parse(authority.host())) {
            Some(host) if host == origin.to.host => {}
            Some(other) => return Err(format!("its request is for {other}, another host")),
            None => return Err("its `Host` header is not a host".to_owned()),
        }
    }
    Ok(())
}

/// Writes the request's target as the next hop wants it.
fn address(head: &mut Parts, open: &Open) -> Result<(), hyper::http::Error> {
    let to = &open.origin.to;
    let is_usual_port = to.port == if open.origin.is_tls { 443 } else { 80 };
    let authority = if is_usual_port { to.host.to_string() } else { to.to_string() };
    head.headers.entry(header::HOST).or_insert(authority.parse()?);
    head.headers.remove(header::PROXY_AUTHORIZATION);
    head.headers.remove("proxy-connection");
    // After this upgrade the requests could not be read.
    if head
        .headers
        .get_all(header::UPGRADE)
        .iter()
        .any(|value| !value.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        head.headers.remove(header::UPGRADE);
    }
    let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    head.uri = match &open.at_proxy {
        None => path.parse()?,
        Some(authorization) => {
            let login = authorization.clone().map(|value| (header::PROXY_AUTHORIZATION, value));
            head.headers.extend(login);
            let slash = if path.starts_with('/') { "" } else { "/" };
            format!("http://{authority}{slash}{path}").parse()?
        }
    };
    Ok(())
}
