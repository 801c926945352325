//! Many calls and many sandboxes, with one in five cancelled at a random moment.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use crate::calls::checked_call;
use crate::census::{Census, heap_kib};
use crate::plan::*;
use crate::support::*;

/// Tables keep the size that a burst gave them. A leak of 110 bytes a cycle, or 11 a call, would
/// exceed this in the full form.
const HEAP_SLACK_KIB: usize = 1024;

/// Runs the jobs, and gives how many were cut short. `lasts` is about as long as one takes.
async fn at_once<F: Future<Output = ()> + Send + 'static>(
    (jobs, width): (Range<usize>, usize),
    lasts: Duration,
    work: impl Fn(usize) -> F,
) -> usize {
    let attempt = |job: usize| {
        let (mut dice, work) = (dice(!job), work(job));
        let limit = if dice.u32(..5) == 0 { moment(&mut dice, lasts) } else { Duration::MAX };
        tokio::spawn(without_a_hang(
            async move { tokio::time::timeout(limit, work).await.is_err() },
        ))
    };
    let outcomes = stream::iter(jobs).map(attempt).buffer_unordered(width);
    outcomes.fold(0, async |cancelled, outcome| cancelled + usize::from(outcome.unwrap())).await
}

/// A tenth comes first, after which the heap should not grow.
async fn leaves_nothing(what: &str, count: usize, round: impl AsyncFn(Range<usize>) -> usize) {
    let (census, began) = (Census::begin().await, Instant::now());
    let mut cancelled = round(0..count / 10).await;
    census.assert_it_returns().await;
    let before = heap_kib();
    cancelled += round(count / 10..count).await;
    census.assert_it_returns().await;
    let (after, taken) = (heap_kib(), began.elapsed());
    println!("{count} {what}, {cancelled} cancelled, in {taken:.0?}; heap {before} to {after} KiB");
    assert!(cancelled > 0 && after < before + HEAP_SLACK_KIB);
}

#[test]
fn calls() {
    let count = amount([2000, 100_000], [200, if has(FastProcesses) { 10_000 } else { 2000 }]);
    block_on(leaves_nothing("calls", count, async |jobs| {
        let sandboxes = Arc::new([sandbox().await, sandbox().await]);
        let cancelled = at_once((jobs, 64), Duration::from_millis(100), |job| {
            let sandboxes = Arc::clone(&sandboxes);
            async move { checked_call(&sandboxes[job % 2], job, &mut dice(job)).await.unwrap() }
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
    let (count, width) = (amount([300, 10_000], [30, 300]), amount([64, 64], [8, 64]));
    let lasts = Duration::from_millis(if has(FastStart) { 10 } else { 300 }) * width as u32;
    block_on(leaves_nothing("cycles", count, async |jobs| {
        let cycle = async |job| {
            let (sandbox, mut dice) = (sandbox().await, dice(job));
            sh(&sandbox, "sleep 2000 &").await;
            checked_call(&sandbox, job, &mut dice).await.unwrap();
            // The rest are only dropped.
            if dice.u32(..4) > 0 {
                sandbox.close().await.unwrap();
            }
        };
        at_once((jobs, width), lasts, cycle).await
    }));
}
