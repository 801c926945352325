//! The proxy that the host itself is behind, as set by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use std::io;

use cagekit_core::Connection;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;

use crate::proxy::dial::Traffic;
use crate::rules::destination::{Destination, HTTP_PORT, HTTPS_PORT, Host};

/// The host's proxy settings, which choose a proxy or none for each destination.
pub(crate) struct HostProxies(Matcher);

/// One proxy, and how to connect to it.
pub(crate) struct HostProxy {
    pub(crate) address: Destination,
    pub(crate) is_tls: bool,
    pub(crate) authorization: Option<HeaderValue>,
}

impl HostProxies {
    pub(crate) fn from_env() -> Self {
        Self(Matcher::from_env())
    }

    /// The proxy to use for a destination, or `None` to connect directly.
    pub(crate) fn find(
        &self,
        destination: &Destination,
        traffic: Traffic,
    ) -> io::Result<Option<HostProxy>> {
        let scheme = if traffic == Traffic::PlainHttp { "http" } else { "https" };
        let uri: Uri = format!("{scheme}://{destination}").parse().map_err(io::Error::other)?;
        let Some(proxy) = self.0.intercept(&uri) else { return Ok(None) };

        let unsupported = || io::Error::other("the host's proxy is not an HTTP or HTTPS one");
        let (is_tls, default_port) = match proxy.uri().scheme_str() {
            Some("http") => (false, HTTP_PORT),
            Some("https") => (true, HTTPS_PORT),
            _ => return Err(unsupported()),
        };
        let host = proxy.uri().host().and_then(Host::parse).ok_or_else(unsupported)?;
        let address = Destination { host, port: proxy.uri().port_u16().unwrap_or(default_port) };
        Ok(Some(HostProxy { address, is_tls, authorization: proxy.basic_auth().cloned() }))
    }
}

impl HostProxy {
    /// Sends `CONNECT` to the proxy at the other end of `connection`, and returns the tunnel.
    pub(crate) async fn tunnel(
        &self,
        connection: Connection,
        destination: &Destination,
    ) -> io::Result<Connection> {
        let mut request =
            Request::connect(destination.to_string()).header(HOST, destination.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(String::new()).map_err(io::Error::other)?;

        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(connection));
        let (mut sender, driver) = handshake.await.map_err(io::Error::other)?;

        let requesting = async move {
            let response = sender.send_request(request).await.map_err(io::Error::other)?;
            if !response.status().is_success() {
                let status = response.status();
                return Err(io::Error::other(format!("the host's proxy answered {status}")));
            }
            hyper::upgrade::on(response).await.map_err(io::Error::other)
        };
        let driving = async { driver.with_upgrades().await.map_err(io::Error::other) };
        let (tunnel, ()) = tokio::try_join!(requesting, driving)?;
        Ok(Box::new(TokioIo::new(tunnel)))
    }
}
