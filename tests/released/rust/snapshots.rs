//! Snapshots, their store, and forks.

use std::env;
use std::fs;
use std::time::UNIX_EPOCH;

use cagekit::{Diff, Snapshot, SnapshotStore, json};

use crate::support::{
    error_code, host_shell, is_child, run_in_child, shell, start, temporary_folder,
};

#[tokio::test]
async fn a_snapshot_is_compared_restored_and_started_from() {
    let (_guard, folder) = temporary_folder();
    let builder = cagekit::builder().file("changed", "before\n").file("removed", "gone\n");
    let sandbox = builder.snapshot_store(&folder).start().await.unwrap();
    let snapshot: Snapshot = sandbox.snapshot().await.unwrap();
    assert_eq!(snapshot.sandbox, sandbox.id());
    assert_eq!((snapshot.entries, snapshot.bytes), (2, 12));
    assert!(snapshot.created > UNIX_EPOCH);
    assert_eq!(snapshot.store.folder(), folder);

    shell(&sandbox, "echo after > changed; echo new > added; rm removed").await;
    let diff: Diff = sandbox.diff(&snapshot).await.unwrap();
    assert_eq!(diff.added, ["added"]);
    assert_eq!(diff.changed, ["changed"]);
    assert_eq!(diff.removed, ["removed"]);
    assert!(diff.patch.contains("-before\n+after\n") && !diff.truncated);
    assert_eq!(json!(diff)["added"], json!(["added"]));

    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(shell(&sandbox, "cat *").await, "before\ngone\n");
    let later = cagekit::builder().snapshot(&snapshot).start().await.unwrap();
    assert_eq!(shell(&later, "cat *").await, "before\ngone\n");
}

#[tokio::test]
async fn a_store_finds_moves_and_deletes_snapshots() {
    let (_guard, folder) = temporary_folder();
    let builder = cagekit::builder().snapshot_store(folder.join("first")).file("note", "text");
    let taken = builder.start().await.unwrap().snapshot().await.unwrap();

    let store = SnapshotStore::new(folder.join("first"));
    let found = store.get(&taken.id).await.unwrap();
    assert_eq!(store.list().await.unwrap(), std::slice::from_ref(&found));
    found.verify().await.unwrap();
    found.export(folder.join("snapshot.tar")).await.unwrap();
    host_shell(&folder, "tar xf snapshot.tar");
    assert_eq!(fs::read_to_string(folder.join("note")).unwrap(), "text");

    assert_eq!(store.reclaim().await.unwrap(), 0);
    assert!(store.delete(&taken.id).await.unwrap() > 0);
    assert_eq!(error_code(store.get(&taken.id).await), "SnapshotFailed");

    let second = SnapshotStore::new(folder.join("second"));
    let imported = second.import(folder.join("snapshot.tar")).await.unwrap();
    let sandbox = cagekit::builder().snapshot(&imported).start().await.unwrap();
    assert_eq!(shell(&sandbox, "cat note").await, "text");
    sandbox.close().await.unwrap();
    assert!(imported.delete().await.unwrap() > 0);
    assert!(second.list().await.unwrap().is_empty());
    assert_eq!(error_code(imported.verify().await), "SnapshotFailed");
}

#[tokio::test]
async fn the_usual_store_is_in_the_data_folder() {
    if !is_child() {
        return run_in_child("snapshots::the_usual_store_is_in_the_data_folder", &[]);
    }
    let store = SnapshotStore::usual().unwrap();
    assert_eq!(store.folder(), env::home_dir().unwrap().join(".local/share/cagekit/snapshots"));
    let snapshot = start().await.snapshot().await.unwrap();
    assert_eq!(store.get(&snapshot.id).await.unwrap().id, snapshot.id);
}

#[tokio::test]
async fn a_fork_has_the_same_policy_and_its_own_files() {
    let sandbox = cagekit::builder().env("WORD", "set").start().await.unwrap();
    shell(&sandbox, "echo parent > note").await;
    let fork = sandbox.fork().await.unwrap();
    assert_ne!(fork.id(), sandbox.id());
    assert_eq!(shell(&fork, "cat note; echo $WORD; echo fork > note").await, "parent\nset\n");
    assert_eq!(shell(&sandbox, "cat note").await, "parent\n");
}
