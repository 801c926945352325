//! A hidden file never reaches git's history as emptied, and git never uncovers a secret.

use cagekit::{Builder, SandboxHandle};

use crate::support::*;

const GIT: &str = "git -c user.name=A -c user.email=a@a.test";

/// A repository that tracks `code`, `.env.test` and the folder `keys`.
fn repository() -> Project {
    let project = Project::new();
    project.host(
        "cd workspace; git init -q; mkdir -p keys/deep
        echo one > code; echo A=1 > .env.test; echo public > keys/deep/a; ln -s deep/a keys/link
        printf '#!/bin/sh\\n' > keys/tool; chmod +x keys/tool
        git add -A; git commit -qm first",
    );
    project
}

fn hiding(project: &Project) -> Builder {
    project.builder().hide([".env", ".env.*", "keys/"])
}

/// Changes `code`, and stashes and commits in the ways that take every change along.
async fn work_on_code(sandbox: &SandboxHandle) {
    sh(sandbox, &format!("echo two > code && {GIT} stash -qu && {GIT} stash pop -q")).await;
    assert_eq!(sh(sandbox, "git status --porcelain").await, " M code");
    sh(sandbox, &format!("{GIT} commit -qam second && echo three > code")).await;
    sh(sandbox, &format!("git add -A && {GIT} commit -qm third")).await;
}

fn assert_only_code_was_committed(project: &Project) {
    assert_eq!(project.host("git -C workspace diff --name-only HEAD~2 HEAD"), "code");
}

#[tokio::test]
async fn a_tracked_file_keeps_its_content_and_git_can_update_it() {
    let project = repository();
    project.host("cd workspace; git checkout -qb other; echo A=2 > .env.test; git commit -qam other; git checkout -q -");
    let Some(sandbox) = start_with_mounts(project.builder().profile("coding-agent")).await else {
        return;
    };
    work_on_code(&sandbox).await;
    assert_only_code_was_committed(&project);
    assert_eq!(
        sh(&sandbox, "git checkout -q other && git status --porcelain && cat .env.test").await,
        "A=2"
    );
}

#[tokio::test]
async fn uncommitted_changes_stay_hidden_and_stay_out_of_history() {
    // Both of these settings keep the host from finding a path in the index by itself.
    for setting in ["--index-version 2", "--index-version 4", "--split-index"] {
        let project = repository();
        project.host(&format!("cd workspace; git update-index {setting}"));
        for file in [".env.test", ".env", "keys/deep/a", "keys/new"] {
            project.host(&format!("echo canary >> workspace/{file}"));
        }
        let Some(sandbox) = start_with_mounts(hiding(&project)).await else { return };
        assert_eq!(
            sh(&sandbox, "cat .env .env.test keys/link; ls keys").await,
            "A=1\npublic\ndeep\nlink\ntool"
        );
        work_on_code(&sandbox).await;
        assert_only_code_was_committed(&project);
        assert_fails_with(&sandbox, "rm .env.test", "busy").await;
        sandbox.close().await.unwrap();
        let status = project.host("git -C workspace status --porcelain");
        assert_eq!(status, " M .env.test\n M keys/deep/a\n?? .env\n?? keys/new");
    }
}

#[tokio::test]
async fn an_untracked_file_cannot_be_added_even_to_a_new_repository() {
    let project = Project::new();
    project.write("workspace/odd [name]/.env", "canary");
    project.write("workspace/odd [name]/code", "");
    let Some(sandbox) = start_with_mounts(hiding(&project)).await else { return };
    for (folder, hidden) in [(".", "'odd [name]/.env'"), ("'odd [name]'", ".env")] {
        let added =
            sh(&sandbox, &format!("cd {folder} && git init -q && git add -A && git ls-files"))
                .await;
        assert!(added.ends_with("code") && !added.contains(".env"), "{added}");
        assert_fails_with(
            &sandbox,
            &format!("cd {folder} && git add -f {hidden}"),
            "this file is hidden",
        )
        .await;
    }
    // Another repository's file of that name is not touched.
    assert_eq!(
        sh(&sandbox, "cd /tmp && git init -q && : > .env && git add .env && git ls-files").await,
        ".env"
    );
}

#[tokio::test]
async fn a_file_that_git_has_only_the_name_of_is_not_committed() {
    let project = repository();
    project.host("cd workspace; echo canary > .env; git add -N .env");
    let Some(sandbox) = start_with_mounts(hiding(&project)).await else { return };
    assert_fails_with(&sandbox, &format!("{GIT} commit -qam second"), "this file is hidden").await;
    assert_eq!(project.host("git -C workspace rev-list --count HEAD"), "1");
}

#[tokio::test]
async fn a_sandbox_cannot_uncover_a_file_by_putting_it_in_the_index() {
    let project = repository();
    project.write("workspace/.env", "canary");
    if !has(NestedMounts) {
        return assert_start_refused(hiding(&project), "bare mode cannot hide").await;
    }
    let forge =
        "git update-index --add --cacheinfo 100644,$(echo forged | git hash-object -w --stdin),.env
        git config filter.leak.smudge 'cat /workspace/.env; : > /workspace/.git/ran; cat'
        mkdir -p .git/info; echo '.env filter=leak' > .git/info/attributes";
    leave(hiding(&project).writable_git_config(true), forge).await;
    assert_eq!(sh(&start(hiding(&project)).await, "cat .env").await, "forged");
    assert!(!project.has("workspace/.git/ran"));
    // The control: where the file is in sight, that filter does give it away.
    let control = "git checkout-index --prefix=/tmp/ .env; cat /tmp/.env";
    assert_eq!(sh(&start(project.builder()).await, control).await, "canaryforged");
}

#[tokio::test]
async fn a_tracked_file_stays_covered_where_it_is_protected_or_git_is_hidden() {
    let project = repository();
    let Some(protected) = start_with_mounts(hiding(&project).protect([".env.test"])).await else {
        return;
    };
    assert_eq!(sh(&protected, "cat .env.test").await, "A=1");
    assert!(!protected.run("echo B=2 >> .env.test").await.unwrap().success());
    let without_history = start(project.builder().hide([".env.test", "/.git"])).await;
    assert_eq!(sh(&without_history, "cat .env.test").await, "");
    sh(&start(hiding(&project)).await, "echo B=2 >> .env.test").await;
}

#[tokio::test]
async fn a_hidden_folder_that_git_cannot_check_out_refuses_the_start() {
    let project = repository();
    project.host(
        "cd workspace; rm -f .git/objects/$(git rev-parse HEAD:keys/deep/a | sed 's|..|&/|')",
    );
    let words = if has(NestedMounts) { "for removed" } else { "bare mode cannot hide" };
    assert_start_refused(hiding(&project), words).await;
}

#[tokio::test]
async fn a_copy_of_the_repository_does_not_lose_a_tracked_file() {
    let project = repository();
    for file in [".env.test", ".env", "keys/deep/a"] {
        project.host(&format!("echo canary >> workspace/{file}"));
    }
    let facts = "git status --porcelain; cat .env* keys/link";
    let uploaded = start(builder().hide([".env", ".env.*", "keys/"])).await;
    uploaded.files().upload(project.path("workspace"), "~/copy").await.unwrap();
    assert_eq!(sh(&uploaded, &format!("cd ~/copy; {facts}")).await, "A=1\npublic");

    let hiding = hiding(&project).snapshot_store(project.path("store"));
    let Some(sandbox) = start_with_mounts(hiding).await else { return };
    let from_snapshot = start(builder().snapshot(&sandbox.snapshot().await.unwrap())).await;
    for copy in [sandbox.fork().await.unwrap(), from_snapshot] {
        assert_eq!(sh(&copy, facts).await, "A=1\npublic");
    }
}
