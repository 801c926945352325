//! Sends requests that bollard has no method for, over bollard's connection.
//!
//! bollard lacks Podman's endpoints and fields. So this module calls a bollard method that has the
//! right HTTP method and kind of response, and rewrites the request to go to the wanted path.

use std::pin::pin;

use bollard::errors::Error as ApiError;
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::Value;

const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// A client that sends every request to `path`, with `body`.
pub(crate) fn client_for_path(api: &bollard::Docker, path: &str, body: Bytes) -> bollard::Docker {
    let path = path.to_owned();
    api.clone().with_request_modifier(move |mut request| {
        let scheme = request.uri().scheme_str().unwrap_or_default();
        let host = request.uri().authority().map(|host| host.as_str()).unwrap_or_default();
        // If parsing fails, the default URI has no host. The request then fails, and cannot reach
        // the endpoint that bollard meant.
        *request.uri_mut() = format!("{scheme}://{host}{path}").parse().unwrap_or_default();
        *request.body_mut() = bollard::body_full(body.clone());
        request
    })
}

/// Sends a GET request to `path`, and parses the response as JSON.
pub(crate) async fn get(api: &bollard::Docker, path: &str) -> Result<Value, ApiError> {
    // `export_container` is used because it is a GET whose response comes back as raw bytes.
    let mut chunks = pin!(client_for_path(api, path, Bytes::new()).export_container("unused"));
    let mut response = Vec::new();
    while let Some(chunk) = chunks.next().await {
        response.extend_from_slice(&chunk?);
        if response.len() > MAX_RESPONSE_BYTES {
            return Err(std::io::Error::other("its answer is larger than 16 MiB").into());
        }
    }
    Ok(serde_json::from_slice(&response)?)
}
