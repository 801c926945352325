//! Helpers that time cagekit and a *peer* in one run. The peer is whatever a benchmark compares
//! cagekit with, such as bubblewrap or a plain spawn.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub(crate) mod server;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cagekit::{SandboxHandle, Value, json};
use criterion::{Criterion, SamplingMode};
use tokio::runtime::Runtime;

/// The trivial command that both sides run.
pub(crate) const SCRIPT: [&str; 3] = ["/bin/sh", "-c", "true"];

/// The environment variable that names the file in which `scripts/bench` collects every sample.
const RESULTS_VARIABLE: &str = "CAGEKIT_BENCH_RESULTS";

/// In each round, each side runs repeatedly for `BLOCK_TIME`.
const ROUNDS: usize = 20;
const BLOCK_TIME: Duration = Duration::from_millis(150);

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

/// Runs a peer's command the way that a sandbox runs one: with no input, its output collected, and
/// a small environment. The `LD_LIBRARY_PATH` that Cargo sets would slow the peer down.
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

/// Like `compare`, but each side returns its own time, so that it can leave out set-up and
/// clean-up.
pub(crate) fn compare_timed(
    criterion: &mut Criterion,
    name: &str,
    mut ours: impl FnMut() -> Duration,
    (peer_name, mut peer): (&str, impl FnMut() -> Duration),
) {
    let mut is_selected = false;
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(10).warm_up_time(Duration::from_secs(1));
    group.measurement_time(Duration::from_secs(2));
    group.bench_function("cagekit", |bencher| {
        is_selected = true;
        bencher.iter_custom(|count| (0..count).map(|_| ours()).sum());
    });
    group.bench_function(peer_name, |bencher| {
        bencher.iter_custom(|count| (0..count).map(|_| peer()).sum())
    });
    group.finish();

    if is_selected && is_timed() {
        let mut our_times = Vec::new();
        let mut peer_times = Vec::new();
        for _ in 0..ROUNDS {
            time_block(&mut ours, &mut our_times);
            time_block(&mut peer, &mut peer_times);
        }
        record_times(name, our_times, (peer_name, peer_times));
    }
}

/// Whether this is a real benchmark run. If not, it is `cargo test`, which only checks that each
/// side runs.
pub(crate) fn is_timed() -> bool {
    std::env::var_os(RESULTS_VARIABLE).is_some()
        || std::env::args().any(|argument| argument == "--bench")
}

/// Records both sides' samples, and prints the ratio of their medians.
pub(crate) fn record_times(name: &str, ours: Vec<Duration>, (peer, theirs): (&str, Vec<Duration>)) {
    let seconds = |times: &[Duration]| times.iter().map(Duration::as_secs_f64).collect::<Vec<_>>();
    record(
        json!({ "name": name, "ours": seconds(&ours), "peer": peer, "theirs": seconds(&theirs) }),
    );

    let ours = median(ours);
    let theirs = median(theirs);
    let ratio = ours.div_duration_f64(theirs);
    println!("{name}: cagekit {ours:.2?}, {peer} {theirs:.2?}, ratio {ratio:.4}\n");
}

/// Records and prints a figure that has no peer.
pub(crate) fn record_amount(name: &str, amount: f64) {
    record(json!({ "name": name, "amount": amount }));
    println!("{name}: {amount:.2}\n");
}

fn record(result: Value) {
    if let Some(path) = std::env::var_os(RESULTS_VARIABLE) {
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

/// The memory in use on the whole machine, including the kernel's, but not the disk cache. `MemFree` is
/// no help: it lacks the pages that each processor keeps after a large amount has been freed.
pub(crate) fn used_kib() -> f64 {
    let keys =
        ["AnonPages:", "Shmem:", "Slab:", "KernelStack:", "PageTables:", "Percpu:", "VmallocUsed:"];
    keys.into_iter().map(|key| field("/proc/meminfo", key)).sum()
}

/// Runs `measure` once if the benchmark `name` is selected, however often Criterion calls it.
pub(crate) fn once(criterion: &mut Criterion, name: &str, measure: impl FnOnce()) {
    let mut measure = Some(measure);
    criterion.bench_function(name, |bencher| {
        if let Some(measure) = measure.take() {
            measure();
        }
        bencher.iter(|| ());
    });
}

/// A script that writes `folders` folders, each with 100 different files of 20 kB.
pub(crate) fn fill_script(folders: usize) -> String {
    format!(
        "import os\nfor d in range({folders}):\n  os.mkdir(str(d))\n  \
         for f in range(100): open(f'{{d}}/{{f}}', 'wb').write(os.urandom(20000))"
    )
}

/// Times `cp -a` of a folder. The copy is on tmpfs, as a private workspace is.
pub(crate) fn time_copy_of(source: &Path) -> Duration {
    let copy = tempfile::tempdir_in("/dev/shm").unwrap();
    time(|| spawn(Command::new("/bin/cp").arg("-a").args([source, copy.path()]))).0
}

pub(crate) fn time<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}

fn time_block(work: &mut impl FnMut() -> Duration, times: &mut Vec<Duration>) {
    let start = Instant::now();
    while start.elapsed() < BLOCK_TIME {
        times.push(work());
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
