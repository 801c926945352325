//! HTTP/1: the proxy, and every connection whose requests have to be read.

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
pub(crate) use relay::{refusal_text, serve};

use crate::rules::destination::{Destination, Host};

/// In one request.
pub(crate) const MOST_HEADERS: usize = 200;

pub(crate) type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

/// Where a request goes, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) to: Destination,
    pub(crate) is_tls: bool,
}

impl Origin {
    pub(crate) fn of_url(url: &url::Url) -> Option<Self> {
        let is_tls = match url.scheme() {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        Some(Self { to: Destination::of_url(url)?, is_tls })
    }

    /// Of a request to a proxy.
    pub(crate) fn of_target(uri: &hyper::Uri) -> Option<Self> {
        let (is_tls, usual_port) = match uri.scheme_str() {
            Some("http" | "ws") => (false, 80),
            Some("https" | "wss") | None => (true, 443),
            Some(_) => return None,
        };
        // A port that is too large must not be taken for none.
        let has_port = !uri.authority()?.as_str().ends_with(uri.host()?);
        let port = if has_port { uri.port_u16()? } else { usual_port };
        Some(Self { to: Destination { host: Host::parse(uri.host()?)?, port }, is_tls })
    }
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}
