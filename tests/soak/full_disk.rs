//! A disk that fills under the audit log and under the snapshot store.

use std::fs;
use std::path::{Path, PathBuf};

use cagekit::SnapshotStore;
use cagekit::audit::{self, Filter};

use crate::plan::*;
use crate::support::*;

/// Runs the test again with a tmpfs of its own, of a size that differs each time. There it gives
/// that folder, half of which a file named `ballast` takes.
fn small_disk(test: &str) -> Option<PathBuf> {
    if let Some(folder) = role() {
        return Some(folder.into());
    }
    let rounds = amount([2, 30], [2, 30]);
    for round in 0..rounds {
        let (folder, half) = (own_folder(), dice(round).u32(200..900));
        let path = folder.path().to_str().unwrap();
        let mount = format!(
            "mount -t tmpfs -o size={}k tmpfs \"$0\"; head -c {half}k /dev/zero > \"$0/ballast\"; exec \"$@\"",
            2 * half
        );
        assert_passes(rerun(test, path, &["unshare", "--mount", "sh", "-ec", &mount, path]));
    }
    println!("{rounds} disks filled");
    None
}

async fn fill_under_log(disk: &Path, name: &str) {
    let log = disk.join(name);
    let sandbox = start(builder().audit(&log)).await;
    let mut made = 0;
    let error = loop {
        match without_a_hang(sandbox.run(format!("echo >> count # {}", "x".repeat(made)))).await {
            Ok(_) => made += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(error.code(), "AuditFailed", "{error}");
    audit::verify(&log).unwrap();
    let records = audit::read(&log, &Filter::default()).unwrap();
    let calls = records.iter().filter(|it| matches!(it.event(), audit::Event::Call { .. }));
    assert!(made > 0 && calls.count() == made);

    // The refused call did not run, and calls resume once there is room.
    fs::remove_file(disk.join("ballast")).unwrap();
    assert_eq!(sh(&sandbox, "wc -l < count").await, made.to_string());
    sandbox.close().await.unwrap();
    let whole = audit::verify(&log).unwrap();

    // Nobody has it open now, and it can still be read with no room at all.
    drop(sandbox);
    fs::write(disk.join("ballast"), vec![0; 2 << 20]).unwrap_err();
    assert_eq!(audit::verify(&log).unwrap().records, whole.records);
}

#[test]
fn under_sqlite() {
    small_disk("full_disk::under_sqlite").inspect(|disk| block_on(fill_under_log(disk, "log.db")));
}

#[test]
fn under_json_lines() {
    let disk = small_disk("full_disk::under_json_lines");
    disk.inspect(|disk| block_on(fill_under_log(disk, "log.jsonl")));
}

#[test]
fn under_snapshots() {
    let Some(disk) = small_disk("full_disk::under_snapshots") else { return };
    block_on(async {
        let (sandbox, mut kept) = (start(builder().snapshot_store(&disk)).await, Vec::new());
        let error = loop {
            sh(&sandbox, "for n in $(seq 9); do head -c 5000 /dev/urandom > $$-$n; done").await;
            match without_a_hang(sandbox.snapshot()).await {
                Ok(snapshot) => kept.push(snapshot),
                Err(error) => break error,
            }
        };
        assert_eq!(error.code(), "SnapshotFailed", "{error}");
        let store = SnapshotStore::new(&disk);
        assert_eq!(store.reclaim().await.unwrap(), 0, "the failed one has left files");
        assert_eq!(store.list().await.unwrap(), kept);
        for snapshot in &kept {
            snapshot.verify().await.unwrap();
        }
        fs::remove_file(disk.join("ballast")).unwrap();
        sandbox.snapshot().await.unwrap().verify().await.unwrap();
        sandbox.restore(&kept[0]).await.unwrap();
        assert_eq!(sh(&sandbox, "ls | wc -l").await, "9");
    });
}
