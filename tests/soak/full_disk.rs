//! A disk that fills under the audit log and under the snapshot store.

use std::fs;
use std::path::{Path, PathBuf};

use cagekit::SnapshotStore;
use cagekit::audit::{self, Filter};

use crate::plan::*;
use crate::support::*;

/// In the parent process, reruns the test several times, each on a tmpfs of a different size, and
/// returns `None`. In the child, returns the folder of that tmpfs. A file named `ballast` fills
/// half of it.
fn small_disk(test: &str) -> Option<PathBuf> {
    if let Some(folder) = rerun_role() {
        return Some(folder.into());
    }
    let rounds = count_for_run([2, 30], [2, 30]);
    for round in 0..rounds {
        let folder = untracked_folder();
        let half_kib = seeded_rng(round).u32(200..900);
        let path = folder.path().to_str().unwrap();
        let mount = format!(
            "mount -t tmpfs -o size={}k tmpfs \"$0\"; head -c {half_kib}k /dev/zero > \"$0/ballast\"; exec \"$@\"",
            2 * half_kib
        );
        assert_passes(rerun(test, path, &["unshare", "--mount", "sh", "-ec", &mount, path]));
    }
    println!("{rounds} disks filled");
    None
}

async fn fill_under_log(disk: &Path, name: &str) {
    let log = disk.join(name);
    let sandbox = start(builder().audit(&log)).await;
    let mut calls_made = 0;
    let error = loop {
        match with_hang_timeout(sandbox.run(format!("echo >> count # {}", "x".repeat(calls_made))))
            .await
        {
            Ok(_) => calls_made += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(error.code(), "AuditFailed", "{error}");
    audit::verify(&log).unwrap();
    let records = audit::read(&log, &Filter::default()).unwrap();
    let calls = records.iter().filter(|record| matches!(record.event(), audit::Event::Call { .. }));
    assert!(calls_made > 0 && calls.count() == calls_made);

    // The refused call did not run, and calls resume once there is room.
    fs::remove_file(disk.join("ballast")).unwrap();
    assert_eq!(sh(&sandbox, "wc -l < count").await, calls_made.to_string());
    sandbox.close().await.unwrap();
    let verified = audit::verify(&log).unwrap();

    // Once no sandbox has the log open, it can still be read on a completely full disk.
    drop(sandbox);
    fs::write(disk.join("ballast"), vec![0; 2 << 20]).unwrap_err();
    assert_eq!(audit::verify(&log).unwrap().records, verified.records);
}

#[test]
fn under_sqlite() {
    let Some(disk) = small_disk("full_disk::under_sqlite") else { return };
    block_on(fill_under_log(&disk, "log.db"));
}

#[test]
fn under_json_lines() {
    let Some(disk) = small_disk("full_disk::under_json_lines") else { return };
    block_on(fill_under_log(&disk, "log.jsonl"));
}

#[test]
fn under_snapshots() {
    let Some(disk) = small_disk("full_disk::under_snapshots") else { return };
    block_on(async {
        let sandbox = start(builder().snapshot_store(&disk)).await;
        let mut snapshots = Vec::new();
        let error = loop {
            sh(&sandbox, "for n in $(seq 9); do head -c 5000 /dev/urandom > $$-$n; done").await;
            match with_hang_timeout(sandbox.snapshot()).await {
                Ok(snapshot) => snapshots.push(snapshot),
                Err(error) => break error,
            }
        };
        assert_eq!(error.code(), "SnapshotFailed", "{error}");
        let store = SnapshotStore::new(&disk);
        assert_eq!(store.reclaim().await.unwrap(), 0, "the failed one has left files");
        assert_eq!(store.list().await.unwrap(), snapshots);
        for snapshot in &snapshots {
            snapshot.verify().await.unwrap();
        }
        fs::remove_file(disk.join("ballast")).unwrap();
        sandbox.snapshot().await.unwrap().verify().await.unwrap();
        sandbox.restore(&snapshots[0]).await.unwrap();
        assert_eq!(sh(&sandbox, "ls | wc -l").await, "9");
    });
}
