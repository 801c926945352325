//! Stateful code, forks and snapshots on Landlock, and pools on Docker and gVisor.

#![allow(clippy::unwrap_used, clippy::expect_used, missing_docs)]

mod support;

use std::process::Command;
use std::time::{Duration, Instant};

use cagekit::{Builder, SandboxHandle};
use criterion::{Criterion, criterion_group, criterion_main};
use support::{compare, compare_timed, run, spawn, time};

fn code(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let mut peer = Command::new("/usr/bin/python3");
    let sandbox = runtime.block_on(cagekit::builder().start()).unwrap();
    peer.args(["-c", "1+1"]);
    let ours =
        || assert!(runtime.block_on(sandbox.run_code("1+1").into_future()).unwrap().success());
    compare(criterion, "A warm `run_code`", ours, ("python3 -c", || spawn(&mut peer)));
}

fn workspaces(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let store = tempfile::tempdir().unwrap();
    let sandbox =
        runtime.block_on(cagekit::builder().snapshot_store(store.path()).start()).unwrap();
    runtime
        .block_on(
            sandbox.run(["python3", "-c", &support::fill_script(100)]).check(true).into_future(),
        )
        .unwrap();
    let source = tempfile::tempdir_in("/dev/shm").unwrap();
    runtime.block_on(sandbox.files().download(".", &source)).unwrap();

    let fork = || {
        let (elapsed, fork) = time(|| runtime.block_on(sandbox.fork()).unwrap());
        runtime.block_on(fork.close()).unwrap();
        elapsed
    };
    let copy = || support::time_copy_of(source.path());
    compare_timed(criterion, "A fork", fork, ("cp -a", copy));

    let snapshot = || time(|| runtime.block_on(sandbox.snapshot()).unwrap()).0;
    let store = cagekit::SnapshotStore::new(store.path());
    let second = || {
        if runtime.block_on(store.list()).unwrap().is_empty() {
            snapshot();
        }
        runtime.block_on(sandbox.run("echo >> 7/7").into_future()).unwrap();
        snapshot()
    };
    let first = || {
        for stored in runtime.block_on(store.list()).unwrap() {
            runtime.block_on(stored.delete()).unwrap();
        }
        snapshot()
    };
    compare_timed(criterion, "A snapshot after one change", second, ("the first", first));
}

/// Times getting a sandbox and running one command in it.
async fn first_result(
    start: impl Future<Output = cagekit::Result<SandboxHandle>>,
) -> (Duration, SandboxHandle) {
    let start_time = Instant::now();
    let sandbox = start.await.unwrap();
    run(&sandbox).await;
    (start_time.elapsed(), sandbox)
}

fn pool(criterion: &mut Criterion, name: &str, builder: Builder) {
    let runtime = support::runtime();
    let pooled = || {
        runtime.block_on(async {
            let pool = builder.pool(1).await.unwrap();
            let (elapsed, sandbox) = first_result(pool.acquire()).await;
            pool.close().await.unwrap();
            sandbox.close().await.unwrap();
            elapsed
        })
    };
    let cold = || {
        let (elapsed, sandbox) = runtime.block_on(first_result(builder.start()));
        runtime.block_on(sandbox.close()).unwrap();
        elapsed
    };
    compare_timed(
        criterion,
        &format!("{name}: first result from a pool"),
        pooled,
        ("a cold start", cold),
    );
}

fn pools(criterion: &mut Criterion) {
    pool(criterion, "gVisor", cagekit::builder().backend("gvisor"));
    let env_var = |name| std::env::var(name).expect("run it with `scripts/bench`");
    let docker = cagekit::builder().image(env_var("CAGEKIT_TEST_IMAGE"));
    pool(criterion, "Docker", docker.docker_host(env_var("CAGEKIT_TEST_DOCKER_HOST")));
}

criterion_group!(benches, code, workspaces, pools);
criterion_main!(benches);
