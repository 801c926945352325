//! A power cut under the snapshot store.
//!
//! The store is on a file system in an image file. A copy of that image has only what the kernel has
//! sent to the disk, just as a disk has after a power cut.

use std::path::Path;
use std::process::Command;

use cagekit::{Snapshot, SnapshotStore};

use crate::plan::*;
use crate::support::*;

fn run_on_host(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// Simulates a power cut: mounts a copy of the disk's current state at `after`, and checks that it
/// has exactly these snapshots.
async fn cut_power(folder: &Path, acknowledged: &[&Snapshot]) {
    run_on_host(folder, "if mountpoint -q after; then umount after; fi; rm -f copy");
    run_on_host(folder, "cp --sparse=always image copy; mount -o loop copy after");
    let found = SnapshotStore::new(folder.join("after/new/store")).list().await.unwrap();
    assert_eq!(
        found.iter().map(|snapshot| &snapshot.id).collect::<Vec<_>>(),
        acknowledged.iter().map(|snapshot| &snapshot.id).collect::<Vec<_>>()
    );
    for snapshot in found {
        snapshot.verify().await.unwrap();
    }
}

#[test]
fn what_was_acknowledged_is_on_the_disk() {
    const NAME: &str = "power_cut::what_was_acknowledged_is_on_the_disk";
    let Some(folder) = rerun_role() else {
        let folder = untracked_folder();
        // The mounts and their loop devices disappear with the mount namespace.
        assert_passes(rerun(NAME, folder.path().to_str().unwrap(), &["unshare", "--mount"]));
        return;
    };
    let folder = Path::new(&folder);
    run_on_host(folder, "truncate -s 64M image; /sbin/mkfs.ext4 -q image");
    run_on_host(folder, "mkdir disk after; mount -o loop image disk");
    block_on(async {
        let sandbox = start(builder().snapshot_store(folder.join("disk/new/store"))).await;
        // A few files and many are flushed in different ways.
        for count in [3, 100] {
            let fill = format!("for n in $(seq {count}); do head -c 9000 /dev/urandom > $n; done");
            sh(&sandbox, &fill).await;
            let snapshot = sandbox.snapshot().await.unwrap();
            cut_power(folder, &[&snapshot]).await;

            let tar = folder.join("disk/tar");
            snapshot.export(&tar).await.unwrap();
            cut_power(folder, &[&snapshot]).await;
            run_on_host(folder, "cmp disk/tar after/tar");

            snapshot.delete().await.unwrap();
            cut_power(folder, &[]).await;

            let imported = snapshot.store.import(&tar).await.unwrap();
            cut_power(folder, &[&imported]).await;
            imported.delete().await.unwrap();
        }
    });
}
