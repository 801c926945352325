//! Many calls and many sandboxes, with one in five cancelled at a random moment.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use crate::calls::checked_call;
use crate::plan::*;
use crate::resources::{ResourceCounts, heap_kib};
use crate::support::*;

/// How much the heap may grow, since tables keep the capacity that a burst gave them. In the full
/// form, a leak of 110 bytes a cycle, or 11 a call, would exceed this.
const HEAP_SLACK_KIB: usize = 1024;

/// Runs the jobs, and returns how many were cancelled. `job_time` is roughly how long one job
/// takes.
async fn run_concurrently<F: Future<Output = ()> + Send + 'static>(
    (jobs, concurrency): (Range<usize>, usize),
    job_time: Duration,
    work: impl Fn(usize) -> F,
) -> usize {
    let attempt = |job: usize| {
        let mut rng = seeded_rng(!job);
        let work = work(job);
        let limit =
            if rng.u32(..5) == 0 { random_delay(&mut rng, job_time) } else { Duration::MAX };
        tokio::spawn(with_hang_timeout(
            async move { tokio::time::timeout(limit, work).await.is_err() },
        ))
    };
    let outcomes = stream::iter(jobs).map(attempt).buffer_unordered(concurrency);
    outcomes.fold(0, async |cancelled, outcome| cancelled + usize::from(outcome.unwrap())).await
}

/// Runs `count` jobs, and asserts that they leak nothing. The first tenth is a warm-up, after which
/// the heap should not grow.
async fn assert_no_leak(what: &str, count: usize, round: impl AsyncFn(Range<usize>) -> usize) {
    let baseline = ResourceCounts::baseline().await;
    let began = Instant::now();
    let mut cancelled = round(0..count / 10).await;
    baseline.assert_nothing_leaked().await;
    let before = heap_kib();
    cancelled += round(count / 10..count).await;
    baseline.assert_nothing_leaked().await;
    let after = heap_kib();
    let elapsed = began.elapsed();
    println!(
        "{count} {what}, {cancelled} cancelled, in {elapsed:.0?}; heap {before} to {after} KiB"
    );
    assert!(cancelled > 0 && after < before + HEAP_SLACK_KIB);
}

#[test]
fn calls() {
    let count =
        count_for_run([2000, 100_000], [200, if has(FastProcesses) { 10_000 } else { 2000 }]);
    block_on(assert_no_leak("calls", count, async |jobs| {
        let sandboxes = Arc::new([sandbox().await, sandbox().await]);
        let cancelled = run_concurrently((jobs, 64), Duration::from_millis(100), |job| {
            let sandboxes = Arc::clone(&sandboxes);
            async move { checked_call(&sandboxes[job % 2], job, &mut seeded_rng(job)).await.unwrap() }
        });
        let cancelled = cancelled.await;
        for sandbox in sandboxes.iter() {
            await_processes(sandbox, "sleep 2000", 0).await;
            let zombies = "grep -ls 'State:.Z' /proc/[0-9]*/status | wc -l";
            if has(OwnProcessList) {
                eventually("no zombie", async || sh(sandbox, zombies).await == "0").await;
            }
            sandbox.close().await.unwrap();
        }
        cancelled
    }));
}

#[test]
fn cycles() {
    let count = count_for_run([300, 10_000], [30, 300]);
    let concurrency = count_for_run([64, 64], [8, 64]);
    let job_time =
        Duration::from_millis(if has(FastStart) { 10 } else { 300 }) * concurrency as u32;
    block_on(assert_no_leak("cycles", count, async |jobs| {
        let cycle = async |job| {
            let sandbox = sandbox().await;
            let mut rng = seeded_rng(job);
            sh(&sandbox, "sleep 2000 &").await;
            checked_call(&sandbox, job, &mut rng).await.unwrap();
            // One sandbox in four is dropped without being closed.
            if rng.u32(..4) > 0 {
                sandbox.close().await.unwrap();
            }
        };
        run_concurrently((jobs, concurrency), job_time, cycle).await
    }));
}
