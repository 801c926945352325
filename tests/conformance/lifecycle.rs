//! The end of a sandbox: closing it, dropping it, and the death of its guest, its runtime or the
//! host process.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use cagekit::SandboxHandle;

use crate::support::*;

/// The host's resources that a sandbox could leak.
#[derive(Debug, PartialEq)]
struct HeldResources {
    descriptors: usize,
    processes: BTreeSet<u32>,
    cgroups: Vec<String>,
}

/// Returns the cgroups that the process `pid` has created for its sandboxes.
fn cgroups_of(pid: u32) -> Vec<String> {
    let mut find = std::process::Command::new("find");
    let found =
        find.args(["/sys/fs/cgroup", "-name", &format!("cagekit-*.{pid}.*")]).output().unwrap();
    String::from_utf8(found.stdout).unwrap().lines().map(str::to_owned).collect()
}

/// Starts a sandbox with a background process in it.
async fn busy_sandbox() -> SandboxHandle {
    let sandbox = sandbox().await;
    sh(&sandbox, "setsid sleep 2000 &").await;
    sandbox
}

#[tokio::test]
async fn closing_fails_every_call_and_can_be_repeated() {
    let sandbox = sandbox().await;
    let process = sandbox.spawn("sleep 2006").await.unwrap();
    let run = tokio::spawn(sandbox.run("sleep 2006").into_future());
    await_processes(&sandbox, "sleep 2006", 2).await;
    let (first, second) = tokio::join!(sandbox.close(), sandbox.close());
    first.unwrap();
    second.unwrap();
    sandbox.close().await.unwrap();

    let errors = [
        run.await.unwrap().err(),
        process.wait().await.err(),
        sandbox.run("true").await.err(),
        sandbox.files().read("x").await.err(),
        sandbox.call_tool("file_list", "{}").await.err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().code()), ["SandboxClosed"; 5]);
}

#[tokio::test]
async fn a_call_that_outlives_the_handle_keeps_the_interpreters_running() {
    let sandbox = sandbox().await;
    let cell = sandbox.run_code("import os; os.getpid()").await.unwrap();
    let is_interpreter_alive = sandbox.run(format!("sleep 0.2; kill -0 {}", cell.value.unwrap()));
    drop(sandbox);
    assert!(is_interpreter_alive.await.unwrap().success());
}

#[tokio::test]
async fn nothing_is_left_however_a_sandbox_ends() {
    needs!(InThisProcess);
    if rerun_role().is_none() {
        assert_passes(rerun("lifecycle::nothing_is_left_however_a_sandbox_ends", "alone", &[]));
        return;
    }

    let pid = std::process::id();
    let held = || HeldResources {
        descriptors: std::fs::read_dir("/proc/self/fd").unwrap().count(),
        processes: descendants(pid),
        cgroups: cgroups_of(pid),
    };
    busy_sandbox().await.close().await.unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    let before = held();
    assert!(before.processes.is_empty() && before.cgroups.is_empty(), "{before:?}");

    let sandbox = busy_sandbox().await;
    assert_ne!(held(), before);
    let clone = sandbox.clone();
    drop(sandbox);
    assert_eq!(sh(&clone, "echo alive").await, "alive");
    drop(clone);
    eventually("a dropped sandbox is cleaned up", async || held() == before).await;

    builder().file("/usr/file", "").start().await.unwrap_err();
    builder().mount(cagekit::Mount::new("/usr").at("/etc/passwd/below")).start().await.unwrap_err();
    for microseconds in [0, 500, 1500, 3000, 6000] {
        let _ = tokio::time::timeout(Duration::from_micros(microseconds), builder().start()).await;
    }
    eventually("failed and cancelled starts are cleaned up", async || held() == before).await;
}

#[tokio::test]
async fn a_killed_host_leaves_nothing_running_and_the_next_one_sweeps() {
    needs!(OnThisMachine);
    const NAME: &str = "lifecycle::a_killed_host_leaves_nothing_running_and_the_next_one_sweeps";
    match rerun_role().as_deref() {
        Some("doomed") => {
            let sandbox = busy_sandbox().await;
            // A forked copy keeps the stream open after this process has died.
            let fork_pid = fork(|| drop(std::io::stdin().read_line(&mut String::new())));
            println!("\nready {fork_pid} {}", sandbox.id());
            tokio::time::sleep(HANG_TIMEOUT).await;
            return;
        }
        Some(_) => {
            sandbox().await.close().await.unwrap();
            return;
        }
        None => {}
    }

    let survivor = sandbox().await;
    let mut host =
        rerun(NAME, "doomed", &[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let _stdin_that_blocks_the_fork = host.stdin.take();
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
    let ready = lines.find_map(|line| Some(line.unwrap().strip_prefix("ready ")?.to_owned()));
    let (fork_pid, id) = ready.as_ref().and_then(|ready| ready.split_once(' ')).unwrap();
    let fork_pid: u32 = fork_pid.parse().unwrap();
    let mut sandbox_processes = descendants(host.id());
    assert!(sandbox_processes.remove(&fork_pid));

    let is_running =
        if has(Container) { !container_id(id).is_empty() } else { !sandbox_processes.is_empty() };
    assert!(is_running);

    host.kill().unwrap();
    host.wait().unwrap();
    eventually("the sandbox's processes die", async || {
        sandbox_processes.iter().all(|&pid| is_dead(pid))
    })
    .await;
    assert!(!is_dead(fork_pid));

    assert_passes(rerun(NAME, "next", &[]));
    assert_eq!(cgroups_of(host.id()), [""; 0]);
    eventually("the container is removed", async || !has(Container) || container_id(id).is_empty())
        .await;
    assert_eq!(sh(&survivor, "echo untouched").await, "untouched");
}

#[tokio::test]
async fn a_sandbox_whose_guest_dies_is_lost() {
    needs!(InThisProcess);
    needs!(OnThisMachine);
    if rerun_role().is_none() {
        assert_passes(rerun("lifecycle::a_sandbox_whose_guest_dies_is_lost", "alone", &[]));
        return;
    }

    let sandbox = sandbox().await;
    let sandbox_processes = descendants(std::process::id());
    let run = tokio::spawn(sandbox.run("sleep 2007").into_future());
    await_processes(&sandbox, "sleep 2007", 1).await;
    for pid in
        sandbox_processes.into_iter().filter_map(|pid| rustix::process::Pid::from_raw(pid as i32))
    {
        // Ignore errors, because killing the first process may end the others too.
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
    }

    if has(Container) {
        docker(&["kill", &container_id(sandbox.id())]);
    }
    assert_eq!(run.await.unwrap().unwrap_err().code(), "SandboxLost");
    assert_eq!(sandbox.files().list(".").await.unwrap_err().code(), "SandboxLost");
    sandbox.close().await.unwrap();
}

#[test]
fn a_sandbox_outlives_the_thread_that_started_it_but_not_the_runtime() {
    needs!(InThisProcess);
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.thread_keep_alive(Duration::from_millis(1)).enable_all().build().unwrap()
    };
    let first = runtime();
    let sandbox =
        std::thread::scope(|scope| scope.spawn(|| first.block_on(sandbox())).join().unwrap());
    assert_eq!(first.block_on(sh(&sandbox, "sleep 0.2; echo alive")), "alive");
    drop(first);
    assert_eq!(
        runtime().block_on(sandbox.run("true").into_future()).unwrap_err().code(),
        "SandboxLost"
    );
}

#[tokio::test]
async fn a_forked_copy_of_the_host_cannot_disturb_the_sandbox() {
    if rerun_role().is_none() {
        assert_passes(rerun(
            "lifecycle::a_forked_copy_of_the_host_cannot_disturb_the_sandbox",
            "alone",
            &[],
        ));
        return;
    }

    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("audit.jsonl");
    let sandbox = start(builder().audit(&log)).await;
    let mut held = Some((sandbox.spawn("read line; echo $line > heard").await.unwrap(), sandbox));
    let fork_pid = rustix::process::Pid::from_raw(fork(|| drop(held.take())) as i32);
    let (_, status) =
        rustix::process::waitpid(fork_pid, rustix::process::WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));

    let (mut process, sandbox) = held.unwrap();
    process.write("still here\n").await.unwrap();
    process.wait().await.unwrap();
    assert_eq!(sh(&sandbox, "cat heard").await, "still here");
    assert!(!read(&log).contains("\"closed\""));
}
