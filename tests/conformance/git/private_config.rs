//! Git writes a private copy of the repository's config, and only harmless changes reach the host.

use std::os::unix::fs::MetadataExt;

use cagekit::{Mount, Protection, SandboxHandle, json};

use crate::support::*;

const SETTINGS: &str =
    "git -C workspace config --local --get-regexp '^(branch|remote|pull)' | sort";
const ORIGIN: &str = "remote.origin.fetch +refs/heads/*:refs/remotes/origin/*\n\
                      remote.origin.url .git/origin";

/// Makes a repository whose branch `main` has a commit and an upstream. The remote lies in the
/// workspace, so that a sandbox can push to it.
fn repository() -> Project {
    let project = Project::new();
    project.run_on_host(
        "git init -q -b main workspace; cd workspace; git commit -q --allow-empty -m first
         git init -q --bare .git/origin; git remote add origin .git/origin
         git push -qu origin main",
    );
    project
}

/// Closes a sandbox, and returns what it says about the changes that did not reach the host.
async fn close_for_notes(sandbox: &SandboxHandle) -> String {
    sandbox.close().await.unwrap();
    let notes =
        sandbox.take_git_write_backs().into_iter().flat_map(|write_back| write_back.notes());
    notes.collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn ordinary_commands_work_and_an_upstream_reaches_the_host() {
    needs!(InThisProcess);
    needs!(HostFolders);
    let work = "set -e; git checkout -qb topic; git push -qu origin topic; git branch -m main trunk
                git config pull.rebase true; git config user.name Agent
                git remote add other https://a.test/a; git remote";
    for is_workspace in [true, false] {
        let project = repository();
        let workspace = project.path("workspace");
        project.run_on_host("echo '# a comment' >> workspace/.git/config");
        let (builder, work) = if is_workspace {
            (project.builder(), work.to_owned())
        } else {
            let work = format!("cd {}; {work}", workspace.display());
            (builder().mount(Mount::new(&workspace).writable()), work)
        };
        let before = project.read("workspace/.git/config");
        let sandbox = start(builder).await;
        if has(NestedMounts) && !has(PrivateGitConfig) {
            assert_fails_with(&sandbox, &work, "Device or resource busy").await;
            assert_eq!(close_for_notes(&sandbox).await, "");
            assert_eq!(project.read("workspace/.git/config"), before);
            continue;
        }
        assert_eq!(sh(&sandbox, &work).await, "origin\nother");
        if !has(PrivateGitConfig) {
            continue;
        }

        assert_eq!(project.read("workspace/.git/config"), before);
        let notes = close_for_notes(&sandbox).await;
        assert!(notes.contains(r#": "user.name", "remote.other.fetch", "remote.other.url". "#));
        let upstreams = "branch.topic.merge refs/heads/topic\nbranch.topic.remote origin\n\
                         branch.trunk.merge refs/heads/main\nbranch.trunk.remote origin";
        let expected = format!("{upstreams}\npull.rebase true\n{ORIGIN}");
        assert_eq!(project.run_on_host(SETTINGS), expected);
        let after = project.read("workspace/.git/config");
        assert!(after.contains("# a comment") && !after.contains("\"main\""), "{after}");
        assert!(!project.contains("workspace/.git/config.lock"));

        let log = sandbox.audit_log().await.unwrap();
        let outcome = json!(log[log.len() - 2]);
        assert_eq!(outcome["tool"], "git_config.write_back");
        assert_eq!(outcome["result"]["applied_count"], 7);
        assert_eq!(outcome["result"]["left_out"][0], "user.name");
    }
}

#[tokio::test]
async fn the_hosts_git_runs_nothing_that_the_copy_names() {
    if !has(NestedMounts) {
        return;
    }
    let project = repository();
    let before = project.read("workspace/.git/config");
    let plant = project.planting_script("monitor");
    let attack = format!("{plant}; git config core.fsmonitor ./monitor");
    let sandbox = start(project.builder()).await;
    sandbox.run(attack.as_str()).await.unwrap();
    for script in ["rm .git/config", "mv .git/config .git/old", "ln -sf ../monitor .git/config"] {
        assert_fails_with(&sandbox, script, "Device or resource busy").await;
    }
    sandbox.close().await.unwrap();
    project.run_on_host("git -C workspace status");
    assert!(!project.was_run());
    assert_eq!(project.read("workspace/.git/config"), before);

    run_and_close(project.builder().writable_git_config(true), &attack).await;
    project.run_on_host("git -C workspace status");
    assert!(project.was_run());
}

#[tokio::test]
async fn a_hostile_copy_changes_nothing_and_is_reported() {
    if !has(PrivateGitConfig) {
        return;
    }
    let project = repository();
    let before = project.read("workspace/.git/config");
    let refused = "because only harmless ones do";
    for (script, note) in [
        // The first of these looks harmless, but its other half is not.
        ("git config branch.main.merge a; git config branch.main.remote 'ext::sh -c a'", refused),
        ("git remote add new https://a.test/a; git config branch.main.remote new", refused),
        ("git remote set-url origin https://a.test/a", refused),
        ("git config branch.main.merge +main:refs/heads/other", refused),
        ("git config branch.main.merge -- --upload-pack=a", refused),
        (r#"git config branch.main.merge "$(printf 'a\n[core]\npager=a')""#, refused),
        (r#"git config 'branch.a"] [core.remote' origin"#, refused),
        ("git config --add branch.main.merge refs/heads/second", refused),
        ("git config pull.rebase nonsense; git config pull.a.rebase true", refused),
        (r"printf '[\033[2J]\na = b\n[a \042\033[2J\042]\nb\n' >> .git/config", r"a.\u{1b}[2J.b"),
        ("yes | head -c 2000000 >> .git/config", "larger than one mebibyte"),
        ("seq -f '[branch \"%g\"] rebase' 3000 >> .git/config", "more than 2048 settings"),
        ("printf '[a \"%2000s\"] b' >> .git/config", "longer than 1024 bytes"),
        ("rm $(readlink .git/config)", "cannot be read"),
        ("copy=$(readlink .git/config); rm $copy; mkfifo $copy", "cannot be read"),
        ("git config pull.rebase true; touch .git/config.lock", "config.lock lies beside it"),
    ] {
        let sandbox = start(project.builder()).await;
        sh(&sandbox, script).await;
        let notes = close_for_notes(&sandbox).await;
        assert!(notes.contains(note) && !notes.contains('\x1b'), "{script}: {notes}");
        assert_eq!(project.read("workspace/.git/config"), before, "{script}");
    }
    assert!(project.contains("workspace/.git/config.lock"));
}

#[tokio::test]
async fn a_write_back_reaches_no_file_but_a_repositorys_config() {
    if !has(PrivateGitConfig) {
        return;
    }
    let project = repository();
    project.run_on_host("ln workspace/.git/config other-name");
    let sandbox = start(project.builder()).await;
    sh(&sandbox, "git config pull.rebase true").await;
    assert!(close_for_notes(&sandbox).await.contains("hard link"));
    assert!(!project.read("other-name").contains("rebase"));

    // An earlier sandbox passes off a protected file as a repository's config.
    let project = Project::new();
    project.write("workspace/.cargo/config", "[build]\n");
    let protecting = project.builder().protect(["/.cargo/config"]);
    run_and_close(protecting.clone(), "echo 'gitdir: .cargo' > .git; touch .cargo/HEAD").await;
    let sandbox = start(protecting).await;
    assert_fails_with(&sandbox, "echo '[pull] rebase' >> .cargo/config", "Read-only").await;
}

#[tokio::test]
async fn sandboxes_on_one_repository_merge_their_changes_and_stay_guarded() {
    if !has(PrivateGitConfig) {
        return;
    }
    let project = repository();
    let inode = || project.path("workspace/.git/config").metadata().unwrap().ino();
    let inode_before = inode();
    let first = start(project.builder()).await;
    let second = start(project.builder()).await;
    sh(&first, "git branch -t a origin/main; git config pull.rebase true").await;
    sh(&second, "git branch -t b origin/main; git config pull.rebase false").await;
    assert_eq!(close_for_notes(&first).await, "");
    assert_eq!(inode(), inode_before);

    sh(&second, "git config core.pager planted").await;
    assert_fails_with(&second, "rm .git/config", "Device or resource busy").await;
    let notes = close_for_notes(&second).await;
    assert!(notes.contains(r#"the host has changed the same ones: "pull.rebase""#), "{notes}");
    let config = project.run_on_host("git -C workspace config --list");
    for setting in ["branch.a.remote=origin", "branch.b.remote=origin", "pull.rebase=true"] {
        assert!(config.contains(setting), "{config}");
    }
    assert!(!config.contains("planted"));
}

#[tokio::test]
async fn the_credentials_in_a_config_are_hidden_and_stay_on_the_host() {
    needs!(HostFolders);
    let project = repository();
    project.run_on_host(
        r#"cd workspace; git init -q ../part; git -C ../part commit -q --allow-empty -m a
        git -c protocol.file.allow=always submodule add -q "$HOME/part"
        git -C part config http.extraHeader 'Authorization: dummy-secret'
        git remote add a https://me:dummy-secret@a.test/a; git remote add b https://dummy-secret@b.test
        git remote add c ssh://git@c.test/c
        git config http.https://a.test/.extraheader 'Authorization: dummy-secret'
        git config url.https://dummy-secret@d.test/.insteadOf https://d.test/
        git config http.proxy me:dummy-secret@proxy.test:80
        echo '[github] token = dummy-secret' > .git/config.worktree
        git init -q --bare .git/modules/lib/unused
        git config -f .git/modules/lib/unused/config github.token dummy-secret
        git config credential.helper '!echo dummy-secret'; git config github.token dummy-secret
        echo '# extraheader = dummy-secret' >> .git/config"#,
    );
    let count = "cat .git/config* .git/modules/part/config .git/modules/lib/*/config \
        | grep -c dummy-secret || true";
    let sandbox = start(project.builder()).await;
    if !has(NestedMounts) {
        let detail = &sandbox.enforcement().get(Protection::Filesystem).detail;
        assert!(detail.contains("the credentials in"), "{detail}");
        return;
    }
    assert_eq!(sh(&sandbox, count).await, "0");
    let urls = "for remote in a b c; do git remote get-url $remote; done";
    assert_eq!(sh(&sandbox, urls).await, "https://a.test/a\nhttps://b.test\nssh://git@c.test/c");
    sandbox.run("git config branch.main.remote a").await.unwrap();
    assert_eq!(close_for_notes(&sandbox).await, "");

    let remote = if has(PrivateGitConfig) { "a" } else { "origin" };
    assert_eq!(project.run_on_host("git -C workspace config branch.main.remote"), remote);
    assert_eq!(sh(&start(project.builder().writable_git_config(true)).await, count).await, "11");
}

#[tokio::test]
async fn a_config_that_the_user_protects_gets_no_private_copy() {
    if !has(NestedMounts) {
        return;
    }
    for (glob, is_changed) in [("config", has(PrivateGitConfig)), (".git/config", false)] {
        let project = repository();
        let sandbox = start(project.builder().protect([glob])).await;
        sandbox.run("git config merge.ff only").await.unwrap();
        sandbox.close().await.unwrap();
        assert_eq!(project.read("workspace/.git/config").contains("only"), is_changed, "{glob}");
    }
}

#[tokio::test]
async fn copies_of_the_workspace_get_the_config_as_a_file() {
    needs!(HostFolders);
    let project = repository();
    let sandbox = start(project.builder().snapshot_store(project.path("store"))).await;
    let upstream = "test ! -L .git/config && git config branch.main.remote";
    let snapshot = sandbox.snapshot().await.unwrap();
    assert_eq!(sh(&start(builder().snapshot(&snapshot)).await, upstream).await, "origin");
    assert_eq!(sh(&sandbox.fork().await.unwrap(), upstream).await, "origin");
    sandbox.files().download(".", project.path("copy")).await.unwrap();
    assert!(project.path("copy/.git/config").symlink_metadata().unwrap().is_file());

    sh(&sandbox, "touch new").await;
    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(sh(&sandbox, "ls; git config branch.main.remote").await, "origin");
    assert_eq!(close_for_notes(&sandbox).await, "");
}

#[tokio::test]
async fn huskys_generated_hooks_are_a_private_copy() {
    if !has(PrivateGitConfig) {
        return;
    }
    let project = repository();
    project.write("workspace/.husky/_/pre-commit", "#!/bin/sh\necho from the host >&2\n");
    project.run_on_host("git -C workspace config core.hooksPath .husky/_");
    let sandbox = start(project.builder()).await;
    let commit = "git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m a 2>&1";
    assert_eq!(sh(&sandbox, commit).await, "from the host");

    let plant = project.planting_script(".husky/_/pre-commit");
    sh(&sandbox, &plant).await;
    assert_fails_with(&sandbox, "touch .husky/pre-commit", "Read-only").await;
    sandbox.close().await.unwrap();
    project.run_on_host(&format!("cd workspace; {commit}"));
    assert!(!project.was_run());

    run_and_close(project.builder().writable_git_config(true), &plant).await;
    project.run_on_host(&format!("cd workspace; {commit}"));
    assert!(project.was_run());
}
