//! The proxy that the host itself is behind, by its `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use std::io;

use cagekit_core::Connection;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;

use crate::rules::destination::{Destination, Host};

pub(crate) struct HostProxies(Matcher);

pub(crate) struct HostProxy {
    pub(crate) at: Destination,
    pub(crate) is_tls: bool,
    pub(crate) authorization: Option<HeaderValue>,
}

impl HostProxies {
    pub(crate) fn from_env() -> Self {
        Self(Matcher::from_env())
    }

    /// Anything but plain HTTP goes by `HTTPS_PROXY`.
    pub(crate) fn find(
        &self,
        to: &Destination,
        is_plain_http: bool,
    ) -> io::Result<Option<HostProxy>> {
        let scheme = if is_plain_http { "http" } else { "https" };
        let uri: Uri = format!("{scheme}://{to}").parse().map_err(io::Error::other)?;
        let Some(found) = self.0.intercept(&uri) else { return Ok(None) };
        let unusable = || io::Error::other("the host's proxy is not an HTTP or HTTPS one");
        let (is_tls, usual_port) = match found.uri().scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(unusable()),
        };
        let host = found.uri().host().and_then(Host::parse).ok_or_else(unusable)?;
        let at = Destination { host, port: found.uri().port_u16().unwrap_or(usual_port) };
        Ok(Some(HostProxy { at, is_tls, authorization: found.basic_auth().cloned() }))
    }
}

impl HostProxy {
    /// Has the proxy at the other end of `connection` connect it onward.
    pub(crate) async fn tunnel(
        &self,
        connection: Connection,
        to: &Destination,
    ) -> io::Result<Connection> {
        let mut request = Request::connect(to.to_string()).header(HOST, to.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(String::new()).map_err(io::Error::other)?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(connection));
        let (mut sender, driver) = handshake.await.map_err(io::Error::other)?;
        let asking = async move {
            let response = sender.send_request(request).await.map_err(io::Error::other)?;
            if !response.status().is_success() {
                let status = response.status();
                return Err(io::Error::other(format!("the host's proxy answered {status}")));
            }
            hyper::upgrade::on(response).await.map_err(io::Error::other)
        };
        let driving = async { driver.with_upgrades().await.map_err(io::Error::other) };
        Ok(Box::new(TokioIo::new(tokio::try_join!(asking, driving)?.0)))
    }
}
