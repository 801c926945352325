//! `cagekit prune`: removes what dead processes left behind, unused images and, if asked,
//! snapshots.

use std::path::PathBuf;
use std::time::Duration;

use cagekit::policy::{IntoDuration, Size};
use cagekit::{Policy, Result, SnapshotStore};

use crate::{exit_code, output};

#[derive(clap::Args)]
pub(crate) struct PruneFlags {
    /// A policy file that names the Docker daemon or the snapshot store
    #[arg(short, long, env = "CAGEKIT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Delete snapshots too
    #[arg(long)]
    snapshots: bool,
    /// Delete only the snapshots that are older than this, such as 30d
    #[arg(long, requires = "snapshots", value_name = "TIME", value_parser = |text: &str| text.into_duration())]
    older_than: Option<Duration>,
}

pub(crate) async fn prune(flags: PruneFlags) -> Result<i32> {
    let policy_file = match &flags.config {
        Some(path) => Policy::from_file(path)?,
        None => Policy::default(),
    };
    let policy = policy_file.with_profile()?;

    for removed in cagekit::prune(policy.docker_host.as_deref()).await? {
        output::print(format!("Removed {removed}"))?;
    }

    let store = match policy.snapshot_store {
        Some(folder) => SnapshotStore::new(folder),
        None => SnapshotStore::usual()?,
    };
    let freed_bytes = if store.folder().exists() { prune_store(&store, &flags).await? } else { 0 };
    output::print(format!("Freed {} in the snapshot store.", Size::from_bytes(freed_bytes)))?;
    Ok(exit_code::SUCCESS)
}

/// Removes content that no snapshot needs, and the snapshots that the flags select. Returns how
/// many bytes that freed.
async fn prune_store(store: &SnapshotStore, flags: &PruneFlags) -> Result<u64> {
    let mut freed_bytes = store.reclaim().await?;
    for snapshot in store.list().await? {
        let id = &snapshot.id;
        let age = snapshot.created.elapsed().unwrap_or_default();
        if flags.snapshots && flags.older_than.is_none_or(|min_age| age >= min_age) {
            freed_bytes += snapshot.delete().await?;
            output::print(format!("Removed the snapshot {id}"))?;
        } else if snapshot.damaged {
            output::print(format!(
                "No content is freed until the damaged snapshot {id} is deleted"
            ))?;
        }
    }
    Ok(freed_bytes)
}
