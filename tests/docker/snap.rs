//! Ubuntu's snap, whose AppArmor profile refuses to start a program under `no-new-privileges`.
//!
//! A real daemon stands in for it, with a runtime that has the kernel refuse the same `execve`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cagekit::{Level, Protection, json};

use crate::servers::PrivateDaemon;
use crate::support::*;

/// A wrapper around runc. If a container has `no-new-privileges`, the wrapper adds a seccomp filter
/// that refuses `execve`.
const REFUSING_RUNTIME: &str = r#"#!/usr/bin/python3
import json, os, sys
if "--bundle" in sys.argv:
    path = sys.argv[sys.argv.index("--bundle") + 1] + "/config.json"
    with open(path) as file:
        config = json.load(file)
    if config["process"].get("noNewPrivileges"):
        refusal = {"names": ["execve"], "action": "SCMP_ACT_ERRNO"}
        config["linux"]["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [refusal]}
        with open(path, "w") as file:
            json.dump(config, file)
os.execvp("runc", ["runc", *sys.argv[1:]])
"#;

/// Each of these two set-up scripts makes a daemon look like the snap in one way.
const WITH_THE_SNAPS_DATA_FOLDER: &str = "mount -t tmpfs tmpfs /var; ln -s /run /var/run; \
    mkdir -p /var/snap/docker/common; ln -s /var/snap/docker/common data;";
const WITH_THE_SNAPS_SYSTEM: &str =
    "echo 'PRETTY_NAME=\"Ubuntu Core 24\"' > /run/os; mount --bind /run/os /etc/os-release;";

async fn refusing_daemon(launcher: &str) -> (PrivateDaemon, tempfile::TempDir) {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let program = folder.path().join("refusing-runc");
    fs::write(&program, REFUSING_RUNTIME).unwrap();
    fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let settings =
        json!({ "default-runtime": "refusing", "runtimes": { "refusing": { "path": program } } });
    (PrivateDaemon::start(settings, launcher).await, folder)
}

#[tokio::test]
async fn the_refusal_stops_a_daemon_that_is_not_the_snap() {
    let (daemon, _runtime) = refusing_daemon("").await;
    let started = daemon.builder().start().await;
    assert_error(started, "BackendUnavailable", &["/.cagekit-guest: operation not permitted"]);
}

#[tokio::test]
async fn on_the_snap_the_guest_gives_up_new_privileges_itself() {
    for launcher in [WITH_THE_SNAPS_DATA_FOLDER, WITH_THE_SNAPS_SYSTEM] {
        let (daemon, _runtime) = refusing_daemon(launcher).await;
        let sandbox = start(daemon.builder()).await;
        let flags = sh(&sandbox, "grep -h NoNewPrivs /proc/1/status /proc/self/status").await;
        assert_eq!(flags, "NoNewPrivs:\t1\nNoNewPrivs:\t1");
        assert_eq!(sh(&sandbox, "stat -c %a /.cagekit-guest").await, "555");
        assert_eq!(sandbox.enforcement().get(Protection::ProcessIsolation).level, Level::Enforced);

        // As a control, a process that the daemon starts in the same container does not have the
        // flag.
        let container = stdout_of(daemon.docker(&["ps", "--quiet"]).output().unwrap());
        let mut exec = daemon.docker(&["exec", &container, "grep", "NoNew", "/proc/self/status"]);
        assert_eq!(stdout_of(exec.output().unwrap()), "NoNewPrivs:\t0");
        sandbox.close().await.unwrap();
    }
}
