//! Starts and forks that share a snapshot of 10,000 files and 200 MB, compared with `cp -a`.

use std::path::Path;
use std::time::Duration;

use cagekit::{Builder, Snapshot};
use criterion::Criterion;
use tokio::runtime::Runtime;

use crate::support::{self, compare_timed, is_timed, record_amount, time, time_copy_of, used_kib};

const MEBIBYTE: f64 = (1 << 20) as f64;

/// How long the kernel and tokio's idle threads take to give back the memory of earlier work.
const SETTLING_TIME: Duration = Duration::from_secs(11);

/// Takes a snapshot of this many folders of 2 MB, and downloads its files if there is a `copy`.
fn prepare(runtime: &Runtime, store: &Path, folders: usize, copy: Option<&Path>) -> Snapshot {
    runtime.block_on(async {
        let builder = cagekit::builder().snapshot_store(store).memory("8GiB");
        let sandbox = builder.start().await.unwrap();
        sandbox.run(["python3", "-c", &support::fill_script(folders)]).check(true).await.unwrap();
        if let Some(copy) = copy {
            sandbox.files().download(".", copy).await.unwrap();
        }
        let snapshot = sandbox.snapshot().await.unwrap();
        sandbox.close().await.unwrap();
        snapshot
    })
}

fn sharing(snapshot: &Snapshot) -> Builder {
    cagekit::builder().backend("landlock").snapshot(snapshot).copy_on_write(true)
}

fn time_start(runtime: &Runtime, builder: &Builder) -> Duration {
    let (elapsed, sandbox) = time(|| runtime.block_on(builder.start()).unwrap());
    runtime.block_on(sandbox.close()).unwrap();
    elapsed
}

fn used_disk_bytes(folder: &Path) -> f64 {
    rustix::fs::sync();
    let space = rustix::fs::statvfs(folder).unwrap();
    ((space.f_blocks - space.f_bfree) * space.f_frsize) as f64
}

/// Measures what the first sandboxes of a snapshot add to the machine's memory and disk.
fn measure_many(runtime: &Runtime, snapshot: &Snapshot) {
    let count = if is_timed() { 200 } else { 4 };
    let builder = sharing(snapshot);
    let start = || {
        let sandbox = runtime.block_on(builder.start()).unwrap();
        runtime.block_on(sandbox.run("cat 0/0 >> 0/1").check(true).into_future()).unwrap();
        sandbox
    };

    let disk = used_disk_bytes(snapshot.store.folder());
    let (elapsed, first) = time(start);
    record_amount(
        "The first start with `copy_on_write`, which unpacks, ms",
        elapsed.as_secs_f64() * 1e3,
    );
    if is_timed() {
        std::thread::sleep(SETTLING_TIME);
    }
    let memory = used_kib();
    let mut sandboxes: Vec<_> = (1..count).map(|_| start()).collect();
    let each = (used_kib() - memory) / 1024.0 / sandboxes.len() as f64;
    record_amount("Memory for each of 200 sandboxes with `copy_on_write`, MiB", each);
    let all = (used_disk_bytes(snapshot.store.folder()) - disk) / MEBIBYTE;
    record_amount("Disk for all 200, whose snapshot has 191 MiB, MiB", all);

    sandboxes.push(first);
    for sandbox in sandboxes {
        runtime.block_on(sandbox.close()).unwrap();
    }
}

pub(crate) fn all(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let folders = if is_timed() { 100 } else { 1 };
    // The store is on the disk of the cache, which `/tmp` need not be.
    let store = tempfile::tempdir_in(cagekit_link::cache::folder().unwrap()).unwrap();
    let source = tempfile::tempdir_in("/dev/shm").unwrap();
    let snapshot = prepare(&runtime, store.path(), folders, Some(source.path()));
    support::once(criterion, "200 sandboxes", || measure_many(&runtime, &snapshot));

    let builder = sharing(&snapshot);
    let start = || time_start(&runtime, &builder);
    let copy = || time_copy_of(source.path());
    compare_timed(criterion, "A start with `copy_on_write`", start, ("cp -a", copy));

    let parent = runtime.block_on(builder.start()).unwrap();
    let change_each_folder = parent.run("for folder in *; do echo >> $folder/7; done").check(true);
    runtime.block_on(change_each_folder.into_future()).unwrap();
    let fork = || {
        let (elapsed, fork) = time(|| runtime.block_on(parent.fork()).unwrap());
        runtime.block_on(fork.close()).unwrap();
        elapsed
    };
    compare_timed(criterion, "A fork after 100 changes", fork, ("cp -a", copy));
    runtime.block_on(parent.close()).unwrap();

    let large = prepare(&runtime, store.path(), 10 * folders, None);
    let large_builder = sharing(&large);
    let start_large = || time_start(&runtime, &large_builder);
    start_large();
    let peer = ("the smaller snapshot", start);
    compare_timed(criterion, "The same from ten times the files", start_large, peer);

    for snapshot in [snapshot, large] {
        runtime.block_on(snapshot.delete()).unwrap();
    }
}
