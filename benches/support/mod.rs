//! Times cagekit and a peer in one run.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cagekit::{SandboxHandle, Value, json};
use criterion::{Criterion, SamplingMode};
use tokio::runtime::Runtime;

pub(crate) const SCRIPT: [&str; 3] = ["/bin/sh", "-c", "true"];

/// The file in which `scripts/bench` collects every sample.
const RESULTS: &str = "CAGEKIT_BENCH_RESULTS";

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
    move || time(&mut work).0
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

    if was_chosen && is_timed() {
        let (mut our_times, mut peer_times) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            time_block(&mut ours, &mut our_times);
            time_block(&mut peer, &mut peer_times);
        }
        record_times(name, our_times, (peer_name, peer_times));
    }
}

/// Otherwise it is `cargo test`, which only checks that each side runs.
pub(crate) fn is_timed() -> bool {
    std::env::var_os(RESULTS).is_some() || std::env::args().any(|argument| argument == "--bench")
}

pub(crate) fn record_times(name: &str, ours: Vec<Duration>, (peer, theirs): (&str, Vec<Duration>)) {
    let seconds = |times: &[Duration]| Vec::from_iter(times.iter().map(Duration::as_secs_f64));
    record(
        json!({ "name": name, "ours": seconds(&ours), "peer": peer, "theirs": seconds(&theirs) }),
    );
    let (ours, theirs) = (median(ours), median(theirs));
    let ratio = ours.div_duration_f64(theirs);
    println!("{name}: cagekit {ours:.2?}, {peer} {theirs:.2?}, ratio {ratio:.4}\n");
}

/// For a figure that has no peer.
pub(crate) fn record_amount(name: &str, amount: f64) {
    record(json!({ "name": name, "amount": amount }));
    println!("{name}: {amount:.2}\n");
}

fn record(result: Value) {
    if let Some(path) = std::env::var_os(RESULTS) {
        let mut file = File::options().append(true).create(true).open(path).unwrap();
        file.write_all(format!("{result}\n").as_bytes()).unwrap();
    }
}

/// The number after `key`, in a file such as `/proc/meminfo`.
pub(crate) fn field(file: &str, key: &str) -> f64 {
    let text = std::fs::read_to_string(file).unwrap();
    let rest = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

pub(crate) fn time<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let began = Instant::now();
    let result = work();
    (began.elapsed(), result)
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
