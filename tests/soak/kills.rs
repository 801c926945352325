//! Kills the host and the guest with SIGKILL at random moments. `tests/docker` kills the daemon.

use std::collections::{BTreeSet, HashSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use cagekit::audit::{self, Event, Filter};
use cagekit::{SandboxHandle, SnapshotStore};
use futures_util::future::join_all;
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::calls::checked_call;
use crate::plan::*;
use crate::resources::ResourceCounts;
use crate::support::*;

const LOGS: [&str; 2] = ["log.db", "log.jsonl"];

/// Starts, uses and closes sandboxes, and prints each command and snapshot that has succeeded.
async fn work_until_killed(folder: &Path, log: &str) {
    loop {
        let sandbox =
            start(builder().audit(folder.join(log)).snapshot_store(folder.join("store"))).await;
        for step in 0..3 {
            let script =
                format!("setsid sleep 2000 & head -c 99999 /dev/urandom > {}-{step}", sandbox.id());
            sh(&sandbox, &script).await;
            println!("\nran {script}");
            println!("\nkept {}", sandbox.snapshot().await.unwrap().id);
        }
        sandbox.close().await.unwrap();
    }
}

fn commands_with_an_outcome(log: &Path) -> HashSet<String> {
    audit::verify(log).unwrap();
    let records = audit::read(log, &Filter::default()).unwrap();
    let command = |record: &audit::Record| {
        let Event::Outcome { call, .. } = record.event() else { return None };
        let Event::Call { arguments, .. } = records[*call as usize - 1].event() else { panic!() };
        arguments["command"].as_str().map(str::to_owned)
    };
    records.iter().filter_map(command).collect()
}

/// Waits for all the processes of a killed host to end. This process is a subreaper, so it inherits
/// them.
async fn reap_orphans() {
    let reap = || while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {};
    eventually("all that it started ends", async || {
        reap();
        descendants(std::process::id()).is_empty()
    })
    .await;
}

#[test]
fn the_host() {
    match rerun_role().as_deref() {
        Some("next") => block_on(async { sandbox().await.close().await.unwrap() }),
        Some(folder) => {
            println!("\nbegun");
            block_on(join_all(LOGS.map(|log| work_until_killed(folder.as_ref(), log))));
        }
        None => block_on(kill_hosts()),
    }
}

async fn kill_hosts() {
    let baseline = ResourceCounts::baseline().await;
    let folder = untracked_folder();
    let mut printed = Vec::new();
    let rounds = count_for_run([10, 200], [3, 30]);
    let max_delay_ms = if has(FastStart) { 300 } else { 3000 };
    process::set_child_subreaper(Some(process::getpid())).unwrap();
    for round in 0..rounds {
        let mut host = rerun("kills::the_host", folder.path().to_str().unwrap(), &[]);
        let mut host = host.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(host.stdout.take().unwrap()).lines().map(Result::unwrap);
        // Every other host is killed only after its first snapshot, so that it has something to
        // lose.
        let awaited = ["kept", "begun"][round % 2];
        while !printed.push_mut(lines.next().unwrap()).starts_with(awaited) {}
        std::thread::sleep(random_delay(
            &mut seeded_rng(round),
            Duration::from_millis(max_delay_ms),
        ));
        host.kill().unwrap();
        assert_eq!(host.wait().unwrap().code(), None, "it ended by itself");
        reap_orphans().await;
        printed.extend(lines);
    }
    process::set_child_subreaper(None).unwrap();
    // A new process cleans up after the killed hosts. That is done twice, because the daemon may
    // still be creating a container for the last host.
    for _ in 0..2 {
        assert_passes(rerun("kills::the_host", "next", &[]));
    }
    baseline.assert_nothing_leaked().await;

    let logs = LOGS.map(|log| folder.path().join(log)).into_iter().filter(|log| log.exists());
    let recorded: HashSet<_> = logs.flat_map(|log| commands_with_an_outcome(&log)).collect();
    let lines_with_prefix =
        |prefix| printed.iter().filter_map(|line| line.strip_prefix(prefix)).collect::<Vec<_>>();
    let commands = lines_with_prefix("ran ");
    let snapshots = lines_with_prefix("kept ");
    for &command in &commands {
        assert!(recorded.contains(command), "{command}");
    }
    let store = SnapshotStore::new(folder.path().join("store"));
    store.reclaim().await.unwrap();
    for id in &snapshots {
        store.get(id).await.unwrap().verify().await.unwrap();
    }
    println!(
        "{rounds} hosts killed; {} calls and {} snapshots intact",
        commands.len(),
        snapshots.len()
    );
}

/// The descendants of `ancestor` that belong to a sandbox. A launcher does not, and outlives it.
fn sandbox_processes(ancestor: u32) -> BTreeSet<u32> {
    let mut processes = descendants(ancestor);
    if has(LandlockRules) && has(OwnProcessList) {
        for launcher in launchers_of(std::process::id()) {
            processes.remove(&launcher);
        }
    }
    processes
}

/// The guest as the host sees it, or a process that it depends on: the broker, or a part of `runsc`.
fn essential_process(sandbox: &SandboxHandle, round: usize) -> Pid {
    let pid = if has(Container) {
        docker(&["inspect", "-f", "{{.State.Pid}}", &container_id(sandbox.id())]).parse().ok()
    } else {
        let is_essential = |pid: &u32| {
            let name = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            name.starts_with(b"cagekit-guest") || name.starts_with(b"runsc-sandbox")
        };
        let essential = sandbox_processes(std::process::id()).into_iter().filter(is_essential);
        seeded_rng(round).choice(essential.collect::<Vec<_>>())
    };
    Pid::from_raw(pid.unwrap() as i32).unwrap()
}

#[test]
fn the_guest() {
    block_on(async {
        let baseline = ResourceCounts::baseline().await;
        let folder = untracked_folder();
        let rounds = count_for_run([20, 500], [3, 50]);
        for round in 0..rounds {
            let sandbox = start(builder().audit(folder.path().join(LOGS[0]))).await;
            let victim = essential_process(&sandbox, round);
            sh(&sandbox, "setsid sleep 2000 &").await;
            let root_pid =
                if has(Container) { victim.as_raw_pid() as u32 } else { std::process::id() };
            let running = sandbox_processes(root_pid);
            assert!(!running.is_empty());
            let calls = (0..4).map(async |worker| {
                // A command that is killed an instant before its guest reports signal 9, and not a
                // lost sandbox.
                loop {
                    let script = format!("echo {worker}; head -c 300000 /dev/zero >&2");
                    match sandbox.run(script).await {
                        Ok(output) if output.success() => assert_eq!(output.stderr.len(), 300_000),
                        Ok(output) => assert_eq!(output.signal, Some(9), "{output:?}"),
                        Err(error) => return error,
                    }
                }
            });
            let killing = async {
                tokio::time::sleep(random_delay(
                    &mut seeded_rng(round),
                    Duration::from_millis(100),
                ))
                .await;
                process::kill_process(victim, Signal::KILL).unwrap();
            };
            for error in with_hang_timeout(async { tokio::join!(join_all(calls), killing).0 }).await
            {
                assert_eq!(error.code(), "SandboxLost", "{error}");
            }
            let next = checked_call(&sandbox, round, &mut seeded_rng(round)).await;
            assert_eq!(next.unwrap_err().code(), "SandboxLost");
            with_hang_timeout(sandbox.close()).await.unwrap();
            eventually("all of it ends", async || running.iter().all(|&pid| is_dead(pid))).await;
        }
        let records = audit::verify(folder.path().join(LOGS[0])).unwrap().records;
        baseline.assert_nothing_leaked().await;
        println!("{rounds} guests killed; {records} records verify");
    });
}
