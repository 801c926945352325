//! A damaged store. A new snapshot never inherits damage, and a damaged snapshot does not affect
//! the others.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cagekit::{SandboxHandle, Snapshot, SnapshotStore};

use super::{blobs, builder_with_store};
use crate::support::*;

/// A script that creates a small file and a large one. The store writes them differently, because
/// it streams the large one.
const CREATE_FILES: &str = "echo small > small; seq 200000 > large";
const CHECK_FILES: &str = "cat small; seq 200000 | cmp - large";

/// Overwrites a file in place, and restores its modification time.
fn fill_with_zeros(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    file.write_all_at(&vec![0; before.len() as usize], 0).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

fn cut_short(path: &Path) {
    File::options().write(true).open(path).unwrap().set_len(2).unwrap();
}

fn remove(path: &Path) {
    fs::remove_file(path).unwrap();
}

fn manifest(snapshot: &Snapshot) -> PathBuf {
    snapshot.store.folder().join("snapshots").join(&snapshot.id)
}

async fn assert_restores(snapshot: &Snapshot) {
    assert_eq!(sh(&start(builder().snapshot(snapshot)).await, CHECK_FILES).await, "small");
}

/// Writes a five-byte file whose content no other snapshot has, and takes a snapshot.
async fn snapshot_with_own_file(sandbox: &SandboxHandle, number: u8) -> Snapshot {
    sandbox.files().write("own", format!("own {number}")).await.unwrap();
    sandbox.snapshot().await.unwrap()
}

#[tokio::test]
async fn a_new_snapshot_replaces_damaged_content_and_mends_the_old_one() {
    needs!(InThisProcess);
    let store = tempfile::tempdir().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&store)).await;
    // The pause makes the files old enough for later snapshots to treat them as unchanged.
    sh(&sandbox, &format!("{CREATE_FILES}; sleep 0.1")).await;
    let first = sandbox.snapshot().await.unwrap();
    let tar = elsewhere.path().join("first.tar");
    first.export(&tar).await.unwrap();

    for damage in [fill_with_zeros, cut_short, remove] {
        for source in ["the same sandbox", "another sandbox", "an import"] {
            // Nothing reads the store between the damage and the snapshot.
            sandbox.snapshot().await.unwrap();
            let other = start(builder_with_store(&store)).await;
            sh(&other, CREATE_FILES).await;
            for blob in blobs(store.path()) {
                damage(&blob);
            }
            let new = match source {
                "the same sandbox" => sandbox.snapshot().await,
                "another sandbox" => other.snapshot().await,
                _ => first.store.import(&tar).await,
            };
            assert_restores(&new.unwrap()).await;
            first.verify().await.unwrap();
        }
    }

    // Control: the same damage fails verification until a new snapshot replaces the content.
    fill_with_zeros(&blobs(store.path())[0]);
    assert_error(first.verify().await.unwrap_err(), "SnapshotFailed", "does not match its hash");
    fs::remove_dir_all(store.path().join("blobs")).unwrap();
    assert_error(first.verify().await.unwrap_err(), "SnapshotFailed", "is missing");
    assert_restores(&sandbox.snapshot().await.unwrap()).await;
}

#[tokio::test]
async fn a_damaged_manifest_is_listed_and_deleted_and_the_others_work() {
    needs!(InThisProcess);
    let folder = tempfile::tempdir().unwrap();
    let store = SnapshotStore::new(folder.path());
    let sandbox = start(builder_with_store(&folder)).await;
    sh(&sandbox, CREATE_FILES).await;
    let broken = snapshot_with_own_file(&sandbox, 0).await;
    let to_delete = snapshot_with_own_file(&sandbox, 1).await;
    let kept = snapshot_with_own_file(&sandbox, 2).await;
    fs::write(manifest(&broken), "").unwrap();

    let (damaged, intact): (Vec<_>, Vec<_>) =
        store.list().await.unwrap().into_iter().partition(|snapshot| snapshot.damaged);
    assert_eq!(intact, [to_delete.clone(), kept.clone()]);

    let [damaged] = damaged.try_into().unwrap();
    assert_eq!((&damaged.id, damaged.entries), (&broken.id, 0));
    assert_error(store.get(&broken.id).await.unwrap_err(), "SnapshotFailed", "damaged");
    assert_error(sandbox.restore(&damaged).await.unwrap_err(), "SnapshotFailed", "damaged");

    assert_eq!(to_delete.delete().await.unwrap(), 0);
    assert_eq!(store.reclaim().await.unwrap(), 0);
    assert_eq!(blobs(folder.path()).len(), 5);
    assert_restores(&kept).await;

    // Deleting the damaged snapshot frees its own content, and the content that the earlier delete
    // had to keep in case the damaged one needed it.
    assert_eq!(damaged.delete().await.unwrap(), 10);
    assert_eq!(store.list().await.unwrap(), std::slice::from_ref(&kept));
    assert_restores(&kept).await;
}

#[tokio::test]
async fn a_manifest_that_is_put_back_has_lost_nothing() {
    needs!(InThisProcess);
    let folder = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&folder)).await;
    sh(&sandbox, CREATE_FILES).await;
    let broken = snapshot_with_own_file(&sandbox, 0).await;
    let first = snapshot_with_own_file(&sandbox, 1).await;
    let second = snapshot_with_own_file(&sandbox, 2).await;
    let backup = fs::read(manifest(&broken)).unwrap();
    cut_short(&manifest(&broken));
    assert_eq!(first.delete().await.unwrap(), 0);

    fs::write(manifest(&broken), backup).unwrap();
    assert_eq!(second.delete().await.unwrap(), 10);
    assert_restores(&broken).await;
}

#[tokio::test]
async fn a_delete_passes_over_missing_content_and_what_is_not_the_stores() {
    let folder = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&folder)).await;
    let first = snapshot_with_own_file(&sandbox, 0).await;
    let second = snapshot_with_own_file(&sandbox, 1).await;
    for part in ["blobs", "drafts", "snapshots"] {
        fs::create_dir(folder.path().join(part).join("stray")).unwrap();
    }
    assert_eq!(first.delete().await.unwrap(), 5);
    remove(&blobs(folder.path()).into_iter().find(|path| path.is_file()).unwrap());
    assert_eq!(second.delete().await.unwrap(), 0);
    assert_eq!(second.store.list().await.unwrap(), []);
}

#[tokio::test]
async fn a_tar_file_that_is_cut_anywhere_is_not_imported() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store");
    let tar = folder.path().join("files.tar");
    let sandbox = start(builder().snapshot_store(&store).file("a", "1").file("b", "2")).await;
    sandbox.snapshot().await.unwrap().export(&tar).await.unwrap();
    let store = cagekit::SnapshotStore::new(store);
    let tar_bytes = std::fs::read(&tar).unwrap();
    assert_eq!(store.import(&tar).await.unwrap().entries, 2);

    // A tar file ends with two empty blocks, and one is enough, so stop before the last.
    for length in (0..tar_bytes.len() - 512).step_by(256) {
        std::fs::write(&tar, &tar_bytes[..length]).unwrap();
        assert_error(store.import(&tar).await.unwrap_err(), "SnapshotFailed", "cannot import");
    }
}
