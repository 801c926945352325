//! Memory, processes, disk and CPU. Every hog here is bounded, except a fork bomb that runs only
//! after its sandbox has refused a bounded one.

use cagekit::{Level, Limit, Output, Protection, SandboxHandle};

use crate::support::*;

/// A hog that is over the limit must be killed within this many seconds. Samples are at most 0.2 s
/// apart, and the rest is room for a busy machine or an emulated one.
const KILL_WITHIN_SECONDS: u32 = 5;

/// Touches this many MiB, holds them for this many seconds, and then prints `held`.
fn holding(mebibytes: u32, seconds: u32) -> String {
    format!(
        "python3 -c 'import time; held = [b\"x\" * 2**20 for _ in range({mebibytes})]; \
         time.sleep({seconds}); print(\"held\")'"
    )
}

/// A hog that fits. It lasts long enough for a sampled limit to see it.
fn hog(mebibytes: u32) -> String {
    holding(mebibytes, 1)
}

/// A hog that does not fit. It prints only if the kill is late, and its start-up does not count.
fn doomed_hog(mebibytes: u32) -> String {
    holding(mebibytes, KILL_WITHIN_SECONDS)
}

fn assert_killed_in_time(output: &Output) {
    assert_eq!(output.stdout_text(), "", "the hog outlived the limit by {KILL_WITHIN_SECONDS} s");
    assert_eq!(output.limit, Some(Limit::Memory), "{output:?}");
}

/// `failed_write` is the exit code that the command has when one of its writes fails.
fn assert_disk_overflowed(output: &Output, failed_write: i32) {
    assert_eq!(output.limit, Some(Limit::Disk), "{output:?}");
    if has(MemoryBackedDisk) {
        assert_eq!(output.exit_code, failed_write, "{output:?}");
    } else {
        // The command is killed, unless it ends before the next measurement.
        assert!([0, 137].contains(&output.exit_code), "{output:?}");
    }
}

/// Starts up to 100 children, and prints how many it got.
const FORKER: &str = "
import os, signal
for count in range(101):
    try:
        if count == 100 or os.fork() == 0:
            break
    except BlockingIOError:
        print(count, flush=True)
        raise
if count < 100:
    os.closerange(0, 3)
    signal.pause()
print(count)";

async fn assert_next_call_works(sandbox: &SandboxHandle) {
    let output = sandbox.run("echo next | cat | cat").await.unwrap();
    assert!(output.success() && output.stdout == b"next\n", "{output:?}");
}

#[tokio::test]
async fn a_memory_hog_is_killed_and_named() {
    let sandbox = start(builder().memory("96MiB")).await;
    assert_eq!(sh(&sandbox, &hog(32)).await, "held");
    let killed = sandbox.run(doomed_hog(128)).await.unwrap();
    assert_killed_in_time(&killed);
    assert_eq!(killed.exit_code, 137);

    let hidden = sandbox.run(format!("{} | cat", doomed_hog(128))).await.unwrap();
    assert_killed_in_time(&hidden);
    assert_eq!((hidden.exit_code, hidden.success()), (0, false));
    assert_next_call_works(&sandbox).await;
    assert_eq!(sh(&start(builder().memory("512MiB")).await, &hog(256)).await, "held");
}

#[tokio::test]
async fn private_files_count_against_memory() {
    let sandbox = start(builder().memory("160MiB").disk("120MiB")).await;
    if !has(MemoryBackedDisk) {
        // They lie on the host's disk.
        return assert_eq!(sandbox.enforcement().get(Protection::Disk).level, Level::Approximate);
    }
    assert_eq!(sh(&sandbox, &hog(80)).await, "held");
    sh(
        &sandbox,
        "head -c 60000000 /dev/zero > big; head -c 22000000 /dev/zero | tee ~/big > /tmp/big",
    )
    .await;
    assert_killed_in_time(&sandbox.run(doomed_hog(80)).await.unwrap());
}

#[tokio::test]
async fn memory_that_is_only_reserved_or_is_shared_does_not_count() {
    let sandbox = start(builder().memory("128MiB")).await;
    let code = "
import mmap, os, time
reserved = mmap.mmap(-1, 2**36, flags=mmap.MAP_PRIVATE, prot=0)
shared = b'x' * 40 * 2**20
for _ in range(6):
    if os.fork() == 0:
        time.sleep(1); os._exit(0)
print(sum(os.wait()[1] for _ in range(6)))";
    assert_eq!(python(&sandbox, code).await, "0");
}

#[tokio::test]
async fn a_fork_bomb_is_contained_and_named() {
    assert_eq!(python(&sandbox().await, FORKER).await, "100");

    let sandbox = start(builder().processes(32)).await;
    let level = sandbox.enforcement().get(Protection::Processes).level;
    if level == Level::Approximate && !has(ProcessLimitByRlimit) {
        // No fork is refused, so only a bounded tree is tried.
        let tree = sandbox.run("for _ in $(seq 100); do sleep 2000 & done; wait").await.unwrap();
        assert_eq!((tree.limit, tree.exit_code), (Some(Limit::Processes), 137));
        assert_eq!(count_processes(&sandbox, "sleep 2000").await, 0);
        return assert_next_call_works(&sandbox).await;
    }
    let bounded = sandbox.run(["python3", "-c", FORKER]).await.unwrap();
    let forked: u32 = bounded.stdout_text().trim().parse().unwrap();
    assert!((16..32).contains(&forked) && bounded.limit == Some(Limit::Processes), "{bounded:?}");
    assert_next_call_works(&sandbox).await;

    let bomb = "import os\nwhile True:\n  try: os.fork() or os.setsid()\n  except OSError: pass";
    let run_bomb = |timeout| sandbox.run(["python3", "-c", bomb]).timeout(timeout);
    let mut output = run_bomb("5s").await.unwrap();
    if output.limit.is_none() {
        // Under emulation it may not have begun by then.
        output = run_bomb("30s").await.unwrap();
    }
    assert!(output.timed_out && output.limit == Some(Limit::Processes), "{output:?}");
    // By the time a killed command has its result, not even its zombies are left.
    let children = sh(&sandbox, "cat /proc/[0-9]*/status 2>/dev/null | grep -cx \"PPid:.$PPID\"");
    assert_eq!(children.await, "1");
    assert_next_call_works(&sandbox).await;

    // Left in the background, it is ended once it is in another call's way.
    let background = sandbox.run("python3 -c \"$BOMB\" & echo started").env("BOMB", bomb);
    assert_eq!(background.await.unwrap().stdout_text(), "started\n");
    eventually("the bomb is ended", async || {
        let pythons =
            sandbox.run("grep -ls 'os.fork() [o]r os.setsid' /proc/[0-9]*/cmdline | wc -l").await;
        pythons.is_ok_and(|output| output.stdout == b"0\n" && output.success())
    })
    .await;
    assert_next_call_works(&sandbox).await;
}

#[tokio::test]
async fn a_full_disk_is_named_and_can_be_freed() {
    let sandbox = start(builder().disk("8MiB")).await;
    sh(&sandbox, "head -c 1000000 /dev/zero > fits && rm fits").await;
    for folder in private_folders() {
        let output =
            sandbox.run(format!("head -c 9000000 /dev/zero > {folder}/big")).await.unwrap();
        assert_disk_overflowed(&output, 1);
        assert_next_call_works(&sandbox).await;
        sh(&sandbox, &format!("rm {folder}/big")).await;
    }
    let spread = format!(
        "for f in {}; do head -c {} /dev/zero > $f/x || exit; done",
        private_folders().join(" "),
        10_000_000 / private_folders().len()
    );
    assert_eq!(sandbox.run(spread).await.unwrap().limit, Some(Limit::Disk));
}

#[tokio::test]
async fn a_disk_as_large_as_memory_does_not_cost_the_sandbox_its_life() {
    let sandbox = start(builder().memory("64MiB").disk("64MiB")).await;
    let output = sandbox.run("head -c 100000000 /dev/zero > big").await.unwrap();
    assert_eq!(output.limit, Some(Limit::Disk));
    assert_next_call_works(&sandbox).await;
}

#[tokio::test]
async fn empty_files_are_bounded_too() {
    let sandbox = start(builder().disk("1MiB")).await;
    let output = sandbox.run("seq 5000 | xargs touch 2>/dev/null").await.unwrap();
    assert_disk_overflowed(&output, 123);
}

#[tokio::test]
async fn cpu_time_is_limited() {
    let sandbox = start(builder().cpus(0.2)).await;
    if sandbox.enforcement().get(Protection::Cpus).level == Level::Enforced {
        // A busy machine can only lower this share, so it is no test of speed.
        let share = "
import time
began = last = time.monotonic(); ran = 0
while last < began + 2:
    now = time.monotonic(); ran += (now - last) * (now - last < 0.001); last = now
print(ran / (last - began))";
        assert!(python(&sandbox, share).await.parse::<f64>().unwrap() < 0.3);
    } else {
        assert!(sandbox.enforcement().get(Protection::Cpus).detail.contains("kept on 1 of"));
        // gVisor's processes cannot move it off its cores, whatever they are told.
        if has(VisibleCpuPinning) {
            assert_eq!(sh(&sandbox, "nproc").await, "1");
            assert_contained(&sandbox, &[("os.sched_setaffinity(0, range(1024))", "EPERM")]).await;
        }
    }
    let unlimited = self::sandbox().await;
    assert_eq!(unlimited.enforcement().get(Protection::Cpus).level, Level::Absent);
    assert_eq!(attempts(&unlimited, &["os.sched_setaffinity(0, range(1024))"]).await, ["ok"]);
}

#[tokio::test]
async fn the_report_and_require_tell_the_truth() {
    let sandbox = start(builder().cpus(1)).await;
    for (protection, status) in sandbox.enforcement().iter() {
        assert!(!status.detail.is_empty());
        let required = builder().cpus(1).require([protection]).start().await;
        match required {
            Ok(_) => assert_eq!(status.level, Level::Enforced, "{protection}"),
            Err(error) => {
                assert_eq!((status.level, error.code()), (Level::Approximate, "ConfigError"));
                assert!(error.to_string().contains(&status.detail), "{error}");
            }
        }
    }
    assert_eq!(
        builder().require([Protection::Cpus]).start().await.unwrap_err().code(),
        "ConfigError"
    );

    // Whoever runs the suite may know what this user can have.
    let memory = sandbox.enforcement().get(Protection::Memory);
    match std::env::var("CAGEKIT_TEST_CGROUP").as_deref() {
        Ok("none") => assert_eq!(memory.level, Level::Approximate),
        Ok(version) => {
            for limit in [Protection::Memory, Protection::Cpus, Protection::Processes] {
                let status = sandbox.enforcement().get(limit);
                let mechanism = if limit == Protection::Processes && !has(ProcessLimitByCgroup) {
                    "by RLIMIT_NPROC".to_owned()
                } else {
                    format!("by cgroup {version}")
                };
                assert!(status.detail.contains(&mechanism), "{status:?}");
            }
        }
        Err(_) => assert_ne!(memory.level, Level::Absent),
    }
}

#[tokio::test]
async fn a_hog_cannot_hide_by_ending_its_first_thread() {
    let code = format!(
        "
import ctypes, threading, time
def hog():
    time.sleep(0.2)
    held = [b'x' * 2**20 for _ in range(128)]
    time.sleep({KILL_WITHIN_SECONDS})
    print('held', flush=True)
threading.Thread(target=hog).start()
ctypes.CDLL(None).pthread_exit(None)"
    );
    let sandbox = start(builder().memory("96MiB")).await;
    assert_killed_in_time(&sandbox.run(["python3", "-c", &code]).await.unwrap());
}
