//! HTTP/1: the proxy, and every connection whose requests have to be read.

mod client;
mod mask;
mod relay;
mod websocket;

use std::error::Error;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub(crate) use client::{Client, Fetch};
pub(crate) use relay::{refusal_text, serve};

use crate::destination::Destination;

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
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}
