//! Streams a file between a body and a sandbox.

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

const PIECE_BYTES: usize = 128 << 10;

/// A file on its way out, as fast as the client reads it.
pub(crate) struct Download(Body);

/// It waits for the first bytes, so that a file that cannot be opened gets its status. A later
/// failure breaks the connection off, and the client cannot take a part for the whole.
pub(crate) async fn read(sandbox: &SandboxHandle, path: String) -> Result<Download> {
    let (sandbox, (writer, reader)) = (sandbox.clone(), tokio::io::duplex(PIECE_BYTES));
    let reading = tokio::spawn(async move { sandbox.files().read_to(&path, writer).await });
    let reading = AbortOnDropHandle::new(reading);
    let failure = stream::once(reading).filter_map(async |read| match read {
        Ok(read) => read.err().map(|error| Err(error.into())),
        Err(error) => Some(Err(Failure::internal(error))),
    });
    let pieces = ReaderStream::with_capacity(reader, PIECE_BYTES).map_err(Failure::internal);
    let mut pieces = pieces.chain(failure).boxed().fuse();
    let first = pieces.try_next().await?;
    Ok(Download(Body::from_stream(stream::iter(first.map(Ok)).chain(pieces))))
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let never_a_page =
            [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
        (never_a_page, self.0).into_response()
    }
}

/// If the pieces fail, that is the error, and the file keeps its old content.
pub(crate) async fn write(
    sandbox: &SandboxHandle,
    path: &str,
    options: WriteOptions,
    pieces: impl Stream<Item = Result<Bytes>> + Send,
) -> Result<u64> {
    let mut failure = None;
    let written = {
        let pieces = pieces.map_err(|why| io::Error::other(failure.insert(why).clone()));
        sandbox.files().write_with(path, pin!(StreamReader::new(pieces)), options).await
    };
    failure.map_or_else(|| Ok(written?), Err)
}
