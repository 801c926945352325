//! Streams a file between an HTTP body and a sandbox.

use std::io;
use std::pin::pin;

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use cagekit::{SandboxHandle, WriteOptions};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::task::AbortOnDropHandle;

use crate::service::failure::{Failure, Result};

const CHUNK_BYTES: usize = 128 << 10;

/// A response that streams a file, only as fast as the client reads it.
pub(crate) struct Download(Body);

/// Starts to read a file from a sandbox.
///
/// Waits for the first chunk, so that a file that cannot be opened gives an error status. A later
/// error aborts the connection, so that the client cannot mistake part of a file for all of it.
pub(crate) async fn download(sandbox: &SandboxHandle, path: String) -> Result<Download> {
    let sandbox = sandbox.clone();
    let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
    let read_task = tokio::spawn(async move { sandbox.files().read_to(&path, writer).await });
    let read_task = AbortOnDropHandle::new(read_task);

    let content = ReaderStream::with_capacity(reader, CHUNK_BYTES).map_err(Failure::internal);
    let trailing_error = stream::once(read_task).filter_map(async |result| match result {
        Ok(Ok(_)) => None,
        Ok(Err(read_error)) => Some(Err(Failure::from(read_error))),
        Err(join_error) => Some(Err(Failure::internal(join_error))),
    });
    let mut chunks = content.chain(trailing_error).boxed().fuse();

    let first_chunk = chunks.try_next().await?;
    Ok(Download(Body::from_stream(stream::iter(first_chunk.map(Ok)).chain(chunks))))
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        // These headers keep a browser from rendering a sandbox's file as a web page.
        let headers =
            [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
        (headers, self.0).into_response()
    }
}

/// Writes a stream of chunks to a file in a sandbox, and returns the file's size.
///
/// If the stream fails, its error is returned, and the file keeps its old content.
pub(crate) async fn upload(
    sandbox: &SandboxHandle,
    path: &str,
    options: WriteOptions,
    chunks: impl Stream<Item = Result<Bytes>> + Send,
) -> Result<u64> {
    let mut stream_failure = None;
    let write_result = {
        let chunks = chunks.map_err(|failure| {
            stream_failure = Some(failure.clone());
            io::Error::other(failure)
        });
        sandbox.files().write_with(path, pin!(StreamReader::new(chunks)), options).await
    };

    if let Some(failure) = stream_failure {
        return Err(failure);
    }
    Ok(write_result?)
}
