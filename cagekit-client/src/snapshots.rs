//! The tenant's snapshot store on the server.

use async_trait::async_trait;
use cagekit_core::{Error, Result};
use cagekit_proto::convert::time_from_proto;
use cagekit_proto::v1;
use cagekit_snapshot::{RemoteSnapshot, RemoteStore, SnapshotScope, SnapshotStore};
use tokio::io::AsyncWriteExt;

use crate::call;
use crate::errors::from_status;
use crate::server::Server;

impl Server {
    /// Returns the token's snapshots.
    pub fn snapshot_store(&self) -> SnapshotStore {
        SnapshotStore::on_server(&self.url, StoreCalls(self.clone()))
    }
}

struct StoreCalls(Server);

#[async_trait]
impl RemoteStore for StoreCalls {
    async fn list(&self) -> Result<Vec<RemoteSnapshot>> {
        let list = call!(self.0, list_snapshots, ())?;
        Ok(list.snapshots.into_iter().map(snapshot_from_proto).collect())
    }

    async fn get(&self, id: &str) -> Result<RemoteSnapshot> {
        call!(self.0, get_snapshot, snapshot_id(id)).map(snapshot_from_proto)
    }

    async fn verify(&self, id: &str) -> Result<()> {
        call!(self.0, verify_snapshot, snapshot_id(id))
    }

    async fn export(&self, id: &str, tar: std::fs::File) -> Result<()> {
        let cannot_write = |error| {
            let cause = format!("cannot write the tar file: {error}");
            Error::snapshot_failed(cause, "check the room on that disk")
        };
        let mut tar = tokio::fs::File::from_std(tar);
        let mut chunks = call!(self.0, export_snapshot, snapshot_id(id))?;
        while let Some(chunk) = chunks.message().await.map_err(|status| from_status(&status))? {
            tar.write_all(&chunk.data).await.map_err(cannot_write)?;
        }
        tar.flush().await.map_err(cannot_write)
    }

    async fn delete(&self, id: &str) -> Result<u64> {
        Ok(call!(self.0, delete_snapshot, snapshot_id(id))?.freed_bytes)
    }
}

fn snapshot_id(id: &str) -> v1::SnapshotId {
    v1::SnapshotId { snapshot: id.to_owned() }
}

pub(crate) fn snapshot_from_proto(snapshot: v1::Snapshot) -> RemoteSnapshot {
    let scope = match snapshot.scope() {
        v1::Scope::Workspace => SnapshotScope::Workspace,
        v1::Scope::All => SnapshotScope::All,
    };
    RemoteSnapshot {
        id: snapshot.id,
        sandbox: snapshot.sandbox,
        created: time_from_proto(snapshot.created.unwrap_or_default()),
        entries: snapshot.entries as usize,
        bytes: snapshot.bytes,
        damaged: snapshot.damaged,
        scope,
    }
}
