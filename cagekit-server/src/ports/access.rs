//! Decides who may reach a port, and keeps the credentials from the sandbox.
//!
//! A program sends a token in a header. A person opens a link that has the token in its query, and the
//! browser then keeps it in a cookie for that one host.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::{ACCEPT, AUTHORIZATION, COOKIE, HOST, LOCATION, ORIGIN, REFERER};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::e2b::{SANDBOX_TOKEN_HEADER, TRAFFIC_TOKEN_HEADER};
use crate::http::headers::{API_KEY_HEADER, bearer_token, check_origin, single_header};
use crate::service::app::App;
use crate::service::failure::{Failure, FailureKind, Result};
use crate::service::ports::{PortOrigin, PortTarget, TOKEN_PARAMETER};
use crate::service::signing::Access;
use crate::service::tenant::Tenant;

const TOKEN_HEADER: &str = "cagekit-port-token";
const COOKIE_NAME: &str = "cagekit_port_token";
/// A page on a neighbouring host can set cookies of that name too, so several are tried.
const MAX_COOKIES_TRIED: usize = 8;

pub(super) struct Granted {
    pub(super) tenant: Arc<Tenant>,
    /// The cookie to set, if the token came in the query.
    pub(super) cookie: Option<HeaderValue>,
}

/// Finds the tenant on whose behalf a request comes, and removes every credential from the request.
pub(super) fn check(app: &App, target: &PortTarget, request: &mut Request) -> Result<Granted> {
    let signed =
        |token: &str, access| app.tenant_for_signed_token(token, &target.sandbox_id, access);
    let for_port = |token: &str| {
        signed(token, Access::Port(target.port)).or_else(|| signed(token, Access::AllPorts))
    };

    let link_token = take_link_token(request)?;
    let headers = request.headers_mut();
    let cookies = take_cookies(headers);
    let header_tokens = [TOKEN_HEADER, TRAFFIC_TOKEN_HEADER].map(|name| headers.remove(name));
    let by_own_token = [bearer_token(headers), single_header(headers, API_KEY_HEADER)]
        .into_iter()
        .find_map(|token| app.tenant_for_token(token?));
    remove_tokens(app, &target.sandbox_id, headers);

    if let Some(token) = link_token
        && let Some(tenant) = for_port(&token)
    {
        let secure = if app.shared.port_origin().is_https { "; Secure" } else { "" };
        let cookie = format!("{COOKIE_NAME}={token}; Path=/; HttpOnly; SameSite=Lax{secure}");
        return Ok(Granted { tenant: Arc::clone(tenant), cookie: cookie.parse().ok() });
    }

    let mut tenant = (header_tokens.iter().flatten())
        .find_map(|token| for_port(token.to_str().ok()?))
        .or_else(|| signed(target.token.as_deref()?, Access::AllPortsByName))
        .or(by_own_token);
    if tenant.is_none() {
        tenant = cookies.iter().take(MAX_COOKIES_TRIED).find_map(|token| for_port(token));
        if tenant.is_some() {
            refuse_other_pages(request)?;
        }
    }
    let Some(tenant) = tenant else {
        let message = "the port's token is missing or wrong; open the link from `port_url`, or send \
                       the token as `Cagekit-Port-Token`";
        return Err(Failure::new(FailureKind::Unauthenticated, "Unauthorized", message));
    };
    Ok(Granted { tenant: Arc::clone(tenant), cookie: None })
}

/// Refuses a request that another sandbox's page has made. The browser adds the cookie to that too,
/// because the two hosts share a domain.
fn refuse_other_pages(request: &Request) -> Result<()> {
    let headers = request.headers();
    if headers.contains_key(ORIGIN) {
        return check_origin(headers, single_header(headers, HOST.as_str()).unwrap_or_default());
    }
    let site = single_header(headers, "sec-fetch-site");
    if matches!(site, Some("same-site" | "cross-site")) && !wants_page(request) {
        let message = "another site's page made the request; open the link itself";
        return Err(Failure::new(FailureKind::PermissionDenied, "WrongOrigin", message));
    }
    Ok(())
}

/// Whether a browser is going to show the answer as a page.
pub(super) fn wants_page(request: &Request) -> bool {
    let header = |name| single_header(request.headers(), name);
    let is_navigation = match header("sec-fetch-mode") {
        Some(mode) => mode == "navigate",
        // Over plain HTTP, a browser sends that header only to localhost.
        None => header(ACCEPT.as_str()).is_some_and(|types| types.starts_with("text/html")),
    };
    request.method() == Method::GET && is_navigation
}

/// Sends the browser to the same address, which no longer has the token for a page's script to read.
pub(super) fn redirect_to_itself(origin: &PortOrigin, request: &Request) -> Result<Response> {
    // The host is written out, or a path such as `//example.com` would lead elsewhere.
    let host = single_header(request.headers(), HOST.as_str()).unwrap_or_default();
    let location = format!("{}://{host}{}", origin.scheme(), request.uri());
    let location: HeaderValue = location.parse().map_err(Failure::internal)?;
    Ok((StatusCode::SEE_OTHER, [(LOCATION, location)]).into_response())
}

/// Takes the token out of the query, and leaves only the path and the rest of the query in the URI.
fn take_link_token(request: &mut Request) -> Result<Option<String>> {
    let uri = request.uri();
    let mut token = None;
    let mut kept = Vec::new();
    for pair in uri.query().into_iter().flat_map(|query| query.split('&')) {
        match pair.split_once('=') {
            Some((TOKEN_PARAMETER, value)) => token = Some(value.to_owned()),
            _ => kept.push(pair),
        }
    }

    let separator = if kept.is_empty() { "" } else { "?" };
    let rest = format!("{}{separator}{}", uri.path(), kept.join("&"));
    *request.uri_mut() = rest.parse().map_err(|error| Failure::invalid(error, "give a path"))?;
    Ok(token)
}

/// Takes this proxy's cookies out. The others are left in one header, as HTTP/1.1 has them.
fn take_cookies(headers: &mut HeaderMap) -> Vec<String> {
    let mut tokens = Vec::new();
    let mut kept = Vec::new();
    for cookie in
        headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&b| b == b';'))
    {
        let cookie = cookie.trim_ascii();
        match cookie.strip_prefix(COOKIE_NAME.as_bytes()).and_then(|rest| rest.strip_prefix(b"=")) {
            Some(token) => tokens.push(String::from_utf8_lossy(token).into_owned()),
            None => kept.push(cookie),
        }
    }

    let others = HeaderValue::from_bytes(&kept.join(&b"; "[..]));
    headers.remove(COOKIE);
    if let Ok(others) = others
        && !others.is_empty()
    {
        headers.insert(COOKIE, others);
    }
    tokens
}

/// Removes each header that has one of cagekit's tokens, whether or not that token was the one used.
/// Other logins are for the server inside, and stay.
fn remove_tokens(app: &App, sandbox_id: &str, headers: &mut HeaderMap) {
    let is_token = |word: &str| {
        app.tenant_for_token(word).is_some()
            || app.tenant_for_signed_token(word, sandbox_id, Access::CommandsAndFiles).is_some()
    };
    for name in [AUTHORIZATION.as_str(), API_KEY_HEADER, SANDBOX_TOKEN_HEADER] {
        let has_token = headers.get_all(name).iter().any(|value| {
            String::from_utf8_lossy(value.as_bytes())
                .split_whitespace()
                .last()
                .is_some_and(is_token)
        });
        if has_token {
            headers.remove(name);
        }
    }

    // A page that was opened by its link names that link in its own requests.
    let is_link =
        |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).contains(TOKEN_PARAMETER);
    if headers.get_all(REFERER).iter().any(is_link) {
        headers.remove(REFERER);
    }
}
