//! HTTP/1, for the proxy and for every connection whose requests the gateway has to read.
//!
//! - [`relay`] is the server side. It reads requests from the sandbox and answers them.
//! - [`client`] sends each request on. It checks the rules and fills in the secrets.
//! - [`mask`] overwrites secrets that a response echoes, in each of their [`encodings`].
//!   [`websocket`] applies the mask after an upgrade.
//! - [`tool`] is the `http_request` tool, which uses the same client.

mod client;
mod encodings;
mod mask;
mod relay;
pub(crate) mod tool;
mod websocket;

use std::error::Error;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub(crate) use client::{Client, Fetch};
pub(crate) use relay::{raw_error_response, serve};

use crate::rules::destination::{Destination, HTTP_PORT, HTTPS_PORT, Host};

/// The most headers in one request.
pub(crate) const MAX_HEADERS: usize = 200;

pub(crate) type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

/// Where a request goes, and whether it uses TLS.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) destination: Destination,
    pub(crate) is_tls: bool,
}

impl Origin {
    /// The origin of an HTTP or HTTPS URL.
    pub(crate) fn from_url(url: &url::Url) -> Option<Self> {
        let is_tls = match url.scheme() {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        Some(Self { destination: Destination::from_url(url)?, is_tls })
    }

    /// The origin that a request to a proxy names: an absolute URL, or the `host:port` of
    /// `CONNECT`.
    pub(crate) fn from_proxy_target(uri: &hyper::Uri) -> Option<Self> {
        let (is_tls, default_port) = match uri.scheme_str() {
            Some("http" | "ws") => (false, HTTP_PORT),
            Some("https" | "wss") | None => (true, HTTPS_PORT),
            Some(_) => return None,
        };
        // `port_u16` gives `None` for a port that is too large, which must not mean the default
        // port.
        let has_port = !uri.authority()?.as_str().ends_with(uri.host()?);
        let port = if has_port { uri.port_u16()? } else { default_port };
        Some(Self { destination: Destination { host: Host::parse(uri.host()?)?, port }, is_tls })
    }
}

/// A body that is already in memory.
fn full_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}
