//! `prune`.

use std::path::PathBuf;
use std::time::Duration;

use cagekit::policy::{IntoDuration, Size};
use cagekit::{Policy, Result, SnapshotStore};

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Prune {
    /// A policy file that names the Docker daemon or the snapshot store
    #[arg(short, long, env = "CAGEKIT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Delete snapshots too
    #[arg(long)]
    snapshots: bool,
    /// Only snapshots older than this, such as 30d
    #[arg(long, requires = "snapshots", value_name = "TIME", value_parser = |text: &str| text.into_duration())]
    older_than: Option<Duration>,
}

pub(crate) async fn prune(Prune { config, snapshots, older_than }: Prune) -> Result<i32> {
    let policy = config.map(Policy::from_file).transpose()?.unwrap_or_default().with_profile()?;
    for removed in cagekit::prune(policy.docker_host.as_deref()).await? {
        output::print(format!("Removed {removed}"))?;
    }
    let store =
        policy.snapshot_store.map_or_else(SnapshotStore::usual, |it| Ok(SnapshotStore::new(it)))?;
    let mut freed = 0;
    if store.folder().exists() {
        freed += store.reclaim().await?;
        let is_old = |age: Duration| older_than.is_none_or(|least| age >= least);
        for snapshot in store.list().await? {
            if snapshots && is_old(snapshot.created.elapsed().unwrap_or_default()) {
                freed += snapshot.delete().await?;
                output::print(format!("Removed the snapshot {}", snapshot.id))?;
            } else if snapshot.damaged {
                let id = &snapshot.id;
                output::print(format!(
                    "No content is freed until the damaged snapshot {id} is deleted"
                ))?;
            }
        }
    }
    output::print(format!("Freed {} in the snapshot store.", Size::from_bytes(freed))).map(|()| 0)
}
