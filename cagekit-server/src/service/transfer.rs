//! Streams files into and out of a sandbox, within the tenant's caps.

use std::io::{self, BufWriter};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use cagekit::backend::ReadOptions;
use cagekit::{Snapshot, WriteOptions};
use cagekit_proto::CHUNK_BYTES;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::entry::SandboxEntry;
use super::failure::{Failure, Result};
use super::streams::{ChunkWriter, produced_by};
use super::tenant::Tenant;
use super::workspace::IncomingBytes;

/// The bytes of a file. An error at the end means that they are only a part of it.
pub(crate) type Chunks = BoxStream<'static, Result<Bytes>>;

pub(crate) fn read_file(entry: &SandboxEntry, path: String, options: ReadOptions) -> Chunks {
    let sandbox = entry.handle.clone();
    produced_by(async move |chunks| {
        sandbox.as_sandbox().read_file(&path, options, &mut ChunkWriter::new(chunks)).await?;
        Ok(())
    })
}

/// Streams a snapshot as a tar file.
pub(crate) fn export_snapshot(tenant: Arc<Tenant>, snapshot: Snapshot) -> Chunks {
    produced_by(async move |chunks| {
        let _permit = tenant.blocking_transfer_permits.acquire().await;
        let out = SyncIoBridge::new(ChunkWriter::new(chunks));
        Ok(snapshot.export_to(BufWriter::with_capacity(CHUNK_BYTES, out)).await?)
    })
}

/// Writes a stream of chunks to a file, and returns the file's size.
///
/// If the stream fails, its error is returned, and the file keeps its old content.
pub(crate) async fn write_file(
    entry: &SandboxEntry,
    path: &str,
    options: WriteOptions,
    budget: &mut UploadBudget,
    chunks: impl Stream<Item = Result<Bytes>> + Send,
) -> Result<u64> {
    let mut stream_failure = None;
    let write_result = {
        let chunks = chunks.map(|chunk| {
            let counted = chunk.and_then(|chunk| budget.spend(chunk.len()).map(|()| chunk));
            counted.map_err(|failure| {
                stream_failure = Some(failure.clone());
                io::Error::other(failure)
            })
        });
        entry.handle.files().write_with(path, pin!(StreamReader::new(chunks)), options).await
    };

    if let Some(failure) = stream_failure {
        return Err(failure);
    }
    Ok(write_result?)
}

/// How much more one request may write.
pub(crate) struct UploadBudget {
    max_bytes: u64,
    spent_bytes: u64,
    /// Set if the sandbox has a persistent workspace.
    incoming: Option<IncomingBytes>,
}

impl UploadBudget {
    pub(crate) fn new(tenant: &Tenant, entry: &SandboxEntry) -> Self {
        let incoming = entry.workspace_cap.clone().map(IncomingBytes::new);
        Self { max_bytes: tenant.limits.max_upload_bytes, spent_bytes: 0, incoming }
    }

    pub(crate) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent_bytes = self.spent_bytes.saturating_add(bytes as u64);
        if self.spent_bytes > self.max_bytes {
            return Err(Failure::too_large("the upload", self.max_bytes));
        }
        match &mut self.incoming {
            Some(incoming) => incoming.add(bytes as u64),
            None => Ok(()),
        }
    }
}
