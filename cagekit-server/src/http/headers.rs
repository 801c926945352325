//! Reads request headers, and checks the two that keep web pages from calling the server.

use std::net::IpAddr;

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use cagekit_core::text::quoted;

use crate::service::failure::{Failure, FailureKind, Result};

/// Returns a header's value, if the request has that header exactly once.
///
/// A repeated header counts as missing, because a proxy may have acted on a different copy.
pub(crate) fn single_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let value = values.next()?;
    if values.next().is_some() {
        return None;
    }
    value.to_str().ok()
}

/// The header in which E2B's SDKs send a tenant's token.
pub(crate) const API_KEY_HEADER: &str = "x-api-key";

/// Returns the tenant's token in a request: in E2B's header, or else in `Authorization`.
pub(crate) fn tenant_token(headers: &HeaderMap) -> Option<&str> {
    single_header(headers, API_KEY_HEADER).or_else(|| bearer_token(headers))
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = single_header(headers, AUTHORIZATION.as_str())?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

/// The value of a `Host` header that names this server.
pub(crate) struct Host<'a> {
    pub(crate) text: &'a str,
    pub(crate) is_loopback: bool,
}

/// Checks that the `Host` header names this server.
///
/// The check stops DNS rebinding: a web page can point its own domain at loopback, but that domain
/// then shows in `Host`.
pub(crate) fn check_host<'a>(
    headers: &'a HeaderMap,
    allowed_hosts: &[String],
    local_ip: IpAddr,
) -> Result<Host<'a>> {
    let host = single_header(headers, HOST.as_str()).unwrap_or_default();
    if let Ok(authority) = host.parse::<Authority>()
        && !host.contains('@')
    {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        let is_loopback = address.is_some_and(|address| address.is_loopback())
            || name.eq_ignore_ascii_case("localhost");
        let is_allowed = allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name));
        if is_loopback || is_allowed || address == Some(local_ip) {
            return Ok(Host { text: host, is_loopback });
        }
    }

    let message = format!(
        "the host {} is not this server's; its owner can add it with `--allow-host`",
        quoted(host)
    );
    Err(Failure::new(FailureKind::PermissionDenied, "WrongHost", message))
}

/// Refuses a request that has an `Origin` header, because no web page should call the server.
///
/// The server's own origin is accepted, because some WebSocket clients send that.
pub(crate) fn check_origin(headers: &HeaderMap, host: &str) -> Result<()> {
    if !headers.contains_key(ORIGIN) {
        return Ok(());
    }

    let origin = single_header(headers, ORIGIN.as_str()).unwrap_or_default();
    let origin_host = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
    if origin_host.is_some_and(|origin_host| origin_host.eq_ignore_ascii_case(host)) {
        return Ok(());
    }

    let message =
        format!("the origin {} is not this server; call it from a program", quoted(origin));
    Err(Failure::new(FailureKind::PermissionDenied, "WrongOrigin", message))
}
