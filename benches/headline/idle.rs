//! 2,000 sandboxes in one process, each of which has run a command.

use std::fs;
use std::time::Duration;

use criterion::Criterion;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{self, field, is_timed, record_amount, record_times, run, time, used_kib};

const IDLE_TIME: Duration = Duration::from_secs(5);

/// The total processor time of the tasks in a `/proc` folder whose `status` file `is_selected`
/// accepts.
fn cpu_nanoseconds(folder: &str, is_selected: impl Fn(String) -> bool) -> f64 {
    let tasks = fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
    let selected =
        tasks.filter(|task| fs::read_to_string(task.join("status")).is_ok_and(&is_selected));
    selected.map(|task| field(task.join("schedstat").to_str().unwrap(), "")).sum()
}

fn host_nanoseconds() -> f64 {
    cpu_nanoseconds("/proc/self/task", |_| true)
}

fn guests_nanoseconds() -> f64 {
    cpu_nanoseconds("/proc", |status| status.contains(&format!("PPid:\t{}\n", std::process::id())))
}

fn measure() {
    let (count, idle_time) = if is_timed() { (2000, IDLE_TIME) } else { (20, Duration::ZERO) };
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let runtime = support::runtime();
    let builder = cagekit::builder().backend("landlock");
    let pause = |time| runtime.block_on(async { tokio::time::sleep(time).await });
    pause(idle_time);

    let memory = used_kib();
    let threads = field("/proc/self/status", "Threads:");
    let start = |_| {
        let (elapsed, sandbox) = time(|| runtime.block_on(builder.start()).unwrap());
        runtime.block_on(run(&sandbox));
        (elapsed, sandbox)
    };
    let (times, sandboxes): (Vec<_>, Vec<_>) = (0..count).map(start).unzip();
    let first = times[..count / 20].to_vec();
    let last = times[count - count / 20..].to_vec();
    record_times("The last 100 of 2,000 starts", last, ("the first 100", first));
    record_amount(
        "Memory for each idle sandbox, MiB",
        (used_kib() - memory) / 1024.0 / count as f64,
    );

    // The launcher and tokio's idle threads end within 10 s, and take their processor time with them.
    pause(3 * idle_time);
    record_amount(
        "Threads added by 2,000 idle sandboxes",
        field("/proc/self/status", "Threads:") - threads,
    );
    let guests = guests_nanoseconds();
    // Sleep first: the kernel updates a running thread's processor time when it sleeps.
    pause(Duration::from_millis(1));
    let host = host_nanoseconds();
    pause(idle_time);
    let busy = host_nanoseconds() - host + guests_nanoseconds() - guests;
    record_amount("Processor time of 2,000 in 5 idle seconds, ms", busy / 1e6);

    for sandbox in &sandboxes {
        runtime.block_on(sandbox.close()).unwrap();
    }
}

pub(crate) fn all(criterion: &mut Criterion) {
    support::once(criterion, "Idle sandboxes", measure);
}
