//! A store that several callers and processes use at once.

use std::collections::HashSet;
use std::fs::{self, File};
use std::pin::pin;
use std::time::Duration;

use cagekit::{Snapshot, SnapshotStore};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{blobs, builder_with_store};
use crate::support::*;

/// A call that takes longer than this counts as blocked. That is long enough on an idle machine,
/// and a slow machine only makes a test less strict.
const BLOCKED_AFTER: Duration = Duration::from_millis(100);

/// Takes the shared lock that a restore holds, in any version of cagekit.
fn lock_as_reader(store: &SnapshotStore) -> File {
    let format = File::open(store.folder().join("format")).unwrap();
    format.lock_shared().unwrap();
    format
}

/// Takes `count` snapshots, which share one file and each have three bytes of their own.
async fn take_snapshots(folder: &tempfile::TempDir, count: usize) -> Vec<Snapshot> {
    let sandbox = start(builder_with_store(folder).file("common", "common")).await;
    let mut taken = Vec::new();
    for number in 0..count {
        sandbox.files().write("own", format!("{number:03}")).await.unwrap();
        taken.push(sandbox.snapshot().await.unwrap());
    }
    taken
}

/// Waits until a pending delete blocks new readers. The caller must be polling that delete.
async fn await_queued_delete(reader: &Snapshot) {
    let is_held_up = async || timeout(BLOCKED_AFTER, reader.verify()).await.is_err();
    eventually("the delete is in the queue", async || {
        let queue = File::open(reader.store.folder().join("snapshots")).unwrap();
        let is_taken = queue.try_lock_shared().is_err();
        queue.unlock().unwrap();
        is_taken && is_held_up().await
    })
    .await;
}

#[test]
fn a_waiting_delete_goes_before_later_readers_and_none_runs_out_of_threads() {
    needs!(InThisProcess);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.max_blocking_threads(4).enable_all().build().unwrap().block_on(async {
        let folder = tempfile::tempdir().unwrap();
        let [to_delete, kept] = take_snapshots(&folder, 2).await.try_into().unwrap();
        let early_reader = lock_as_reader(&kept.store);
        let later_readers = async {
            await_queued_delete(&kept).await;
            assert_eq!(kept.store.list().await.unwrap().len(), 2);
            let mut readers = pin!(join_all((0..12).map(|_| to_delete.verify())));
            timeout(BLOCKED_AFTER, &mut readers).await.unwrap_err();
            early_reader.unlock().unwrap();
            readers.await
        };
        let (freed, verified) = tokio::join!(to_delete.delete(), later_readers);
        assert_eq!(freed.unwrap(), 3);
        for result in verified {
            assert_error(result.unwrap_err(), "SnapshotFailed", "there is no snapshot");
        }
    });
}

#[tokio::test]
async fn a_cancelled_delete_leaves_the_queue_and_deletes_nothing() {
    needs!(InThisProcess);
    let folder = tempfile::tempdir().unwrap();
    let [snapshot] = take_snapshots(&folder, 1).await.try_into().unwrap();
    let _reader = lock_as_reader(&snapshot.store);
    tokio::select! {
        deleted = snapshot.delete() => panic!("it did not wait: {deleted:?}"),
        () = await_queued_delete(&snapshot) => {}
    }
    snapshot.verify().await.unwrap();
}

#[tokio::test]
async fn a_delete_gets_its_turn_beside_restores_that_never_pause() {
    needs!(InThisProcess);
    let folder = tempfile::tempdir().unwrap();
    let mut taken = take_snapshots(&folder, 4).await;
    let kept = taken.pop().unwrap();
    let sandboxes = join_all((0..6).map(|_| start(builder()))).await;
    let restores = join_all(sandboxes.iter().map(async |sandbox| {
        loop {
            sandbox.restore(&kept).await.unwrap();
        }
    }));
    let deletes = async {
        for snapshot in &taken {
            assert_eq!(snapshot.delete().await.unwrap(), 3);
        }
    };
    tokio::select! {
        biased;
        _ = restores => {}
        deleted = timeout(Duration::from_secs(120), deletes) => deleted.unwrap(),
    }
}

/// The first release of cagekit adds a snapshot only by renaming files into the store, and notifies
/// no other process. This test does the same.
#[tokio::test]
async fn a_delete_keeps_content_that_another_programs_new_snapshot_needs() {
    let folder = tempfile::tempdir().unwrap();
    let aside = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&folder)).await;
    for round in 0..10 {
        sandbox.files().write("file", format!("round {round}")).await.unwrap();
        let first = sandbox.snapshot().await.unwrap();
        let second = sandbox.snapshot().await.unwrap();
        let foreign = sandbox.snapshot().await.unwrap();
        let in_store = folder.path().join("snapshots").join(&foreign.id);
        let set_aside = aside.path().join("manifest");
        fs::rename(&in_store, &set_aside).unwrap();

        assert_eq!(first.delete().await.unwrap(), 0);
        fs::rename(&set_aside, &in_store).unwrap();
        assert_eq!(second.delete().await.unwrap(), 0);
        foreign.verify().await.unwrap();
    }
}

/// Randomly takes and deletes snapshots that share content. Verifies and returns the ones that
/// remain.
async fn churn(folder: &str, seed: u64) -> Vec<Snapshot> {
    let mut random = fastrand::Rng::with_seed(seed);
    let sandbox = start(builder().snapshot_store(folder)).await;
    let mut kept: Vec<Snapshot> = Vec::new();
    for _ in 0..40 {
        let name = format!("file {}", random.u8(..2));
        sandbox.files().write(&name, format!("content {}", random.u8(..12))).await.unwrap();
        kept.push(sandbox.snapshot().await.unwrap());
        while kept.len() > 1 && random.u8(..3) > 0 {
            kept.swap_remove(random.usize(..kept.len())).delete().await.unwrap();
        }
        for snapshot in &kept {
            snapshot.verify().await.unwrap();
        }
    }
    kept
}

#[tokio::test]
async fn processes_that_take_and_delete_at_once_lose_nothing_and_leave_nothing() {
    const NAME: &str =
        "snapshots::sharing::processes_that_take_and_delete_at_once_lose_nothing_and_leave_nothing";
    if let Some(role) = rerun_role() {
        let (seed, folder) = role.split_once(' ').unwrap();
        churn(folder, seed.parse().unwrap()).await;
        return;
    }

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let others = [1, 2].map(|seed| {
        let other = rerun(NAME, &format!("{seed} {path}"), &[]);
        std::thread::spawn(|| assert_passes(other))
    });
    let kept_here = churn(path, 0).await;
    for other in others {
        other.join().unwrap();
    }

    let remaining = SnapshotStore::new(path).list().await.unwrap();
    let ids: HashSet<_> = remaining.iter().map(|snapshot| &snapshot.id).collect();
    assert!(
        remaining.len() > kept_here.len()
            && kept_here.iter().all(|snapshot| ids.contains(&snapshot.id))
    );

    for snapshot in &remaining {
        snapshot.verify().await.unwrap();
        snapshot.delete().await.unwrap();
    }
    assert_eq!(blobs(folder.path()).len(), 0);
}
