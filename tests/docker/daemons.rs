//! Daemons that die, lack a feature, or are configured unusually.

use std::os::unix::fs::{MetadataExt, chown};

use cagekit::{Level, Limit, Mount, Protection, json};

use crate::servers::PrivateDaemon;
use crate::support::*;

#[tokio::test]
async fn a_daemon_that_dies_mid_call_loses_the_sandbox() {
    let daemon = PrivateDaemon::start(json!({}), "").await;
    let sandbox = start(daemon.builder()).await;
    let call = tokio::spawn(sandbox.run("touch began; sleep 2000").into_future());
    sh(&sandbox, "until [ -e began ]; do sleep 0.01; done").await;
    daemon.crash().await;
    assert_error(call.await.unwrap(), "SandboxLost", &["the Docker daemon went away"]);
    assert_error(sandbox.files().list(".").await, "SandboxLost", &[]);
    assert_error(sandbox.close().await, "SandboxLost", &["may be left on the daemon"]);
}

#[tokio::test]
async fn a_container_that_is_removed_from_outside_loses_the_sandbox() {
    let sandbox = start(builder()).await;
    let process = sandbox.spawn("sleep 2000").await.unwrap();
    docker(&["rm", "--force", &containers_of(sandbox.id())[0]]);
    assert_error(process.wait().await, "SandboxLost", &["stopped through the daemon"]);
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn a_memory_kill_of_the_guest_is_named() {
    let sandbox = start(builder().memory("32MiB")).await;
    let hog =
        "read go; for _ in 1 2 3 4; do dd if=/dev/zero of=/dev/null bs=12M count=9999 & done; wait";
    let mut hog = sandbox.spawn(hog).await.unwrap();
    // Make the kernel's out-of-memory killer choose the guest, and not one of these smaller
    // processes.
    let container = &containers_of(sandbox.id())[0];
    let guest = docker(&["inspect", "--format", "{{.State.Pid}}", container]);
    for pid in docker(&["top", container, "-o", "pid"]).split_whitespace().skip(1) {
        let score = if pid == guest { "1000" } else { "0" };
        std::fs::write(format!("/proc/{pid}/oom_score_adj"), score).unwrap();
    }
    hog.write("go\n").await.unwrap();
    assert_eq!(hog.wait().await.unwrap().limit, Some(Limit::Memory));
    assert_error(sandbox.run("true").await, "SandboxLost", &["memory limit"]);
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
async fn a_daemon_of_another_architecture_is_refused() {
    let daemon = PrivateDaemon::start(json!({}), "setarch i686").await;
    let started = daemon.builder().start().await;
    assert_error(
        started,
        "BackendUnavailable",
        &["linux/i686", "use a daemon of that architecture"],
    );
}

#[tokio::test]
async fn limits_that_a_daemon_lacks_are_not_claimed() {
    // Hide the controllers from the daemon. On cgroup v1 a controller is a mount, and on v2 it is a
    // word in a list.
    let hide = "cd /sys/fs/cgroup; if [ -e cgroup.controllers ]; \
                then echo cpuset io > /run/list; mount --bind /run/list cgroup.controllers; \
                else umount $(realpath memory pids cpu); fi; cd $OLDPWD;";
    let daemon = PrivateDaemon::start(json!({}), hide).await;
    let builder = daemon.builder();
    let sandbox = start(builder.clone().memory("32MiB")).await;
    let level = |protection| sandbox.enforcement().get(protection).level;
    assert_eq!(level(Protection::Memory), Level::Approximate);
    assert_eq!(level(Protection::Processes), Level::Absent);
    let hog = sandbox.run("dd if=/dev/zero bs=100M count=1 | sleep 20").await.unwrap();
    assert_eq!(hog.limit, Some(Limit::Memory));
    sandbox.close().await.unwrap();
    assert_error(builder.clone().processes(9).start().await, "ConfigError", &["no pids cgroup"]);
    assert_error(builder.cpus(1).start().await, "ConfigError", &["no cpu cgroup"]);
}

#[tokio::test]
async fn a_daemon_that_remaps_users_still_leaves_files_to_their_owner() {
    let ranges = "echo daemon:900000:65536 > /run/ids; mount --bind /run/ids /etc/subuid; \
                  mount --bind /run/ids /etc/subgid;";
    let daemon = PrivateDaemon::start(json!({ "userns-remap": "daemon" }), ranges).await;
    let builder = daemon.builder();
    assert!(
        run_once(builder.clone(), "touch file; cat /proc/self/uid_map").await.contains("900000")
    );

    let workspace = tempfile::tempdir().unwrap();
    chown(&workspace, Some(4242), Some(4242)).unwrap();
    let sandbox = start(builder.workspace(workspace.path())).await;
    sh(&sandbox, "touch made").await;
    assert_eq!(workspace.path().join("made").metadata().unwrap().uid(), 4242);
    let isolation = &sandbox.enforcement().get(Protection::ProcessIsolation).detail;
    assert!(isolation.contains("outside the daemon's user namespace"), "{isolation}");
}

#[tokio::test]
async fn a_read_only_mount_leaves_out_the_mounts_below_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("below")).unwrap();
    let below =
        format!("mount -t tmpfs tmpfs {0}/below; touch {0}/below/file;", path_str(folder.path()));
    let daemon = PrivateDaemon::start(json!({}), &below).await;
    let mount = || Mount::new(folder.path());
    let both = daemon.builder().mount(mount().at("/fixed")).mount(mount().at("/open").writable());
    let script = "! touch /fixed/below/new && touch /open/below/other && ls /*/below/*";
    assert_eq!(run_once(both, script).await, "/open/below/file\n/open/below/other");
}
