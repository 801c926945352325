//! Requests that bollard has no call for, sent through its connection.
//!
//! bollard's types lack Podman's routes and fields. So a call that has the right method and the
//! right kind of answer is pointed at the route that is wanted.

use std::pin::pin;

use bollard::errors::Error as ApiError;
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::Value;

const MAX_ANSWER_BYTES: usize = 16 << 20;

/// A client that sends each of its requests to `path`, with `body`.
pub(crate) fn redirected(api: &bollard::Docker, path: &str, body: Bytes) -> bollard::Docker {
    let path = path.to_owned();
    api.clone().with_request_modifier(move |mut request| {
        let scheme = request.uri().scheme_str().unwrap_or_default();
        let host = request.uri().authority().map(|host| host.as_str()).unwrap_or_default();
        // The default address has no host, so the request fails and reaches no other route.
        *request.uri_mut() = format!("{scheme}://{host}{path}").parse().unwrap_or_default();
        *request.body_mut() = bollard::body_full(body.clone());
        request
    })
}

/// The whole JSON answer to a GET.
pub(crate) async fn get(api: &bollard::Docker, path: &str) -> Result<Value, ApiError> {
    // This call is a GET whose answer comes as plain bytes.
    let mut pieces = pin!(redirected(api, path, Bytes::new()).export_container("unused"));
    let mut answer = Vec::new();
    while let Some(piece) = pieces.next().await {
        answer.extend_from_slice(&piece?);
        if answer.len() > MAX_ANSWER_BYTES {
            return Err(std::io::Error::other("its answer is larger than 16 MiB").into());
        }
    }
    Ok(serde_json::from_slice(&answer)?)
}
