//! A hostile sandbox, beside an honest one and a clock, all on one thread of the host.

use std::time::{Duration, Instant};

use cagekit::{Limit, SandboxHandle};

use crate::calls::checked_call;
use crate::plan::*;
use crate::support::*;

const BOMB: &str =
    "import os\nwhile True:\n  try: os.fork() or os.setsid()\n  except OSError: pass";
const HOG: &str =
    "while :; do python3 -c 'held = []\nwhile True: held.append(b\"x\" * 2**20)'; done";

/// Bounded attempts show that the limits hold, before anything unbounded runs.
async fn with_proven_limits() -> SandboxHandle {
    let sandbox = start(builder().memory("128MiB").processes(24).max_output("1MiB")).await;
    let hog = "import time; held = [b'x' * 2**20 for _ in range(160)]; time.sleep(60)";
    assert_eq!(sandbox.run(["python3", "-c", hog]).await.unwrap().limit, Some(Limit::Memory));
    let forks = sandbox.run("for _ in $(seq 50); do sleep 2000 & done").await.unwrap();
    assert!(forks.limit == Some(Limit::Processes) && forks.exit_code != 0, "{forks:?}");
    sandbox
}

async fn beside(name: &str, argv: &[&str]) {
    let (hostile, honest) = (with_proven_limits().await, sandbox().await);
    let lasts = Duration::from_secs(amount([1, 10], [1, 10]) as u64);
    let (mut calls, mut longest_stall) = (0, Duration::ZERO);
    let attack = hostile.run(argv).timeout(lasts).into_future();
    let working = async {
        let began = Instant::now();
        while calls == 0 || began.elapsed() < lasts {
            checked_call(&honest, calls, &mut dice(calls)).await.unwrap();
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
        (ended, ()) = without_a_hang(async { tokio::join!(attack, working) }) => ended.unwrap(),
        never = ticking => never,
    };
    // On Docker and gVisor, the memory limit may end the hog's whole sandbox.
    assert!(ended.timed_out || ended.limit.is_some(), "{ended:?}");
    hostile.close().await.and(honest.close().await).unwrap();
    println!(
        "beside {name}: {calls} right calls in {lasts:?}; the longest tick took {longest_stall:.0?}"
    );
}

#[tokio::test]
async fn are_unharmed() {
    beside("a fork bomb", &["python3", "-c", BOMB]).await;
    beside("a memory hog", &["sh", "-c", HOG]).await;
    beside("a flood", &["sh", "-c", "yes & yes >&2"]).await;
}
