//! A response that streams a file.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::service::failure::Result;
use crate::service::transfer::Chunks;

/// A response that streams a file, only as fast as the client reads it.
pub(crate) struct Download(Body);

impl Download {
    /// Waits for the first chunk, so that a file that cannot be opened gives an error status. A later
    /// error aborts the connection, so that the client cannot mistake part of a file for all of it.
    pub(crate) async fn begin(chunks: Chunks) -> Result<Self> {
        let mut chunks = chunks.fuse();
        let first_chunk = chunks.try_next().await?;
        Ok(Self(Body::from_stream(stream::iter(first_chunk.map(Ok)).chain(chunks))))
    }
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        // These headers keep a browser from rendering a sandbox's file as a web page.
        let headers =
            [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
        (headers, self.0).into_response()
    }
}
