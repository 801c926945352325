//! The `http_request` tool.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::text::{inert, quoted, shorten};
use cagekit_core::tools::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use cagekit_core::{Error, Result};
use http_body_util::BodyExt;
use hyper::Response;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{Body, Client, Fetch, MOST_HEADERS, Origin};
use crate::proxy::dial::Failure;
use crate::state::Shared;

const MAX_BODY_BYTES: usize = 26 * 1024;
const MAX_SHOWN_HEADER_BYTES: usize = 3 * 1024;

/// A tool that makes an HTTP request under the sandbox's network rules.
pub struct HttpRequest(pub(crate) Arc<Shared>);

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
        let fetch = parse(parse_arguments(arguments)?)?;
        let asked = fetch.url.clone();
        let exchange = async {
            let (url, response) = Client::new(Arc::clone(&self.0)).fetch(fetch).await?;
            let redirected = if url == asked {
                String::new()
            } else {
                format!(" from {}", quoted(url.as_str()))
            };
            describe(response, &redirected).await
        };
        let time = sandbox.policy().call_timeout;
        Ok(match tokio::time::timeout(time.duration(), exchange).await {
            Ok(Ok(result)) => result,
            Ok(Err(Failure::Denied(denial))) => {
                ToolResult::error(denial.advice()).with_details(json!({ "denials": [denial] }))
            }
            Ok(Err(Failure::Broken(why))) => ToolResult::error(inert(&why)),
            Err(_) => ToolResult::error(format!("There was no whole answer in {time}.")),
        })
    }
}

fn parse(arguments: Arguments) -> Result<Fetch> {
    let wrong = |what: &str, text: &str, cure| {
        Error::invalid_argument(format!("{} is not {what}", quoted(text)), cure)
    };
    let url = url::Url::parse(arguments.url.trim()).ok();
    let url = url.filter(|url| Origin::of_url(url).is_some() && url.password().is_none());
    let cure = "start it with http:// or https://, and put a login in the Authorization header";
    let url = url.ok_or_else(|| wrong("a URL to request", &arguments.url, cure))?;
    let method = arguments.method.as_deref().unwrap_or("GET").trim().to_ascii_uppercase();
    let parsed = method.parse().ok().filter(|method| method != hyper::Method::CONNECT);
    let method = parsed.ok_or_else(|| wrong("a method", &method, "use one such as GET or POST"))?;

    let mut headers = HeaderMap::new();
    headers.insert(header::USER_AGENT, HeaderValue::from_static("cagekit"));
    let given = arguments.headers.unwrap_or_default();
    // A full map would panic when `Host` is added.
    if given.len() > MOST_HEADERS {
        let cause = format!("there are more than {MOST_HEADERS} headers");
        return Err(Error::invalid_argument(cause, "send fewer"));
    }
    for (name, value) in given {
        let bad = || wrong("a header that can be sent", &name, "remove line breaks from it");
        let (name, value) = (HeaderName::try_from(&name), HeaderValue::try_from(value));
        headers
            .try_insert(name.map_err(|_| bad())?, value.map_err(|_| bad())?)
            .map_err(|_| bad())?;
    }
    // A wrong length would let the body pass for a second request.
    headers.remove(header::CONTENT_LENGTH);
    headers.remove(header::TRANSFER_ENCODING);
    Ok(Fetch { method, url, headers, body: arguments.body.unwrap_or_default().into() })
}

async fn describe(response: Response<Body>, redirected: &str) -> Result<ToolResult, Failure> {
    let (head, mut body) = response.into_parts();
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_BODY_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame =
            frame.map_err(|error| Failure::Broken(format!("the reply broke off: {error}")))?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |piece| piece));
    }
    let is_cut = bytes.len() > MAX_BODY_BYTES;
    bytes.truncate(MAX_BODY_BYTES);

    let line = |(name, value): (&HeaderName, &HeaderValue)| {
        format!("{name}: {}\n", String::from_utf8_lossy(value.as_bytes()))
    };
    let headers =
        shorten(&String::from_iter(head.headers.iter().map(line)), MAX_SHOWN_HEADER_BYTES);
    let body = match (bytes.contains(&0), is_cut) {
        (true, _) => "[The body is binary. Download it with a command.]".into(),
        (false, false) => String::from_utf8_lossy(&bytes),
        (false, true) => {
            String::from_utf8_lossy(&bytes) + "\n[Cut. Download all of it with a command.]"
        }
    };
    let mut result =
        ToolResult::text(inert(&format!("HTTP {}{redirected}\n{headers}\n{body}", head.status)));
    result.is_error = head.status.as_u16() >= 400;
    Ok(result.with_details(json!({ "status": head.status.as_u16(), "truncated": is_cut })))
}

impl fmt::Debug for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRequest").finish_non_exhaustive()
    }
}
