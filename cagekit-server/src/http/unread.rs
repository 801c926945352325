//! Cancels the work behind an HTTP/2 response that its client does not read.
//!
//! Over HTTP/1.1 such a client blocks the socket, whose write then times out. Over HTTP/2 it only
//! withholds room for one stream, and the socket stays healthy.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::Version;
use axum::response::Response;
use futures_util::StreamExt;
use tokio_util::task::AbortOnDropHandle;

use crate::service::failure::Failure;
use crate::service::streams::produced_by;

/// Makes a streamed response fail if a piece of it stays unread for `timeout`.
pub(crate) fn with_timeout(response: Response, version: Version, timeout: Duration) -> Response {
    let is_in_memory = response.body().size_hint().exact().is_some();
    if version != Version::HTTP_2 || is_in_memory {
        return response;
    }

    response.map(|body| {
        Body::from_stream(produced_by(|sender| {
            // Nothing polls an unread body, so the timer needs a task of its own.
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let mut chunks = body.into_data_stream();
                while let Some(chunk) = chunks.next().await {
                    let chunk = chunk.map_err(|error| Failure::invalid(error, "ask again"))?;
                    let sending = sender.send_timeout(chunk, timeout);
                    sending.await.map_err(|_| Failure::unread(timeout))?;
                }
                Ok(())
            }));
            async move { task.await.map_err(Failure::internal)? }
        }))
    })
}
