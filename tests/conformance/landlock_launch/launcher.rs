//! The launcher, which forks a process's later sandboxes. Each test runs alone in a process, so that it
//! knows which sandbox came from where.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use cagekit::SandboxHandle;
use rustix::process::{Pid, Resource, Rlimit, Signal};

use super::{landlock_builder, with_own_mounts};
use crate::support::*;

/// Runs the test again in a child, and returns true only there.
fn is_alone(test: &str, wrapper: &[&str]) -> bool {
    if rerun_role().is_none() {
        assert_passes(rerun(&format!("landlock_launch::launcher::{test}"), "alone", wrapper));
    }
    rerun_role().is_some()
}

/// Only a launcher's sandbox has a second `/proc` beneath its own.
async fn is_from_launcher(sandbox: &SandboxHandle) -> bool {
    sh(sandbox, "grep -c ' /proc proc ' /proc/mounts").await == "2"
}

/// Starts sandboxes until one comes from a launcher. A slow machine may need a few.
async fn launched_sandbox() -> SandboxHandle {
    let mut launched = None;
    eventually("a launcher starts a sandbox", async || {
        let sandbox = start(landlock_builder()).await;
        launched = is_from_launcher(&sandbox).await.then_some(sandbox);
        launched.is_some()
    })
    .await;
    launched.unwrap()
}

#[tokio::test]
async fn a_later_sandbox_is_like_the_first_which_needs_no_launcher() {
    if !is_alone("a_later_sandbox_is_like_the_first_which_needs_no_launcher", &[]) {
        return;
    }
    let first = start(landlock_builder()).await;
    assert!(!is_from_launcher(&first).await && launchers_of(std::process::id()).is_empty());
    let later = launched_sandbox().await;

    let describe = r"id; hostname; umask; ls /proc/self/fd; cat /proc/self/limits
        grep -E '^(Cap|NoNewPrivs|Seccomp|Groups|Sig(Blk|Ign))' /proc/self/status
        find / -xdev -printf '%p %y %m %l\n' | sort; ls -A /sys/firmware; df --output=size /tmp
        stat -c '%n %a %U' /tmp /var/tmp /dev/shm /workspace ~; cat /etc/passwd /proc/net/fib_trie
        cat /proc/sys/net/ipv4/ip_unprivileged_port_start; head -1 /proc/meminfo
        cut -d' ' -f5,6 /proc/self/mountinfo | grep -v -e ^/sys/firmware -e '^/proc ' | sort";
    // The mark in the limit on resident memory numbers the calls.
    let describe = format!("({describe}) | grep -v resident");
    assert_eq!(sh(&later, &describe).await, sh(&first, &describe).await);
    assert_eq!(later.enforcement().to_string(), first.enforcement().to_string());
}

#[tokio::test]
async fn a_launchers_sandboxes_share_nothing() {
    if !is_alone("a_launchers_sandboxes_share_nothing", &[]) {
        return;
    }
    let (one, other) = (launched_sandbox().await, launched_sandbox().await);
    let namespaces = "readlink /proc/self/ns/user /proc/self/ns/mnt /proc/self/ns/pid \
        /proc/self/ns/net /proc/self/ns/ipc /proc/self/ns/uts /proc/self/ns/cgroup";
    let both = format!("{}\n{}", sh(&one, namespaces).await, sh(&other, namespaces).await);
    assert_eq!(both.lines().collect::<BTreeSet<_>>().len(), 14, "{both}");

    let canaries = "/workspace/canary /tmp/canary /var/tmp/canary /dev/shm/canary ~/canary";
    let count = format!("ls {canaries} 2>/dev/null | wc -l");
    assert_eq!(sh(&one, &format!("touch {canaries}; {count}")).await, "5");
    assert_eq!(sh(&other, &count).await, "0");
    assert_eq!(sh(&launched_sandbox().await, &count).await, "0");

    // These files are the same ones in every sandbox of the launcher.
    let changes =
        ["open('/etc/passwd', 'a')", "os.chmod('/etc/hosts', 0o666)", "os.mkdir('/planted')"];
    for outcome in attempts(&one, &changes).await {
        assert!(matches!(outcome.as_str(), "EROFS" | "EACCES"), "{outcome}");
    }

    // The launcher has its standard streams, its host, `/proc` and the host's list of mounts.
    if let [launcher] = launchers_of(std::process::id())[..]
        && let Ok(descriptors) = std::fs::read_dir(format!("/proc/{launcher}/fd"))
    {
        assert!(descriptors.count() <= 6);
    }
    // A guest has nothing of the launcher's, which only root can see.
    if has(PrivilegedCaller) {
        let launchers = launchers_of(std::process::id());
        let mut guests = descendants(std::process::id());
        guests.retain(|pid| !launchers.contains(pid));
        let host_proc = rustix::fs::stat("/proc").unwrap().st_dev;
        let mut checked = 0;
        for guest in guests {
            for fd in std::fs::read_dir(format!("/proc/{guest}/fd")).into_iter().flatten() {
                let Ok(file) = rustix::fs::stat(fd.unwrap().path()) else { continue };
                assert_ne!(file.st_dev, host_proc);
                checked += 1;
            }
        }
        assert!(checked > 10);
    }
}

#[tokio::test]
async fn a_launcher_that_dies_or_idles_is_replaced_and_harms_no_sandbox() {
    if !is_alone("a_launcher_that_dies_or_idles_is_replaced_and_harms_no_sandbox", &[]) {
        return;
    }
    let survivor = launched_sandbox().await;
    for launcher in launchers_of(std::process::id()) {
        let launcher = Pid::from_raw(launcher.try_into().unwrap()).unwrap();
        rustix::process::kill_process(launcher, Signal::KILL).unwrap();
    }
    assert_eq!(sh(&start(landlock_builder()).await, "echo started").await, "started");
    launched_sandbox().await.close().await.unwrap();

    let only_the_survivor = async || descendants(std::process::id()).len() == 1;
    eventually("the idle launcher is gone, and reaped", only_the_survivor).await;
    assert_eq!(sh(&survivor, "echo alive").await, "alive");
    assert!(!is_from_launcher(&start(landlock_builder()).await).await);
}

#[tokio::test]
async fn a_launcher_ends_with_its_host_even_if_a_fork_holds_its_socket() {
    const NAME: &str =
        "landlock_launch::launcher::a_launcher_ends_with_its_host_even_if_a_fork_holds_its_socket";
    if rerun_role().is_some() {
        let _sandbox = launched_sandbox().await;
        fork(|| drop(std::io::stdin().read_line(&mut String::new())));
        println!("\nready");
        // The launcher must not end for being idle.
        loop {
            start(landlock_builder()).await.close().await.unwrap();
        }
    }

    let mut host =
        rerun(NAME, "doomed", &[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let _stdin_that_blocks_the_fork = host.stdin.take();
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap() == "ready").unwrap().unwrap();
    let mut launchers = Vec::new();
    eventually("the host has a launcher", async || {
        let is_stage = |pid: &u32| {
            std::fs::read(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.ends_with(b"--stage\0"))
        };
        launchers = launchers_of(host.id()).into_iter().filter(is_stage).collect();
        !launchers.is_empty()
    })
    .await;

    host.kill().unwrap();
    host.wait().unwrap();
    eventually("the launcher ends", async || launchers.iter().all(|pid| is_dead(*pid))).await;
}

#[test]
fn a_forked_host_gets_its_own_launcher() {
    if !is_alone("a_forked_host_gets_its_own_launcher", &[]) {
        return;
    }
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime().block_on(async { launched_sandbox().await.close().await.unwrap() });

    let folder = tempfile::tempdir().unwrap();
    let child = fork(|| {
        runtime().block_on(async {
            let _sandbox = launched_sandbox().await;
            // The sandbox is this process's child, which no other host's launcher could arrange.
            let own = descendants(std::process::id()).len();
            std::fs::write(folder.path().join("children"), own.to_string()).unwrap();
        });
    });
    let child = Pid::from_raw(child.try_into().unwrap());
    rustix::process::waitpid(child, rustix::process::WaitOptions::empty()).unwrap();
    assert!(read(folder.path().join("children")).parse::<u32>().unwrap() >= 2);
}

#[tokio::test]
async fn a_sandbox_gets_what_its_host_has_now() {
    // Root changes the system too, in a mount namespace of its own.
    let script = "mount -t tmpfs x /usr/local; exec \"$@\"";
    let wrapper = with_own_mounts(script);
    let wrapper: &[&str] = if has(PrivilegedCaller) { &wrapper } else { &[] };
    if !is_alone("a_sandbox_gets_what_its_host_has_now", wrapper) {
        return;
    }

    launched_sandbox().await;
    let limit = Some(1 << 30);
    rustix::process::setrlimit(Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
    let file_size_limit = "grep -c 'file size  *1073741824' /proc/self/limits";
    assert_eq!(sh(&start(landlock_builder()).await, file_size_limit).await, "1");
    assert_eq!(sh(&launched_sandbox().await, file_size_limit).await, "1");
    if !has(PrivilegedCaller) {
        return;
    }

    let on_host = |script: &str| {
        assert!(std::process::Command::new("sh").args(["-ec", script]).status().unwrap().success());
    };
    on_host(
        "mkdir /usr/local/new; mount -t tmpfs x /usr/local/new; echo mounted > /usr/local/new/f",
    );
    assert_eq!(sh(&start(landlock_builder()).await, "cat /usr/local/new/f").await, "mounted");

    launched_sandbox().await;
    on_host("echo replaced > /usr/local/shells; mount --bind /usr/local/shells /etc/shells");
    assert_eq!(sh(&start(landlock_builder()).await, "cat /etc/shells").await, "replaced");

    launched_sandbox().await;
    become_user(54_321);
    for sandbox in [start(landlock_builder()).await, launched_sandbox().await] {
        assert!(sh(&sandbox, "cat /proc/self/uid_map").await.contains(" 54321 "));
    }
}

/// Changes the user of every thread, as a daemon does once it has started.
#[allow(unsafe_code)]
fn become_user(id: u32) {
    // SAFETY: None of these calls reads or writes memory.
    let results = unsafe {
        [
            libc::setgroups(0, std::ptr::null()),
            libc::setgid(id),
            libc::setuid(id),
            libc::prctl(libc::PR_SET_DUMPABLE, 1),
        ]
    };
    assert_eq!(results, [0; 4]);
}
