//! A power cut under the snapshot store.
//!
//! The store is on a file system in an image file. A copy of that image has only what the kernel has
//! sent to the disk, just as a disk has after a power cut.

use std::path::Path;
use std::process::Command;

use cagekit::{Snapshot, SnapshotStore};

use crate::plan::*;
use crate::support::*;

fn host(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// Mounts a copy of the disk as it is now at `after`, and checks that it has just these snapshots.
async fn cut_power(folder: &Path, acknowledged: &[&Snapshot]) {
    host(folder, "if mountpoint -q after; then umount after; fi; rm -f copy");
    host(folder, "cp --sparse=always image copy; mount -o loop copy after");
    let found = SnapshotStore::new(folder.join("after/new/store")).list().await.unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|snapshot| &snapshot.id)),
        Vec::from_iter(acknowledged.iter().map(|snapshot| &snapshot.id))
    );
    for snapshot in found {
        snapshot.verify().await.unwrap();
    }
}

#[test]
fn what_was_acknowledged_is_on_the_disk() {
    const NAME: &str = "power_cut::what_was_acknowledged_is_on_the_disk";
    let Some(folder) = role() else {
        let folder = own_folder();
        // The mounts, and their loop devices, go with the namespace.
        assert_passes(rerun(NAME, folder.path().to_str().unwrap(), &["unshare", "--mount"]));
        return;
    };
    let folder = Path::new(&folder);
    host(folder, "truncate -s 64M image; /sbin/mkfs.ext4 -q image");
    host(folder, "mkdir disk after; mount -o loop image disk");
    block_on(async {
        let sandbox = start(builder().snapshot_store(folder.join("disk/new/store"))).await;
        // A few files and many are flushed in different ways.
        for count in [3, 100] {
            let fill = format!("for n in $(seq {count}); do head -c 9000 /dev/urandom > $n; done");
            sh(&sandbox, &fill).await;
            let taken = sandbox.snapshot().await.unwrap();
            cut_power(folder, &[&taken]).await;

            let tar = folder.join("disk/tar");
            taken.export(&tar).await.unwrap();
            cut_power(folder, &[&taken]).await;
            host(folder, "cmp disk/tar after/tar");

            taken.delete().await.unwrap();
            cut_power(folder, &[]).await;

            let imported = taken.store.import(&tar).await.unwrap();
            cut_power(folder, &[&imported]).await;
            imported.delete().await.unwrap();
        }
    });
}
