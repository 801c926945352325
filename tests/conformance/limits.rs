//! Memory, processes, disk and CPU. Every hog here is bounded, except a fork bomb that runs only
//! after its sandbox has refused a bounded one.

use cagekit::{Level, Limit, Protection, SandboxHandle};

use crate::support::*;

/// Touches this many MiB, and holds them long enough for a sampled limit to notice.
fn hog(mebibytes: u32) -> String {
    format!(
        "python3 -c 'import time; held = [b\"x\" * 2**20 for _ in range({mebibytes})]; \
         time.sleep(1); print(\"held\")'"
    )
}

/// Holds them until it is killed, however late the sample comes.
fn doomed_hog(mebibytes: u32) -> String {
    hog(mebibytes).replace("sleep(1)", "sleep(60)")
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
    assert_eq!(
        (killed.limit, killed.exit_code, &*killed.stdout_text()),
        (Some(Limit::Memory), 137, "")
    );

    let hidden = sandbox.run(format!("{} | cat", doomed_hog(128))).await.unwrap();
    assert_eq!((hidden.limit, hidden.exit_code, hidden.success()), (Some(Limit::Memory), 0, false));
    assert_next_call_works(&sandbox).await;
    assert_eq!(sh(&start(builder().memory("512MiB")).await, &hog(256)).await, "held");
}

#[tokio::test]
async fn private_files_count_against_memory() {
    let sandbox = start(builder().memory("160MiB").disk("120MiB")).await;
    if is_bare() {
        // They lie on the host's disk.
        return assert_eq!(sandbox.enforcement().get(Protection::Disk).level, Level::Approximate);
    }
    assert_eq!(sh(&sandbox, &hog(80)).await, "held");
    sh(
        &sandbox,
        "head -c 60000000 /dev/zero > big; head -c 22000000 /dev/zero | tee ~/big > /tmp/big",
    )
    .await;
    assert_eq!(sandbox.run(doomed_hog(80)).await.unwrap().limit, Some(Limit::Memory));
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
    if sandbox.enforcement().get(Protection::Processes).level == Level::Approximate && is_bare() {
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
        assert!(
            (output.exit_code == 1 || is_bare()) && output.limit == Some(Limit::Disk),
            "{folder}: {output:?}"
        );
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
    assert!(
        (output.exit_code != 0 || is_bare()) && output.limit == Some(Limit::Disk),
        "{output:?}"
    );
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
        if !is("gvisor") {
            assert_eq!(sh(&sandbox, "nproc").await, "1");
            assert_contained(&sandbox, &["os.sched_setaffinity(0, range(1024))"]).await;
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
                let mechanism = match is("gvisor") && limit == Protection::Processes {
                    true => "by RLIMIT_NPROC".to_owned(),
                    false => format!("by cgroup {version}"),
                };
                assert!(status.detail.contains(&mechanism), "{status:?}");
            }
        }
        Err(_) => assert_ne!(memory.level, Level::Absent),
    }
}

#[tokio::test]
async fn a_hog_cannot_hide_by_ending_its_first_thread() {
    let code = "
import ctypes, threading, time
def hog():
    time.sleep(0.2); held = [b'x' * 2**20 for _ in range(128)]; time.sleep(60); print('held')
threading.Thread(target=hog).start()
ctypes.CDLL(None).pthread_exit(None)";
    let sandbox = start(builder().memory("96MiB")).await;
    let output = sandbox.run(["python3", "-c", code]).await.unwrap();
    assert!(output.limit == Some(Limit::Memory) && output.stdout.is_empty(), "{output:?}");
}
