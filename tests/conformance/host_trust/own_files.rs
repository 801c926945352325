//! cagekit's own files in a writable grant, and root's own files in bare mode.

use std::process::Command;

use cagekit::{Builder, Level, Mount, Policy, Protection};

use super::{BUSY, READ_ONLY, assert_cannot, assert_declared};
use crate::support::*;

#[tokio::test]
async fn the_running_program_cannot_be_replaced() {
    if let Some(workspace) = role() {
        let replace = |name| format!("echo hostile > new && mv new bin/{name}");
        let Some(sandbox) = start_with_mounts(builder().workspace(workspace)).await else { return };
        assert_fails_with_one_of(&sandbox, &replace("program"), BUSY).await;
        assert_fails_with_one_of(&sandbox, "mv bin old", BUSY).await;
        let error = sandbox.files().remove("bin/program").await.unwrap_err();
        assert!(error.to_string().contains("cagekit's own installation"), "{error}");
        // The control is a program beside it, which is not the one that is running.
        sh(&sandbox, &replace("other")).await;
        return;
    }
    let project = Project::new();
    project.write("workspace/bin/other", "");
    // A copy made by this process could be busy, in a child that another test is just starting.
    let this = std::env::current_exe().unwrap();
    project.host(&format!("cp '{}' workspace/bin/program", this.display()));
    let mut copy = Command::new(project.path("workspace/bin/program"));
    copy.args(["--exact", "host_trust::own_files::the_running_program_cannot_be_replaced"]);
    copy.env(ROLE, project.path("workspace"));
    assert_passes(copy);
}

fn from_file(project: &Project, name: &str) -> Builder {
    for_the_backend(Policy::from_file(project.path(name)).unwrap().into())
}

#[tokio::test]
async fn a_secret_in_the_policy_file_cannot_be_read() {
    let project = Project::new();
    let secret = "profiles.unused.secrets.X = { value = 'hunter2', send_to = 'a.test' }";
    project.write("workspace/cagekit.toml", &format!("workspace = '.'\n{secret}"));
    if let Some(sandbox) = start_with_mounts(from_file(&project, "workspace/cagekit.toml")).await {
        assert_eq!(sh(&sandbox, "cat cagekit.toml").await, "");
        let error = sandbox.files().upload(project.path("workspace/cagekit.toml"), "copy").await;
        assert_error(error.unwrap_err(), "PolicyDenied", "is hidden");
    }
    // The control is the same workspace, under a policy that was not read from that file.
    assert!(sh(&start(project.builder()).await, "cat cagekit.toml").await.contains("hunter2"));
}

#[tokio::test]
async fn a_sandbox_cannot_widen_its_own_policy_file() {
    let project = Project::new();
    project.write("workspace/policy.toml", "workspace = '.'\n");
    let widen = "echo 'mounts = [\"/etc\"]' >> policy.toml";
    if has(NestedMounts) {
        assert_cannot(from_file(&project, "workspace/policy.toml"), widen, READ_ONLY).await;
    } else {
        assert_declared(from_file(&project, "workspace/policy.toml"), "policy.toml").await;
    }
    leave(project.builder(), widen).await;
    assert_eq!(Policy::from_file(project.path("workspace/policy.toml")).unwrap().mounts.len(), 1);
}

#[tokio::test]
async fn the_records_of_trust_cannot_be_written() {
    let test = "host_trust::own_files::the_records_of_trust_cannot_be_written";
    let Some(home) = Project::as_home(test, &[("XDG_DATA_HOME", "~/workspace/data")]) else {
        return;
    };
    if has(NestedMounts) {
        assert_cannot(home.builder(), "mkdir -p data/cagekit/trusted", READ_ONLY).await;
    } else {
        assert_declared(home.builder(), "data/cagekit").await;
    }
    leave(home.builder(), "mkdir -p data/another/trusted").await;
}

#[tokio::test]
async fn a_sandbox_that_can_read_what_only_root_can_says_so() {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    for (owner, is_roots) in [("0:0", true), ("4321:0", true), ("4321:4321", false)] {
        let project = Project::new();
        // The mount belongs to another user, so no backend maps root's files in it to the sandbox.
        project.host(&format!(
            "chmod 755 .; chown {owner} workspace; mkdir data; chown 5432:5432 data
             echo canary > data/root-only; chmod 640 data/root-only"
        ));
        let sandbox = start(project.builder().mount(Mount::new(project.path("data")))).await;
        let path = project.path("data/root-only");
        let is_read = sandbox.run(format!("cat {}", path.display())).await.unwrap().success();
        let status = sandbox.enforcement().get(Protection::Filesystem);
        if has(OwnRoot) {
            // Docker cannot map ids, and reads a mount as the workspace's owner would.
            assert_eq!(is_read, is_roots && has(Container), "{owner}");
        } else {
            assert_eq!(is_read, is_roots, "{owner}");
            assert_eq!(status.level == Level::Approximate, is_read, "{owner}: {status:?}");
            assert_eq!(status.detail.contains("root's"), is_read, "{owner}: {status:?}");
        }
    }
}
