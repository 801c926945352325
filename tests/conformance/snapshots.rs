//! Snapshots, restores, diffs and forks. `damage` covers a damaged store, `patches` a diff's patch,
//! `sharing` a store that is used concurrently, and `whole` the scope `all`.

mod damage;
mod patches;
mod sharing;
mod whole;

use std::fs;
use std::path::{Path, PathBuf};

use cagekit::{Builder, Mount, SandboxHandle, SnapshotStore};

use crate::support::*;

/// A script that fills the workspace with entries that are hard to copy: odd names, links, empty
/// folders, and unusual modes and times.
pub(crate) const CREATE_FILES: &str = "mkdir -p src/empty fixed shut; seq 5 > src/text; head -c 2000000 /dev/urandom > big; \
    echo a > 'odd\nname'; echo b > \"$(printf 'not\\377utf8')\"; echo c > fixed/file; echo d > shut/secret; : > nothing; \
    ln -s src//text link; ln -s /no/such dangling; ln big twin; chmod 775 src/text; chmod 0 shut/secret shut; \
    touch -d '2001-02-03 04:05:06.789' src/text src/empty; chmod 555 fixed";

/// Lists everything that a copy must preserve: paths, modes, times, links and checksums.
pub(crate) async fn describe_workspace(sandbox: &SandboxHandle) -> String {
    let script = "find . -mindepth 1 -path ./shut/* -o -type d -printf '%p %m %T@\\n' -o -type l -printf '%p %l\\n' \
                  -o -printf '%p %m %T@ %n ' -exec cksum {} ';' 2>/dev/null | sort";
    sh(sandbox, script).await
}

fn builder_with_store(store: &tempfile::TempDir) -> Builder {
    builder().snapshot_store(store.path())
}

/// Returns the store's content files.
fn blobs(store: &Path) -> Vec<PathBuf> {
    store.join("blobs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn restores_forks_and_tars_keep_modes_links_empty_folders_and_times() {
    let store = tempfile::tempdir().unwrap();
    let other = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&store)).await;
    sh(&sandbox, CREATE_FILES).await;
    let before = describe_workspace(&sandbox).await;
    let snapshot = sandbox.snapshot().await.unwrap();
    let fork = sandbox.fork().await.unwrap();
    assert!(
        before.contains("./src/empty 755 981173106.789") && fork.id() != sandbox.id(),
        "{before}"
    );

    let change = "echo more >> twin; rm -r src link; echo > src; mkdir -p link/x new/ro; echo > new/ro/f; chmod 500 new/ro; \
                  chmod 755 fixed; echo > fixed/extra; chmod 555 fixed";
    sh(&sandbox, change).await;
    assert_ne!(describe_workspace(&sandbox).await, before);
    assert_eq!(describe_workspace(&fork).await, before);
    assert_eq!(
        sh(
            &fork,
            "echo >> big; cmp big twin; chmod 700 shut; chmod 600 shut/secret; cat shut/secret"
        )
        .await,
        "d"
    );
    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(describe_workspace(&sandbox).await, before);

    // Move the snapshot to another store, and restore it on the default backend, Landlock. That
    // shows that each backend's snapshots work on another.
    let tar = other.path().join("moved.tar");
    snapshot.export(&tar).await.unwrap();
    let listed = std::process::Command::new("tar").arg("tf").arg(&tar).output().unwrap();
    assert!(
        listed.status.success() && String::from_utf8_lossy(&listed.stdout).contains("src/empty")
    );

    let imported = SnapshotStore::new(other.path().join("store")).import(&tar).await.unwrap();
    let landlock = start(cagekit::builder().snapshot_store(store.path()).snapshot(&imported)).await;
    assert_eq!(describe_workspace(&landlock).await, before);

    let from_landlock = landlock.snapshot().await.unwrap();
    let round_trip = start(builder().snapshot(&from_landlock)).await;
    assert_eq!(describe_workspace(&round_trip).await, before);
}

#[tokio::test]
async fn a_diff_names_the_changes_and_its_patch_applies() {
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&store)).await;
    sh(
        &sandbox,
        "seq 9 > text; echo a > gone; echo a > mode; echo a > touched; printf '\\0' > binary",
    )
    .await;
    let snapshot = sandbox.snapshot().await.unwrap();
    assert_eq!(sandbox.diff(&snapshot).await.unwrap(), cagekit::Diff::default());
    sh(&sandbox, "sed -i s/5/five/ text; rm gone; chmod +x mode; touch touched; echo >> binary; mkdir d; printf new > 'd/a b'").await;

    let diff = sandbox.diff(&snapshot).await.unwrap();
    assert_eq!(
        [&diff.added, &diff.changed, &diff.removed].map(|paths| paths.join(",")),
        ["d,d/a b", "binary,mode,text", "gone"]
    );

    let old = start(builder().snapshot(&snapshot)).await;
    old.run("git apply").stdin(diff.patch).check(true).await.unwrap();
    assert_eq!(sh(&old, "sed -n 5p text; cat d/*; [ ! -e gone ]").await, "five\nnew");
}

#[tokio::test]
async fn a_later_snapshot_sees_every_change_and_stores_only_that() {
    needs!(InThisProcess);
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&store)).await;
    sh(
        &sandbox,
        "mkdir d; echo one > d/a; echo two > b; cp b same; touch -d 2001-01-01 b; sleep 0.1",
    )
    .await;
    let first = sandbox.snapshot().await.unwrap();
    // This change to `b` alters neither its size nor its modification time.
    sh(&sandbox, "echo TWO > b; touch -d 2001-01-01 b; mv d e").await;
    let second = sandbox.snapshot().await.unwrap();
    assert_eq!(blobs(store.path()).len(), 3);
    assert_eq!(sh(&start(builder().snapshot(&second)).await, "cat e/a b").await, "one\nTWO");

    let reopened = SnapshotStore::new(store.path());
    assert_eq!(reopened.list().await.unwrap(), [first.clone(), second.clone()]);
    assert_eq!(second.delete().await.unwrap(), 4);
    assert_eq!(reopened.get(&first.id).await.unwrap(), first.clone());
    first.verify().await.unwrap();
    first.delete().await.unwrap();
    assert_eq!(blobs(store.path()).len(), 0);

    for id in [&*first.id, "../format"] {
        assert_eq!(reopened.get(id).await.unwrap_err().code(), "SnapshotFailed");
    }
    sandbox.snapshot().await.unwrap().verify().await.unwrap();
}

#[tokio::test]
async fn a_failed_restore_leaves_the_workspace_as_it_was() {
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(builder_with_store(&store)).await;
    sh(&sandbox, "mkdir a; echo first > a/file; head -c 9000000 /dev/urandom > z").await;
    let snapshot = sandbox.snapshot().await.unwrap();
    let small = start(builder_with_store(&store).disk("8MiB")).await;
    for sandbox in [&sandbox, &small] {
        sh(sandbox, "rm -rf a; echo other > a; echo now > z; echo > extra").await;
    }

    let before = describe_workspace(&small).await;
    assert_eq!(small.restore(&snapshot).await.unwrap_err().code(), "ENOSPC");
    assert_eq!(describe_workspace(&small).await, before);

    let blob =
        blobs(store.path()).into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&blob).unwrap();
    bytes[8_999_999] ^= 1;
    fs::write(&blob, bytes).unwrap();
    let before = describe_workspace(&sandbox).await;
    assert_damaged(sandbox.restore(&snapshot).await.unwrap_err());
    assert_eq!(describe_workspace(&sandbox).await, before);
    assert_eq!(snapshot.verify().await.unwrap_err().code(), "SnapshotFailed");

    fs::write(store.path().join("snapshots").join(&snapshot.id), "cagekit-snapshot 1\n").unwrap();
    assert!(sandbox.diff(&snapshot).await.unwrap_err().to_string().contains("damaged"));
    snapshot.delete().await.unwrap();
}

#[tokio::test]
async fn in_a_host_workspace_mounts_are_left_alone_and_a_fork_is_private() {
    needs!(HostFolders);
    let store = tempfile::tempdir().unwrap();
    let workspace = canary_folder();
    let data = canary_folder();
    let mount = Mount::new(data.path()).at("in/data").writable();
    let mounting = builder_with_store(&store).workspace(workspace.path()).mount(mount);
    let Some(sandbox) = start_with_mounts(mounting).await else { return };
    let snapshot = sandbox.snapshot().await.unwrap();
    let fork = sandbox.fork().await.unwrap();
    assert_eq!(sh(&fork, "cat canary in/data/canary; echo fork > canary").await, "alivealive");
    assert_eq!(read(workspace.path().join("canary")), "alive");

    sh(&sandbox, "echo dead | tee canary in/new > in/data/canary").await;
    assert_refused(&sandbox, &[("os.rename('in', 'out')", "EBUSY")]).await;
    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(read(workspace.path().join("canary")), "alive");
    assert_eq!(read(data.path().join("canary")), "dead\n");
    assert_eq!(sh(&sandbox, "ls -A . in").await, ".:\ncanary\nin\n\nin:\ndata");

    for builder in
        [builder().snapshot(&snapshot), builder().snapshot_store(workspace.path().join("store"))]
    {
        assert_eq!(
            builder.workspace(workspace.path()).start().await.unwrap_err().code(),
            "ConfigError"
        );
    }
}

#[tokio::test]
async fn a_kill_in_mid_write_spares_the_store_and_memory_stays_flat() {
    needs!(InThisProcess);
    const NAME: &str = "snapshots::a_kill_in_mid_write_spares_the_store_and_memory_stays_flat";
    if let Some(folder) = rerun_role() {
        let sandbox = start(builder().snapshot_store(folder).file("first", "kept")).await;
        sandbox.snapshot().await.unwrap();
        sh(&sandbox, "head -c 200000000 /dev/zero > big").await;
        let snapshot = sandbox.snapshot().await.unwrap();
        sh(&sandbox, "rm big").await;
        sandbox.restore(&snapshot).await.unwrap();
        sandbox.fork().await.unwrap();
        assert!(peak_memory_mib() < 100, "{}", peak_memory_mib());
        return;
    }

    let folder = tempfile::tempdir().unwrap();
    let host = || rerun(NAME, folder.path().to_str().unwrap(), &[]);
    let mut killed_host = host().stdout(std::process::Stdio::null()).spawn().unwrap();
    let is_writing = || {
        let mut drafts = folder.path().join("drafts").read_dir().into_iter().flatten().flatten();
        drafts.any(|draft| draft.metadata().is_ok_and(|found| found.len() > 100_000))
    };
    eventually("the host is writing the large file", async || is_writing()).await;
    killed_host.kill().unwrap();
    killed_host.wait().unwrap();

    let store = SnapshotStore::new(folder.path());
    assert!(store.reclaim().await.unwrap() > 100_000);
    let [first] = store.list().await.unwrap().try_into().unwrap();
    assert_eq!(sh(&start(builder().snapshot(&first)).await, "cat first").await, "kept");
    assert_passes(host());
}

#[tokio::test]
async fn a_tar_that_would_leave_its_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = SnapshotStore::new(folder.path().join("store"));
    let tar = folder.path().join("bad.tar");
    for members in ["'../x'", "'/x'", "'link', 'link/x'"] {
        let create_tar = format!(
            "import tarfile; t = tarfile.open({tar:?}, 'w')\nfor n in [{members}]:\n  \
             i = tarfile.TarInfo(n); i.type = b'2' if n == 'link' else b'0'; i.linkname = '/'; t.addfile(i)\nt.close()"
        );
        assert_eq!(unconfined_attempts(&[&create_tar]), ["ok"]);
        assert!(
            store.import(&tar).await.unwrap_err().to_string().contains("cannot import"),
            "{members}"
        );
    }
}

/// A store that the first release wrote. Never change it: every later release must read it.
#[tokio::test]
async fn a_store_of_format_1_still_opens() {
    let folder = tempfile::tempdir().unwrap();
    let tar = include_bytes!("../fixtures/snapshots-v1.tar");
    fs::write(folder.path().join("tar"), tar).unwrap();
    let status = std::process::Command::new("tar")
        .args(["xf", "tar"])
        .current_dir(&folder)
        .status()
        .unwrap();
    assert!(status.success());

    let [snapshot] = SnapshotStore::new(folder.path()).list().await.unwrap().try_into().unwrap();
    let script = "cat d/link d/twin; [ -p fifo ]; find d/file -printf '%m %T@ %n'";
    assert_eq!(
        sh(&start(builder().snapshot(&snapshot)).await, script).await,
        "one\none\n640 1000000000.5000000000 2"
    );
}

#[tokio::test]
async fn a_write_through_mmap_is_seen_and_damage_is_not_passed_on() {
    let store = tempfile::tempdir().unwrap();
    let sandbox =
        start(builder_with_store(&store).file("mapped", "1").file("plain", "plain")).await;
    let write_through_mmap = "import mmap, os, time; m = mmap.mmap(os.open('mapped', os.O_RDWR), 1); m[0] = 50; time.sleep(0.1)";
    assert!(sandbox.run_code(write_through_mmap).await.unwrap().success());

    let first = sandbox.snapshot().await.unwrap();
    assert!(sandbox.run_code("m[0] = 51").await.unwrap().success());
    assert_eq!(sandbox.diff(&first).await.unwrap().changed, ["mapped"]);

    let blob = blobs(store.path()).into_iter().find(|path| read(path) == "plain").unwrap();
    fs::write(blob, "PLAIN").unwrap();
    first.verify().await.unwrap_err();
    sandbox.snapshot().await.unwrap().verify().await.unwrap();
}

#[tokio::test]
async fn no_download_or_restore_destroys_a_hidden_file_on_the_host() {
    needs!(HostFolders);
    let store = tempfile::tempdir().unwrap();
    let workspace = canary_folder();
    let without_hiding = || builder_with_store(&store).workspace(workspace.path());
    let Some(hiding) = start_with_mounts(without_hiding().hide(["canary"])).await else { return };
    hiding.files().download(".", &workspace).await.unwrap();
    let snapshot = hiding.snapshot().await.unwrap();
    start(without_hiding()).await.restore(&snapshot).await.unwrap();
    assert_eq!(snapshot.entries, 0);
    assert_eq!(read(workspace.path().join("canary")), "alive");
}
