//! The `http_request` tool.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::text::{inert, quoted, shorten};
use cagekit_core::tools::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use cagekit_core::{Error, Result};
use http_body_util::BodyExt;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Response, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{Body, Client, Fetch, MAX_HEADERS, Origin};
use crate::proxy::dial::Failure;
use crate::state::GatewayState;

const MAX_BODY_BYTES: usize = 26 * 1024;
const MAX_SHOWN_HEADER_BYTES: usize = 3 * 1024;

/// A tool that makes an HTTP request under the sandbox's network rules, with its secrets filled in.
/// Get one from [`Gateway::tool`](crate::Gateway::tool).
pub struct HttpRequest(pub(crate) Arc<GatewayState>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The method. The default is GET.
    method: Option<String>,
    /// An http:// or https:// URL.
    url: String,
    /// Request headers.
    headers: Option<BTreeMap<String, String>>,
    /// The request's body, as text.
    body: Option<String>,
}

#[async_trait]
impl Tool for HttpRequest {
    fn name(&self) -> &str {
        "http_request"
    }

    fn description(&self) -> &str {
        "Make an HTTP request to a host that the sandbox's network policy allows, following \
         redirects, and return the status, the headers and the start of the body. To save a large \
         or binary body, download it with a command instead."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let fetch = build_request(parse_arguments(arguments)?)?;
        let requested_url = fetch.url.clone();
        let exchange = async {
            let (url, response) = Client::new(Arc::clone(&self.0)).fetch(fetch).await?;
            let redirect_note = if url == requested_url {
                String::new()
            } else {
                format!(" from {}", quoted(url.as_str()))
            };
            format_response(response, &redirect_note).await
        };

        let timeout = sandbox.policy().call_timeout;
        Ok(match tokio::time::timeout(timeout.duration(), exchange).await {
            Ok(Ok(result)) => result,
            Ok(Err(Failure::Denied(denial))) => {
                ToolResult::error(denial.advice()).with_details(json!({ "denials": [denial] }))
            }
            Ok(Err(Failure::Broken(message))) => ToolResult::error(inert(&message)),
            Err(_) => ToolResult::error(format!("There was no whole answer in {timeout}.")),
        })
    }
}

fn build_request(arguments: Arguments) -> Result<Fetch> {
    let url = parse_url(&arguments.url)?;
    let method = parse_method(arguments.method.as_deref().unwrap_or("GET"))?;
    let headers = parse_headers(arguments.headers.unwrap_or_default())?;
    Ok(Fetch { method, url, headers, body: arguments.body.unwrap_or_default().into() })
}

fn invalid(text: &str, expected: &str, cure: &str) -> Error {
    Error::invalid_argument(format!("{} is not {expected}", quoted(text)), cure)
}

fn parse_url(text: &str) -> Result<url::Url> {
    match url::Url::parse(text.trim()) {
        Ok(url) if Origin::from_url(&url).is_some() && url.password().is_none() => Ok(url),
        _ => Err(invalid(
            text,
            "a URL to request",
            "start it with http:// or https://, and put a login in the Authorization header",
        )),
    }
}

fn parse_method(text: &str) -> Result<Method> {
    let name = text.trim().to_ascii_uppercase();
    match name.parse::<Method>() {
        Ok(method) if method != Method::CONNECT => Ok(method),
        _ => Err(invalid(&name, "a method", "use one such as GET or POST")),
    }
}

fn parse_headers(given: BTreeMap<String, String>) -> Result<HeaderMap> {
    // Limit the count, because adding `Host` to a full `HeaderMap` would panic.
    if given.len() > MAX_HEADERS {
        let cause = format!("there are more than {MAX_HEADERS} headers");
        return Err(Error::invalid_argument(cause, "send fewer"));
    }

    let mut headers = HeaderMap::new();
    headers.insert(header::USER_AGENT, HeaderValue::from_static("cagekit"));
    for (name, value) in given {
        let bad_header =
            || invalid(&name, "a header that can be sent", "remove line breaks from it");
        let header_name = HeaderName::try_from(&name).map_err(|_| bad_header())?;
        let header_value = HeaderValue::try_from(value).map_err(|_| bad_header())?;
        headers.try_insert(header_name, header_value).map_err(|_| bad_header())?;
    }

    // Leave the framing to hyper. With a wrong length, the body could pass for a second request.
    headers.remove(header::CONTENT_LENGTH);
    headers.remove(header::TRANSFER_ENCODING);
    Ok(headers)
}

/// Turns a response into the tool's result: the status, the headers and the start of the body.
async fn format_response(
    response: Response<Body>,
    redirect_note: &str,
) -> Result<ToolResult, Failure> {
    let (head, mut body) = response.into_parts();
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_BODY_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame =
            frame.map_err(|error| Failure::Broken(format!("the reply broke off: {error}")))?;
        if let Some(chunk) = frame.data_ref() {
            bytes.extend_from_slice(chunk);
        }
    }
    let is_truncated = bytes.len() > MAX_BODY_BYTES;
    bytes.truncate(MAX_BODY_BYTES);

    let header_line = |(name, value): (&HeaderName, &HeaderValue)| {
        format!("{name}: {}\n", String::from_utf8_lossy(value.as_bytes()))
    };
    let headers: String = head.headers.iter().map(header_line).collect();
    let headers = shorten(&headers, MAX_SHOWN_HEADER_BYTES);
    let body = if bytes.contains(&0) {
        "[The body is binary. Download it with a command.]".into()
    } else if is_truncated {
        String::from_utf8_lossy(&bytes) + "\n[Cut. Download all of it with a command.]"
    } else {
        String::from_utf8_lossy(&bytes)
    };

    let text = format!("HTTP {}{redirect_note}\n{headers}\n{body}", head.status);
    let mut result = ToolResult::text(inert(&text));
    result.is_error = head.status >= StatusCode::BAD_REQUEST;
    Ok(result.with_details(json!({ "status": head.status.as_u16(), "truncated": is_truncated })))
}

impl fmt::Debug for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRequest").finish_non_exhaustive()
    }
}
