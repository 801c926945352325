//! A thousand calls at once in a sandbox with no cgroup, compared with the same in a sandbox that
//! has one.
//!
//! Only root gets a cgroup on every host, so this benchmark needs root. For the side without a
//! cgroup, it starts a copy of its own executable as the user `nobody`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use cagekit::{Level, Protection};
use criterion::Criterion;
use tokio::task::JoinSet;

use crate::support::{self, is_timed, record_times, time};

/// The environment variable that tells the child process which Landlock mode to measure.
const CHILD_MODE_VARIABLE: &str = "CAGEKIT_BENCH_CHILD_MODE";
const NOBODY: u32 = 65_534;

/// In the child process, takes one measurement, prints it and exits. Otherwise does nothing.
pub(crate) fn run_if_child() {
    if let Ok(mode) = std::env::var(CHILD_MODE_VARIABLE) {
        println!("{}", calls_at_once(&mode, Level::Approximate).as_secs_f64());
        std::process::exit(0);
    }
}

fn calls_at_once(mode: &str, memory_level: Level) -> Duration {
    let runtime = support::runtime();
    let builder = cagekit::builder().backend("landlock").landlock_mode(mode).processes(4096);
    let sandbox = runtime.block_on(builder.start()).unwrap();
    assert_eq!(sandbox.enforcement().get(Protection::Memory).level, memory_level);
    let all_calls = async {
        let mut calls = JoinSet::new();
        for _ in 0..1000 {
            calls.spawn(sandbox.run("sleep 0.5").timeout("5s").into_future());
        }
        calls.join_all().await
    };
    let (elapsed, outputs) = time(|| runtime.block_on(all_calls));
    assert!(outputs.into_iter().all(|output| output.unwrap().success()));
    runtime.block_on(sandbox.close()).unwrap();
    elapsed
}

pub(crate) fn all(_: &mut Criterion) {
    if !rustix::process::geteuid().is_root() {
        println!("1,000 calls at once: skipped, since its peer needs root's cgroup\n");
        return;
    }

    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let executable = folder.path().join("benchmark");
    std::fs::copy(std::env::current_exe().unwrap(), &executable).unwrap();
    let without_a_cgroup = |mode| {
        let mut command = Command::new(&executable);
        command
            .env_clear()
            .env(CHILD_MODE_VARIABLE, mode)
            .current_dir(&folder)
            .uid(NOBODY)
            .gid(NOBODY);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        Duration::from_secs_f64(String::from_utf8(output.stdout).unwrap().trim().parse().unwrap())
    };

    let names = [
        ("namespaced", "1,000 calls at once with no cgroup"),
        ("bare", "Bare mode: 1,000 calls at once with no cgroup"),
    ];
    for (mode, name) in names {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        let rounds = if is_timed() { 7 } else { 1 };
        for _ in 0..rounds {
            ours.push(without_a_cgroup(mode));
            theirs.push(calls_at_once(mode, Level::Enforced));
        }
        record_times(name, ours, ("with a cgroup", theirs));
    }
}
