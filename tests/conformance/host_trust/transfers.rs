//! The guards also apply to uploads, downloads, and a snapshot's export and import.

use cagekit::{SandboxHandle, json};

use crate::support::*;

const COMMIT: &str = "git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m";

/// Creates a project whose `workspace` is a git repository with `.env` and `.envrc`.
fn repository() -> Project {
    let project = Project::new();
    project.write("workspace/.env", "hunter2");
    project.write("workspace/.envrc", "mine");
    project.run_on_host(&format!(
        "git init -q workspace; cd workspace; git remote add origin https://a.test/a; {COMMIT} first"
    ));
    project
}

/// Starts a sandbox, and uploads the project's workspace to it instead of mounting it.
async fn start_with_uploaded_copy(project: &Project, builder: cagekit::Builder) -> SandboxHandle {
    let sandbox = start(builder.network(Vec::<String>::new())).await;
    sandbox.files().upload(project.path("workspace"), ".").await.unwrap();
    sandbox
}

#[tokio::test]
async fn a_downloaded_repository_has_its_commits_and_no_hooks() {
    let project = repository();
    let work = format!(
        "set -e; {COMMIT} second; {}; {}; git config core.fsmonitor ./monitor
         echo theirs | tee .env .envrc .mcp.json result",
        project.planting_script(".git/hooks/pre-commit"),
        project.planting_script("monitor")
    );
    let sandbox = start_with_uploaded_copy(&project, builder().profile("coding-agent")).await;
    assert_fails_with(&sandbox, "cat .env", "No such file").await;
    sh(&sandbox, &work).await;
    for destination in ["workspace", "fresh"] {
        sandbox.files().download(".", project.path(destination)).await.unwrap();
        let log = format!(
            "cd {destination}; {COMMIT} third; git log --format=%s; git remote; cat result"
        );
        assert_eq!(project.run_on_host(&log), "third\nsecond\nfirst\norigin\ntheirs");
        assert!(!project.was_run() && !project.contains(&format!("{destination}/.mcp.json")));
    }
    assert_eq!(project.run_on_host("cat workspace/.env workspace/.envrc"), "hunter2mine");

    // A server's log does not know what its client has left out.
    if has(InThisProcess) {
        let record = json!(sandbox.audit_log().await.unwrap().pop()).to_string();
        assert!(
            record.contains(".git/hooks/pre-commit") && !record.contains(".sample"),
            "{record}"
        );
    }

    let project = repository();
    let control = start_with_uploaded_copy(&project, builder().writable_git_config(true)).await;
    assert_eq!(sh(&control, "cat .env").await, "hunter2");
    sh(&control, &project.planting_script(".git/hooks/pre-commit")).await;
    control.files().download(".", project.path("workspace")).await.unwrap();
    project.run_on_host(&format!("cd workspace; {COMMIT} second"));
    // A server's profile cannot turn off the guards of its client's files.
    assert_eq!(project.was_run(), has(InThisProcess));
}

#[tokio::test]
async fn a_download_does_not_overwrite_the_target_of_a_guarded_symlink() {
    let project = Project::new();
    let targets = ["scripts/env.sh", "shared/settings.json", "conf/local"];
    for name in targets.iter().chain(&[".vscode/tasks.json"]) {
        project.write(&format!("workspace/{name}"), "mine");
    }

    project.run_on_host(
        "cd workspace; ln -s scripts/env.sh .envrc; ln -s shared .claude; ln -s conf/local .env",
    );
    let overwrite = format!("echo theirs | tee {}", targets.join(" "));
    let read_all = "cd workspace; cat .envrc .claude/settings.json .env";

    let sandbox = start_with_uploaded_copy(&project, builder().profile("coding-agent")).await;
    assert_fails_with(&sandbox, "cat conf/local", "No such file").await;
    sh(&sandbox, &overwrite).await;
    sandbox.files().download(".", project.path("workspace")).await.unwrap();
    assert_eq!(project.run_on_host(read_all), "mine".repeat(3));

    let error = sandbox.files().download("conf", project.path("workspace/.vscode")).await;
    assert_error(error.unwrap_err(), "PolicyDenied", "under `protect`");

    let control = start_with_uploaded_copy(&project, builder()).await;
    sh(&control, &overwrite).await;
    control.files().download(".", project.path("workspace")).await.unwrap();
    assert_eq!(project.run_on_host(read_all), "theirs\ntheirs\ntheirs");
}

#[tokio::test]
async fn a_download_creates_no_guarded_file_behind_a_dangling_symlink() {
    let project = Project::new();
    project.run_on_host(
        "cd workspace; mkdir .vscode; ln -s ../tasks .vscode/tasks.json; ln -s env .envrc
         ln -s shared .claude; ln -s alias .cursor",
    );
    let work = "mkdir shared real; ln -s real alias
                touch env tasks shared/settings.json shared/notes real/mcp.json";
    let guarded = [".envrc", ".vscode/tasks.json", ".claude/settings.json", ".cursor/mcp.json"];
    for (builder, arrives) in [(builder().profile("coding-agent"), false), (builder(), true)] {
        let sandbox = start(builder.network(Vec::<String>::new())).await;
        sh(&sandbox, work).await;
        sandbox.files().download(".", project.path("workspace")).await.unwrap();
        for name in guarded {
            assert_eq!(project.path("workspace").join(name).exists(), arrives, "{name}");
        }
        assert!(project.contains("workspace/shared/notes"));
    }
}

#[tokio::test]
async fn a_downloaded_repository_has_no_remote_that_is_a_host_path() {
    let project = Project::new();
    let sandbox = sandbox().await;
    let script =
        "set -e; git init -q; git remote add far git@a.test:a/b; git remote add near git@/../a:b
                  mkdir .git/remotes; echo 'URL: .git/logs/a' > .git/remotes/origin";
    sh(&sandbox, script).await;
    sandbox.files().download(".", project.path("new")).await.unwrap();
    assert_eq!(project.run_on_host("git -C new remote"), "far");
    assert!(!project.contains("new/.git/remotes"));
}

#[tokio::test]
async fn no_other_name_for_a_git_folder_gets_past_a_download() {
    let project = repository();
    project.run_on_host("cd workspace; git config core.hooksPath tools/hooks");
    let sandbox = sandbox().await;
    let script = format!(
        "set -e; git init -q --bare disguised; git -C disguised config core.fsmonitor false
         mkdir by-file by-link real; echo 'gitdir: ../disguised' > by-file/.git
         ln -s ../disguised by-link/.git; {}; ln -s real tools
         mkdir -p .git/refs; cp -r disguised .git/inner; cp -r disguised .git/refs/inner
         ln -s .git/refs/inner docs",
        project.planting_script("real/hooks/pre-commit")
    );
    sh(&sandbox, &script).await;
    sandbox.files().download(".", project.path("workspace")).await.unwrap();
    for name in
        ["disguised/HEAD", "by-file/.git", "by-link/.git", "tools", ".git/inner/HEAD", "docs"]
    {
        assert!(!project.contains(&format!("workspace/{name}")), "{name}");
    }
    assert!(project.contains("workspace/real/hooks/pre-commit"));

    let inner_has = |name| project.contains(&format!("workspace/.git/refs/inner/{name}"));
    assert_ne!(inner_has("HEAD"), inner_has("objects"));

    for (path, destination) in [
        ("real/hooks", "workspace/.git/hooks"),
        ("real/hooks", "workspace/tools/hooks"),
        ("real/hooks/pre-commit", "workspace/.git/hooks/pre-commit"),
        ("real/hooks/pre-commit", "workspace/.git/config"),
    ] {
        let error = sandbox.files().download(path, project.path(destination)).await.unwrap_err();
        assert_error(error, "PolicyDenied", "tells the host's git what to run");
    }
}

#[tokio::test]
async fn a_planted_link_leads_no_transfer_out_of_the_workspace() {
    needs!(HostFolders);
    let project = Project::new();
    project.write("outside/canary", "alive");
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(project.builder().snapshot_store(store.path())).await;
    let outside = project.path("outside");
    let script = format!(
        "mkdir result kept; echo dead > result/canary; ln -s {} out; ln -s kept in",
        outside.display()
    );
    sh(&sandbox, &script).await;
    let snapshot = sandbox.snapshot().await.unwrap();
    let in_workspace = |name: &str| project.path("workspace").join(name);

    // The symlink is refused for a later sandbox too, although that one does not mount the
    // workspace.
    let later = start(builder().file("result/canary", "dead")).await;
    for files in [sandbox.files(), later.files()] {
        for refused in [
            files.download("result", in_workspace("out")).await,
            files.download("result", in_workspace("out/below")).await,
            files.download("result/canary", in_workspace("out/canary")).await,
            files.upload(in_workspace("out"), "stolen").await,
            files.upload(in_workspace("out/canary"), "stolen").await,
        ] {
            assert_error(refused.unwrap_err(), "PolicyDenied", "may have planted");
        }
    }
    assert_error(
        snapshot.export(in_workspace("out/a.tar")).await.unwrap_err(),
        "PolicyDenied",
        "planted",
    );
    assert_error(
        snapshot.store.import(in_workspace("out/canary")).await.unwrap_err(),
        "PolicyDenied",
        "planted",
    );
    assert_start_refused(builder().workspace(in_workspace("out")), "may have planted").await;
    assert_eq!(project.run_on_host("ls outside; cat outside/canary"), "canary\nalive");

    // Controls: a symlink that stays inside the workspace is followed, and so is one in a folder
    // that no sandbox can write.
    sandbox.files().download("result", in_workspace("in")).await.unwrap();
    assert_eq!(project.read("workspace/kept/canary"), "dead\n");
    project.run_on_host("ln -s outside own-link");
    sandbox.files().download("result", project.path("own-link")).await.unwrap();
    assert_eq!(project.read("outside/canary"), "dead\n");
}

#[tokio::test]
async fn a_download_loosens_no_mode() {
    let project = Project::new();
    project.run_on_host(
        "mkdir -m 700 out out/private; install -m 600 /dev/null out/key; cp -p out/key single",
    );
    let sandbox = sandbox().await;
    project.run_on_host(
        "cp -p out/key out/one; cp -p out/key out/two; install -m 711 /dev/null out/run",
    );
    let script = "umask 022; mkdir private new; echo new | tee key run a > z; chmod 755 run; ln a one; ln z two";
    sh(&sandbox, script).await;
    sandbox.files().download(".", project.path("out")).await.unwrap();
    sandbox.files().download("key", project.path("single")).await.unwrap();
    let modes = ["out", "out/private", "out/key", "single"].map(|name| project.mode(name));
    assert_eq!((modes, project.read("out/key")), ([0o700, 0o700, 0o600, 0o600], "new\n".into()));
    assert_eq!(
        ["out/one", "out/two", "out/run"].map(|name| project.mode(name)),
        [0o600, 0o600, 0o711]
    );

    // Control: a folder that did not exist on the host gets its mode from the sandbox.
    assert_eq!(project.mode("out/new"), 0o755);
}

#[tokio::test]
async fn a_hidden_file_is_neither_replaced_nor_uploaded() {
    needs!(HostFolders);
    let project = repository();
    let Some(sandbox) = start_with_mounts(project.builder().hide([".env"])).await else { return };
    sh(&sandbox, "echo other > other; ln -s .env innocent; mkdir sub").await;
    let files = sandbox.files();
    let hidden = project.path("workspace/.env");
    for refused in [
        files.download(".env", &hidden).await,
        files.download("sub/../.env", project.path("elsewhere")).await,
        files.download("innocent", &hidden).await,
        files.download("other", &hidden).await,
        files.upload(project.path("workspace/innocent"), "stolen").await,
    ] {
        assert_error(refused.unwrap_err(), "PolicyDenied", "hidden");
    }
    assert_eq!(project.read("workspace/.env"), "hunter2");

    let control = start(project.builder()).await;
    control.files().download("other", &hidden).await.unwrap();
    assert_eq!(project.read("workspace/.env"), "other\n");
}
