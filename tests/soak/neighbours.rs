//! Runs a hostile sandbox beside an honest one and a timer, all on one thread of the host.

use std::time::{Duration, Instant};

use cagekit::{Limit, SandboxHandle};

use crate::calls::checked_call;
use crate::plan::*;
use crate::support::*;

const FORK_BOMB: &str =
    "import os\nwhile True:\n  try: os.fork() or os.setsid()\n  except OSError: pass";
const MEMORY_HOG: &str =
    "while :; do python3 -c 'held = []\nwhile True: held.append(b\"x\" * 2**20)'; done";

/// Starts a sandbox, and checks with bounded attacks that its limits hold, before anything
/// unbounded runs in it.
async fn sandbox_with_proven_limits() -> SandboxHandle {
    let sandbox = start(builder().memory("128MiB").processes(24).max_output("1MiB")).await;
    let hog = "import time; held = [b'x' * 2**20 for _ in range(160)]; time.sleep(60)";
    assert_eq!(sandbox.run(["python3", "-c", hog]).await.unwrap().limit, Some(Limit::Memory));
    let forks = sandbox.run("for _ in $(seq 50); do sleep 2000 & done").await.unwrap();
    assert!(forks.limit == Some(Limit::Processes) && forks.exit_code != 0, "{forks:?}");
    sandbox
}

async fn run_beside_honest_sandbox(name: &str, argv: &[&str]) {
    let hostile = sandbox_with_proven_limits().await;
    let honest = sandbox().await;
    let duration = Duration::from_secs(count_for_run([1, 10], [1, 10]) as u64);
    let mut calls = 0;
    let mut longest_stall = Duration::ZERO;
    let attack = hostile.run(argv).timeout(duration).into_future();
    let working = async {
        let began = Instant::now();
        while calls == 0 || began.elapsed() < duration {
            checked_call(&honest, calls, &mut seeded_rng(calls)).await.unwrap();
            calls += 1;
        }
    };
    let ticking = async {
        loop {
            let began = Instant::now();
            tokio::time::sleep(Duration::from_millis(1)).await;
            longest_stall = longest_stall.max(began.elapsed());
        }
    };
    let ended = tokio::select! {
        (ended, ()) = with_hang_timeout(async { tokio::join!(attack, working) }) => ended.unwrap(),
        never = ticking => never,
    };
    // On Docker and gVisor, the memory limit may end the hog's whole sandbox.
    assert!(ended.timed_out || ended.limit.is_some(), "{ended:?}");
    hostile.close().await.unwrap();
    honest.close().await.unwrap();
    println!(
        "beside {name}: {calls} right calls in {duration:?}; the longest tick took {longest_stall:.0?}"
    );
}

#[tokio::test]
async fn are_unharmed() {
    run_beside_honest_sandbox("a fork bomb", &["python3", "-c", FORK_BOMB]).await;
    run_beside_honest_sandbox("a memory hog", &["sh", "-c", MEMORY_HOG]).await;
    run_beside_honest_sandbox("a flood", &["sh", "-c", "yes & yes >&2"]).await;
}
