//! Times cagekit and a peer in one run.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cagekit::SandboxHandle;
use criterion::{Criterion, SamplingMode};
use tokio::runtime::Runtime;

pub(crate) const SCRIPT: [&str; 3] = ["/bin/sh", "-c", "true"];

const ROUNDS: usize = 20;
const BLOCK: Duration = Duration::from_millis(150);

pub(crate) fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub(crate) async fn run(sandbox: &SandboxHandle) {
    sandbox.run(SCRIPT[2]).check(true).await.unwrap();
}

pub(crate) fn plain_spawn() -> Command {
    let mut shell = Command::new(SCRIPT[0]);
    shell.args(&SCRIPT[1..]);
    shell
}

/// Runs a peer as a call runs: with no input, its output collected, and a small environment.
/// Cargo's `LD_LIBRARY_PATH` would slow it down.
pub(crate) fn spawn(command: &mut Command) {
    command.env_clear().envs(cagekit::backend::layout::base_env());
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

/// Has criterion measure each side, then prints the ratio of their medians. The ratio comes from
/// blocks that alternate, so that a machine whose speed drifts favours neither.
pub(crate) fn compare(
    criterion: &mut Criterion,
    name: &str,
    ours: impl FnMut(),
    (peer_name, peer): (&str, impl FnMut()),
) {
    compare_timed(criterion, name, timed(ours), (peer_name, timed(peer)));
}

fn timed(mut work: impl FnMut()) -> impl FnMut() -> Duration {
    move || {
        let began = Instant::now();
        work();
        began.elapsed()
    }
}

/// The same for sides that time themselves, to leave out their set-up and clean-up.
pub(crate) fn compare_timed(
    criterion: &mut Criterion,
    name: &str,
    mut ours: impl FnMut() -> Duration,
    (peer_name, mut peer): (&str, impl FnMut() -> Duration),
) {
    let mut was_chosen = false;
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(10).warm_up_time(Duration::from_secs(1));
    group.measurement_time(Duration::from_secs(2));
    group.bench_function("cagekit", |bencher| {
        was_chosen = true;
        bencher.iter_custom(|count| (0..count).map(|_| ours()).sum());
    });
    group.bench_function(peer_name, |bencher| {
        bencher.iter_custom(|count| (0..count).map(|_| peer()).sum())
    });
    group.finish();

    // Without this argument it is `cargo test`, which only checks that each side runs.
    if was_chosen && std::env::args().any(|argument| argument == "--bench") {
        let (mut our_times, mut peer_times) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            time_block(&mut ours, &mut our_times);
            time_block(&mut peer, &mut peer_times);
        }
        let (ours, peer) = (median(our_times), median(peer_times));
        let ratio = ours.div_duration_f64(peer);
        println!("{name}: cagekit {ours:.2?}, {peer_name} {peer:.2?}, ratio {ratio:.4}\n");
    }
}

fn time_block(work: &mut impl FnMut() -> Duration, times: &mut Vec<Duration>) {
    let block = Instant::now();
    while block.elapsed() < BLOCK {
        times.push(work());
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
