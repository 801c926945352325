//! A restore resets a workspace whatever a command has done to it, and the other calls on such a
//! tree are complete or fail clearly.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use cagekit::{Builder, SandboxHandle, Snapshot};

use crate::support::*;

const FILL: &str = "mkdir -p src/inner; echo one > src/a; echo one > src/b; touch -r src/a src/b; \
    ln src/a twin; ln -s src link; echo inner > src/inner/file; seq 100000 > data; chmod 555 src/inner";

/// Makes a path of over 5,000 bytes, with a file at its end.
pub(crate) const LONG_PATH: &str = "python3 -c \"
import os
for _ in range(25): os.mkdir('x' * 200); os.chdir('x' * 200)
open('far', 'w').write('needle')\"";

/// Makes 3,000 levels, every tenth one closed. It builds from the bottom up, so that each step works
/// on a short path.
const DEEP: &str = "python3 -c \"
import os
os.mkdir('deep')
for _ in range(300):
    os.makedirs('next/' + 'd/' * 8); os.rename('deep', 'next/' + 'd/' * 8 + 'd')
    os.chmod('next/d', 0); os.rename('next', 'deep')\"";

struct Scene {
    sandbox: SandboxHandle,
    snapshot: Snapshot,
    before: String,
    store: tempfile::TempDir,
}

impl Scene {
    async fn new(builder: Builder) -> Self {
        let store = tempfile::tempdir().unwrap();
        let sandbox = start(builder.snapshot_store(store.path())).await;
        // After the pause, a later scan trusts the times of change.
        sh(&sandbox, &format!("{FILL}; sleep 0.1")).await;
        let snapshot = sandbox.snapshot().await.unwrap();
        Self { before: facts(&sandbox).await, sandbox, snapshot, store }
    }

    async fn assert_resets(&self, what: &str) {
        self.sandbox.restore(&self.snapshot).await.unwrap_or_else(|e| panic!("{what}: {e}"));
        assert_eq!(facts(&self.sandbox).await, self.before, "{what}");
    }

    /// The script fails or is killed when the disk is full.
    async fn fill_disk(&self, script: &str) {
        assert!(!self.sandbox.run(script).await.unwrap().success(), "{script}");
    }
}

async fn facts(sandbox: &SandboxHandle) -> String {
    let script = "stat -c %a .; find . -mindepth 1 -type d -printf '%p %m %T@\\n' \
                  -o -type f -printf '%p %m %T@ %n ' -exec cksum {} ';' -o -printf '%p %y %l\\n' | sort";
    sh(sandbox, script).await
}

const DAMAGE: &[&str] = &[
    "truncate -s 2G big; truncate -s 1T data src/huge",
    "echo > src/new; chmod 0 src/inner/file src/inner src/b src data .",
    "mkdir -p new/shut; echo > new/shut/file; chmod 0 new/shut new; chmod 500 .",
    "mkfifo fifo; rm data src/b; mkfifo data; \
     python3 -c \"import socket as s; [s.socket(s.AF_UNIX).bind(p) for p in ('sock', 'src/b')]\"",
    "chmod 755 src/inner; rm -r src data link; echo > src; mkdir -p data/x link",
    "ln data extra; ln -f src/a src/b",
    "cp -p twin copy; mv copy twin",
    "touch -r src/a time; echo two > src/a; touch -r time src/a; rm time",
    LONG_PATH,
];

#[tokio::test]
async fn a_restore_undoes_each_kind_of_damage() {
    let workspace = tempfile::tempdir().unwrap();
    for builder in [builder(), builder().workspace(workspace.path())] {
        let scene = Scene::new(builder).await;
        for script in DAMAGE {
            sh(&scene.sandbox, script).await;
            scene.assert_resets(script).await;
        }
        // What a link in a folder's place leads to is no part of the workspace.
        let swap = "cp -a src ~/src; echo kept > ~/src/own; chmod 755 src/inner; rm -r src; ln -s ~/src src";
        sh(&scene.sandbox, swap).await;
        scene.assert_resets(swap).await;
        assert_eq!(sh(&scene.sandbox, "cat ~/src/own ~/src/a").await, "kept\none");

        // A default ACL of `u::-,g::-,o::-` takes every right from new entries, where ACLs work.
        let acl = "import os, struct; os.remove('src/b')\n\
            acl = struct.pack('<I' + 'HHi' * 3, 2, 1, 0, -1, 4, 0, -1, 32, 0, -1)\n\
            try: os.setxattr('src', 'system.posix_acl_default', acl)\n\
            except OSError: pass";
        python(&scene.sandbox, acl).await;
        scene.assert_resets("an ACL").await;
        sh(&scene.sandbox, "chmod 755 src/inner").await;
    }
}

#[tokio::test]
async fn a_restore_leaves_what_is_right_in_place() {
    let scene = Scene::new(builder()).await;
    let identities = "stat -c '%n %i %z' data src/a src/b twin link";
    let before = sh(&scene.sandbox, &format!("echo > extra; {identities}")).await;
    scene.assert_resets("an extra file").await;
    assert_eq!(sh(&scene.sandbox, identities).await, before);
}

#[tokio::test]
async fn a_restore_makes_room_on_a_full_disk() {
    let scene = Scene::new(builder().disk("4MiB")).await;
    for script in [
        "cat /dev/zero > junk",
        "rm data twin; cat /dev/zero > junk",
        "cat /dev/zero >> data",
        "echo >> data; echo >> twin; cat /dev/zero > src/junk; chmod 0 src .; false",
    ] {
        scene.fill_disk(script).await;
        scene.assert_resets(script).await;
        scene.sandbox.files().write("~/room", "again").await.unwrap();
    }
}

#[tokio::test]
async fn a_restore_makes_room_when_no_inode_is_left() {
    let scene = Scene::new(builder().disk("4MiB")).await;
    scene.fill_disk("rm data link; mkdir many; cd many; seq 9000 | xargs touch").await;
    scene.assert_resets("too many files").await;
}

#[tokio::test]
async fn a_damaged_snapshot_costs_nothing_even_on_a_full_disk() {
    let scene = Scene::new(builder().disk("4MiB")).await;
    scene.fill_disk("echo mine > data; echo mine > src/inner/file; cat /dev/zero > junk").await;
    // This content comes after `data`, for which there is no room.
    let hash = blake3::hash(b"inner\n").to_hex();
    let blob = scene.store.path().join("blobs").join(hash.as_str());
    fs::remove_file(&blob).and_then(|()| fs::write(&blob, "INNER\n")).unwrap();
    let before = facts(&scene.sandbox).await;
    let error = scene.sandbox.restore(&scene.snapshot).await.unwrap_err().to_string();
    assert!(error.contains("damaged") && !error.contains("changed"), "{error}");
    assert_eq!(facts(&scene.sandbox).await, before);
}

#[tokio::test]
async fn a_restore_that_finds_no_room_says_that_it_changed_the_workspace() {
    // Bare mode looks at the disk between calls.
    if !has(MemoryBackedDisk) {
        return;
    }
    let scene = Scene::new(builder().disk("4MiB")).await;
    // A file that is held open keeps its room when it is removed.
    let script = "rm data; exec 3> junk; cat /dev/zero >&3; exec sleep 2041";
    let holder = scene.sandbox.spawn(script).await.unwrap();
    await_processes(&scene.sandbox, "sleep 2041", 1).await;
    let error = scene.sandbox.restore(&scene.snapshot).await.unwrap_err();
    assert!(error.code() == "ENOSPC" && error.to_string().contains("was changed"), "{error}");
    holder.kill();
    holder.wait().await.unwrap();
    eventually("the room is back", async || scene.sandbox.restore(&scene.snapshot).await.is_ok())
        .await;
    scene.assert_resets("a second try").await;
}

#[tokio::test]
async fn a_restore_names_what_it_could_not_remove() {
    // Only root can plant another user's files.
    if !has(PrivilegedCaller) {
        return;
    }
    let workspace = tempfile::tempdir().unwrap();
    chown(&workspace, Some(4242), Some(4242)).unwrap();
    let scene = Scene::new(builder().workspace(workspace.path())).await;
    sh(&scene.sandbox, "rm data; mkdir build; echo > build/own").await;
    let foreign = workspace.path().join("build/foreign");
    fs::create_dir(&foreign).and_then(|()| fs::write(foreign.join("file"), "")).unwrap();
    fs::set_permissions(&foreign, PermissionsExt::from_mode(0o755)).unwrap();

    let error = scene.sandbox.restore(&scene.snapshot).await.unwrap_err();
    assert!(error.to_string().contains("was changed"), "{error}");
    let cagekit::Error::File(error) = error else { panic!("{error}") };
    let (left, below) = error.path().split_once("/foreign").unwrap();
    assert!(["", "/file"].contains(&below), "{error}");
    fs::remove_dir_all(workspace.path().join(left)).unwrap();
    assert_eq!(facts(&scene.sandbox).await, scene.before);

    // Where the sandbox cannot even move the extra entry, nothing changes.
    let foreign = workspace.path().join("src");
    fs::write(foreign.join("file"), "").and_then(|()| chown(&foreign, Some(0), Some(0))).unwrap();
    sh(&scene.sandbox, "echo mine > data").await;
    let before = facts(&scene.sandbox).await;
    let error = scene.sandbox.restore(&scene.snapshot).await.unwrap_err().to_string();
    assert!(error.contains("src/file") && !error.contains("was changed"), "{error}");
    assert_eq!(facts(&scene.sandbox).await, before);
}

#[tokio::test]
async fn a_tree_of_any_depth_is_removed_and_never_copied_in_part() {
    let scene = Scene::new(builder()).await;
    let sandbox = &scene.sandbox;
    let destination = tempfile::tempdir().unwrap();
    sh(sandbox, LONG_PATH).await;
    let errors = [
        sandbox.snapshot().await.err(),
        sandbox.fork().await.err(),
        sandbox.diff(&scene.snapshot).await.err(),
        sandbox.files().download(".", &destination).await.err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().code()), ["ENAMETOOLONG"; 4]);
    sandbox.files().remove_recursive(&"x".repeat(200)).await.unwrap();
    sh(sandbox, DEEP).await;
    sandbox.files().remove_recursive("deep").await.unwrap();
    assert_eq!(facts(sandbox).await, scene.before);

    sh(sandbox, DEEP).await;
    scene.assert_resets("a deep tree").await;

    let home = sh(sandbox, &format!("cd; pwd; {LONG_PATH}; {DEEP}; chmod 0 .")).await;
    sandbox.close().await.unwrap();
    // Only in bare mode is that a folder of the host's.
    assert!(has(OwnRoot) || !std::path::Path::new(&home).parent().unwrap().exists());
}

#[tokio::test]
async fn a_workspace_that_was_opened_to_others_is_closed_again() {
    let scene = Scene::new(builder()).await;
    let before = sh(&scene.sandbox, "stat -c %a .").await;
    assert_ne!(sh(&scene.sandbox, "chmod 1777 .; stat -c %a .").await, before);
    scene.sandbox.restore(&scene.snapshot).await.unwrap();
    assert_eq!(sh(&scene.sandbox, "stat -c %a .").await, before);
}

#[tokio::test]
async fn a_closed_workspace_is_copied_whole_and_stays_closed() {
    let scene = Scene::new(builder()).await;
    let sandbox = &scene.sandbox;
    let destination = tempfile::tempdir().unwrap();
    sh(sandbox, "chmod 0 .").await;
    assert_eq!(sandbox.snapshot().await.unwrap().entries, scene.snapshot.entries);
    assert_eq!(facts(&sandbox.fork().await.unwrap()).await, scene.before);
    sandbox.files().download(sandbox.workdir(), &destination).await.unwrap();
    assert_eq!(read(destination.path().join("src/inner/file")), "inner\n");
    assert_eq!(sandbox.files().list(".").await.unwrap_err().code(), "EACCES");
}

#[tokio::test]
#[ignore = "it is slow, so only `scripts/test --full` runs it"]
async fn a_restore_removes_more_than_a_million_entries() {
    let workspace = tempfile::tempdir().unwrap();
    // The shortest wait on a silent guest, which the removal must outlast by reporting progress.
    let scene = Scene::new(builder().workspace(workspace.path()).call_timeout("30s")).await;
    // Further names for a file are the quickest entries to make.
    for group in 0..21 {
        let folder = workspace.path().join(if group == 0 { "." } else { "src" });
        let first = folder.join(format!("{group}"));
        fs::write(&first, "").unwrap();
        for number in 0..48_000 {
            fs::hard_link(&first, folder.join(format!("{group}-{number}"))).unwrap();
        }
    }
    scene.assert_resets("a million entries").await;
    sh(&scene.sandbox, "chmod 755 src/inner").await;
}

#[tokio::test]
async fn a_workspace_that_the_host_has_deleted_or_replaced_is_an_error() {
    for (is_moved, is_replaced) in [(false, false), (false, true), (true, true)] {
        let parent = tempfile::tempdir().unwrap();
        let store = tempfile::tempdir().unwrap();
        let workspace = parent.path().join("workspace");
        let old = parent.path().join("old");
        fs::create_dir(&workspace).and_then(|()| fs::write(workspace.join("a"), "a")).unwrap();
        let sandbox = start(builder().workspace(&workspace).snapshot_store(store.path())).await;
        let files = sandbox.files();
        let snapshot = sandbox.snapshot().await.unwrap();
        if is_moved {
            fs::rename(&workspace, &old).unwrap();
        } else {
            fs::remove_dir_all(&workspace).unwrap();
        }
        if is_replaced {
            fs::create_dir(&workspace).unwrap();
        }
        let errors = [
            sandbox.snapshot().await.err(),
            sandbox.fork().await.err(),
            sandbox.diff(&snapshot).await.err(),
            sandbox.restore(&snapshot).await.err(),
            files.list(".").await.err(),
            files.list_recursive("/workspace").await.err(),
            files.search("a").await.err(),
            files.download(".", parent.path().join("copy")).await.err(),
            files.write("b", "b").await.err(),
        ];
        for (index, error) in errors.into_iter().enumerate() {
            let error = error.unwrap();
            let is_clear = error.to_string().contains("deleted, moved or replaced");
            assert!(error.code() == "ENOENT" && is_clear, "{index}: {error}");
        }
        files.write("~/elsewhere", "works").await.unwrap();
        assert_eq!(cagekit::SnapshotStore::new(store.path()).list().await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_mounted_folder_that_the_host_has_deleted_is_not_an_empty_one() {
    let data = canary_folder();
    let destination = tempfile::tempdir().unwrap();
    let path = data.path().to_str().unwrap().to_owned();
    let sandbox = start(builder().mount(cagekit::Mount::new(&path))).await;
    assert_eq!(sandbox.files().list(&path).await.unwrap().len(), 1);
    data.close().unwrap();
    let errors = [
        sandbox.files().list(&path).await.err(),
        sandbox.files().search("alive").path(&path).await.err(),
        sandbox.files().download(&path, &destination).await.err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().code()), ["ENOENT"; 3]);
}
