//! 2,000 sandboxes in one process, each of which has run a command.

use std::fs;
use std::time::Duration;

use criterion::Criterion;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{self, field, is_timed, record_amount, record_times, run, time};

const WATCH: Duration = Duration::from_secs(5);

/// Of the whole machine, the kernel's own included, less what is only cached from a disk.
fn used_kib() -> f64 {
    let kib = |key| field("/proc/meminfo", key);
    kib("MemTotal:") - kib("MemFree:") - kib("Buffers:") - kib("Cached:") + kib("Shmem:")
}

/// How long the tasks in `folder` whose status `is_meant` have run.
fn nanoseconds(folder: &str, is_meant: impl Fn(String) -> bool) -> f64 {
    let tasks = fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
    let meant = tasks.filter(|task| fs::read_to_string(task.join("status")).is_ok_and(&is_meant));
    meant.map(|task| field(task.join("schedstat").to_str().unwrap(), "")).sum()
}

fn host_nanoseconds() -> f64 {
    nanoseconds("/proc/self/task", |_| true)
}

fn guests_nanoseconds() -> f64 {
    nanoseconds("/proc", |status| status.contains(&format!("PPid:\t{}\n", std::process::id())))
}

fn measure() {
    let (count, watch) = if is_timed() { (2000, WATCH) } else { (20, Duration::ZERO) };
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (runtime, builder) = (support::runtime(), cagekit::builder().backend("landlock"));
    let pause = |time| runtime.block_on(async { tokio::time::sleep(time).await });
    pause(watch);

    let (memory, threads) = (used_kib(), field("/proc/self/status", "Threads:"));
    let start = |_| {
        let (taken, sandbox) = time(|| runtime.block_on(builder.start()).unwrap());
        runtime.block_on(run(&sandbox));
        (taken, sandbox)
    };
    let (times, sandboxes): (Vec<_>, Vec<_>) = (0..count).map(start).unzip();
    let (first, last) = (times[..count / 20].to_vec(), times[count - count / 20..].to_vec());
    record_times("The last 100 of 2,000 starts", last, ("the first 100", first));
    record_amount(
        "Memory for each idle sandbox, MiB",
        (used_kib() - memory) / 1024.0 / count as f64,
    );
    record_amount("Threads added by 2,000", field("/proc/self/status", "Threads:") - threads);

    let guests = guests_nanoseconds();
    // A running thread's count is brought up to date when it sleeps.
    pause(Duration::from_millis(1));
    let host = host_nanoseconds();
    pause(watch);
    let busy = host_nanoseconds() - host + guests_nanoseconds() - guests;
    record_amount("Processor time of 2,000 in 5 idle seconds, ms", busy / 1e6);
    sandboxes.iter().for_each(|sandbox| runtime.block_on(sandbox.close()).unwrap());
}

/// Criterion only chooses it. It is measured once, however often that asks.
pub(crate) fn all(criterion: &mut Criterion) {
    let mut once = Some(measure);
    criterion.bench_function("Idle sandboxes", |bencher| {
        once.take().inspect(|measure| measure());
        bencher.iter(|| ());
    });
}
