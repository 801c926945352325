//! Whole snapshots and forks of the workspace and the home folder. `root_user::snapshots` covers the
//! system.

use std::fs;

use cagekit::SnapshotScope::{All, Workspace};
use cagekit::{Mount, SandboxHandle, SnapshotStore};
use cagekit_core::host::homes::RUN_FILE_HEADER;

use super::{CREATE_FILES, blobs, builder_with_store, describe_workspace};
use crate::support::*;

async fn describe_both(sandbox: &SandboxHandle) -> String {
    let home = "cd; find . -mindepth 1 -path ./shut/* -o -type d -printf '%p %m %T@\\n' \
                -o -type l -printf '%p %l\\n' -o -printf '%p %m %T@ %n %s\\n' 2>/dev/null | sort";
    format!("{}\n{}", describe_workspace(sandbox).await, sh(sandbox, home).await)
}

#[tokio::test]
async fn a_start_a_fork_a_restore_and_a_tar_all_keep_the_workspace_and_the_home() {
    let folder = tempfile::tempdir().unwrap();
    let other = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&folder)).await;
    sh(&sandbox, &format!("{CREATE_FILES}; cd; {CREATE_FILES}")).await;
    let before = describe_both(&sandbox).await;
    let snapshot = sandbox.snapshot_with(All).await.unwrap();

    assert_eq!(describe_both(&sandbox.fork_with(All).await.unwrap()).await, before);
    assert_eq!(sh(&sandbox.fork().await.unwrap(), "test -e ~/big; echo $?").await, "1");

    let tar = other.path().join("whole.tar");
    snapshot.export(&tar).await.unwrap();
    let imported = SnapshotStore::new(other.path().join("store")).import(&tar).await.unwrap();
    assert_eq!((imported.scope, imported.entries), (All, snapshot.entries));
    let pool = builder().snapshot(&imported).pool(1).await.unwrap();
    assert_eq!(describe_both(&pool.acquire().await.unwrap()).await, before);

    let change = "echo more >> twin; rm -r src link; echo > src; mkdir -p link/x new/ro; \
                  echo > new/ro/f; chmod 500 new/ro";
    sh(&sandbox, &format!("{change}; cd; {change}")).await;
    let diff = sandbox.diff(&snapshot).await.unwrap();
    assert_eq!(diff.added, ["link/x", "new", "new/ro", "new/ro/f"]);
    assert_eq!(diff.changed, ["big", "link", "src", "twin"]);
    sh(&sandbox, "chmod 0 . ~").await;
    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(describe_both(&sandbox).await, before);

    let plain = sandbox.snapshot().await.unwrap();
    let listed = snapshot.store.list().await.unwrap();
    assert_eq!(listed.iter().map(|each| each.scope).collect::<Vec<_>>(), [All, Workspace]);
    plain.delete().await.unwrap();
    snapshot.verify().await.unwrap();
    snapshot.delete().await.unwrap();
    assert!(blobs(folder.path()).is_empty());
}

#[tokio::test]
async fn a_restore_from_damaged_content_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&folder)).await;
    sh(&sandbox, "mkdir ~/folder; echo first > ~/folder/a; echo last > z").await;
    let snapshot = sandbox.snapshot_with(All).await.unwrap();
    let last = blobs(folder.path()).into_iter().find(|blob| fs::read(blob).unwrap() == b"last\n");
    fs::write(last.unwrap(), "lost\n").unwrap();

    sh(&sandbox, "rm -r ~/folder z; echo file > ~/folder; echo extra > ~/extra").await;
    let before = describe_both(&sandbox).await;
    assert_damaged(sandbox.restore(&snapshot).await.unwrap_err());
    assert_eq!(describe_both(&sandbox).await, before);
}

#[tokio::test]
async fn a_kept_home_is_copied_but_never_replaced() {
    needs!(HostFolders);
    let folder = tempfile::tempdir().unwrap();
    let home = canary_folder();
    let with_kept_home = || builder_with_store(&folder).home(home.path().to_str().unwrap());
    let sandbox = start(with_kept_home()).await;
    let snapshot = sandbox.snapshot_with(All).await.unwrap();

    let fork = sandbox.fork_with(All).await.unwrap();
    for copy in [fork, start(builder().snapshot(&snapshot)).await] {
        assert_eq!(sh(&copy, "cat ~/canary; rm ~/canary").await, "alive");
    }
    fs::write(home.path().join("later"), "alive").unwrap();
    let refused_start = with_kept_home().snapshot(&snapshot).start().await.unwrap_err();
    for error in [refused_start, sandbox.restore(&snapshot).await.unwrap_err()] {
        assert!(error.to_string().contains("kept on the host"), "{error}");
    }
    assert_eq!([read(home.path().join("canary")), read(home.path().join("later"))], ["alive"; 2]);
}

#[tokio::test]
async fn mounts_and_hidden_files_are_neither_stored_nor_touched() {
    needs!(InThisProcess);
    needs!(HostFolders);
    let folder = tempfile::tempdir().unwrap();
    let (workspace, mounted) = (canary_folder(), tempfile::tempdir().unwrap());
    fs::write(mounted.path().join("file"), "alive").unwrap();
    let home = sh(&sandbox().await, "echo $HOME").await;
    let mount = Mount::new(mounted.path()).at(format!("{home}/deep/mounted")).writable();
    let policy =
        builder_with_store(&folder).workspace(workspace.path()).hide(["canary"]).mount(mount);
    let Some(with_mounts) = start_with_mounts(policy).await else { return };

    let snapshot = with_mounts.snapshot_with(All).await.unwrap();
    assert!(blobs(folder.path()).iter().all(|blob| fs::read(blob).unwrap() != b"alive"));
    let elsewhere = start(builder_with_store(&folder)).await.snapshot_with(All).await.unwrap();
    for snapshot in [&snapshot, &elsewhere] {
        sh(&with_mounts, "echo > extra; echo > ~/extra").await;
        with_mounts.restore(snapshot).await.unwrap();
        assert_eq!(
            sh(&with_mounts, "ls . ~ | grep -c extra; cat ~/deep/mounted/*").await,
            "0\nalive"
        );
    }

    // The hidden file has no other copy, even where it is no longer hidden.
    start(builder().workspace(workspace.path())).await.restore(&snapshot).await.unwrap();
    assert_eq!(read(workspace.path().join("canary")), "alive");
}

#[tokio::test]
async fn generated_settings_stay_with_their_run_and_the_users_own_go_along() {
    let folder = tempfile::tempdir().unwrap();
    let generated = format!("{RUN_FILE_HEADER}of one run");
    let first = start(builder_with_store(&folder)).await;
    first.files().write("~/.npmrc", &generated).await.unwrap();
    first.files().write("~/.yarnrc", "mine").await.unwrap();
    let snapshot = first.snapshot_with(All).await.unwrap();

    let second = start(builder().snapshot(&snapshot)).await;
    assert_eq!(sh(&second, "cat ~/.npmrc ~/.yarnrc 2>/dev/null; true").await, "mine");
    for path in ["~/.yarnrc", "~/.cargo/config.toml"] {
        second.files().write(path, &generated).await.unwrap();
    }
    second.restore(&snapshot).await.unwrap();
    assert_eq!(second.files().read_text("~/.yarnrc").await.unwrap(), "mine");
    assert_eq!(second.files().read_text("~/.cargo/config.toml").await.unwrap(), generated);
}

#[tokio::test]
async fn a_busy_sandbox_is_copied_at_one_moment_and_goes_on_taking_commands() {
    let folder = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&folder)).await;
    // The script moves one file to and fro. A walk beside it would find none, or two.
    sh(&sandbox, "mkdir a z; touch a/token; mkdir m; cd m; seq 300 | xargs touch").await;
    let script = "import os\nopen('started', 'w')\n\
                  while True: os.rename('a/token', 'z/token'); os.rename('z/token', 'a/token')";
    let _mover = sandbox.spawn(["python3", "-c", script]).await.unwrap();
    eventually("the start", async || sandbox.files().stat("started").await.is_ok()).await;

    let (first, second, fork, output) = tokio::join!(
        sandbox.snapshot_with(All),
        sandbox.snapshot_with(All),
        sandbox.fork_with(All),
        async { [sh(&sandbox, "echo 1").await, sh(&sandbox, "echo 2").await] },
    );
    assert_eq!((output, sandbox.is_paused()), (["1", "2"].map(String::from), false));
    assert_eq!(sh(&fork.unwrap(), "find -name token | wc -l").await, "1");
    let entries = first.unwrap().entries;
    assert_eq!(second.unwrap().entries, entries);
    for _ in 0..10 {
        assert_eq!(sandbox.snapshot_with(All).await.unwrap().entries, entries);
    }

    // A pause of the caller's own outlasts a snapshot.
    sandbox.pause().await.unwrap();
    sandbox.snapshot_with(All).await.unwrap();
    assert_eq!(sandbox.run("true").await.unwrap_err().code(), "SandboxPaused");
}

/// The first release reads only manifests of version 1, and imports no contiguous file.
#[tokio::test]
async fn a_whole_snapshot_is_stored_and_exported_in_forms_that_version_1_refuses() {
    needs!(InThisProcess);
    let folder = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&folder)).await;
    let whole = sandbox.snapshot_with(All).await.unwrap();
    let plain = sandbox.snapshot().await.unwrap();
    for (snapshot, line) in [(&whole, "cagekit-snapshot 2\n"), (&plain, "cagekit-snapshot 1\n")] {
        let manifest = fs::read(folder.path().join("snapshots").join(&snapshot.id)).unwrap();
        assert!(manifest.starts_with(line.as_bytes()));
    }

    let other = tempfile::tempdir().unwrap();
    let tar = other.path().join("whole.tar");
    whole.export(&tar).await.unwrap();
    const TYPE_OFFSET: usize = 156;
    let mut bytes = fs::read(&tar).unwrap();
    assert_eq!(bytes[TYPE_OFFSET], b'7');

    // Without the members after it, the description names files that are not there.
    let size = usize::from_str_radix(str::from_utf8(&bytes[124..135]).unwrap(), 8).unwrap();
    bytes[512 + size..].fill(0);
    fs::write(&tar, bytes).unwrap();
    let error = whole.store.import(&tar).await.unwrap_err();
    assert!(error.to_string().contains("do not match"), "{error}");
}
