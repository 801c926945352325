//! A restore resets a workspace, whatever a command has done to it. Other calls on such a workspace
//! either complete or fail with a clear error.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use cagekit::{Builder, SandboxHandle, Snapshot};

use crate::support::*;

const CREATE_FILES: &str = "mkdir -p src/inner; echo one > src/a; echo one > src/b; touch -r src/a src/b; \
    ln src/a twin; ln -s src link; echo inner > src/inner/file; seq 100000 > data; chmod 555 src/inner";

/// A script that creates a path of over 5,000 bytes, with a file at its end.
pub(crate) const CREATE_LONG_PATH: &str = "python3 -c \"
import os
for _ in range(25): os.mkdir('x' * 200); os.chdir('x' * 200)
open('far', 'w').write('needle')\"";

/// A script that creates 3,000 nested folders, every tenth one with mode 0. It builds from the
/// bottom up, so that each step works on a short path.
const CREATE_DEEP_TREE: &str = "python3 -c \"
import os
os.mkdir('deep')
for _ in range(300):
    os.makedirs('next/' + 'd/' * 8); os.rename('deep', 'next/' + 'd/' * 8 + 'd')
    os.chmod('next/d', 0); os.rename('next', 'deep')\"";

/// A sandbox whose workspace has the files of [`CREATE_FILES`], and a snapshot of them.
struct Fixture {
    sandbox: SandboxHandle,
    snapshot: Snapshot,
    /// The workspace when the snapshot was taken, as [`describe_workspace`] gives it.
    before: String,
    store: tempfile::TempDir,
}

impl Fixture {
    async fn new(builder: Builder) -> Self {
        let store = tempfile::tempdir().unwrap();
        let sandbox = start(builder.snapshot_store(store.path())).await;
        // The pause makes the files old enough for a later scan to trust their change times.
        sh(&sandbox, &format!("{CREATE_FILES}; sleep 0.1")).await;
        let snapshot = sandbox.snapshot().await.unwrap();
        Self { before: describe_workspace(&sandbox).await, sandbox, snapshot, store }
    }

    /// Restores the snapshot, and asserts that the workspace is as it was then.
    async fn assert_resets(&self, description: &str) {
        self.sandbox
            .restore(&self.snapshot)
            .await
            .unwrap_or_else(|error| panic!("{description}: {error}"));
        assert_eq!(describe_workspace(&self.sandbox).await, self.before, "{description}");
    }

    /// Runs a script that fills the disk, and asserts that it fails or is killed.
    async fn fill_disk(&self, script: &str) {
        assert!(!self.sandbox.run(script).await.unwrap().success(), "{script}");
    }
}

/// Lists everything that a restore must reset: paths, kinds, modes, times, links and checksums.
async fn describe_workspace(sandbox: &SandboxHandle) -> String {
    let script = "stat -c %a .; find . -mindepth 1 -type d -printf '%p %m %T@\\n' \
                  -o -type f -printf '%p %m %T@ %n ' -exec cksum {} ';' -o -printf '%p %y %l\\n' | sort";
    sh(sandbox, script).await
}

const DAMAGING_SCRIPTS: &[&str] = &[
    "truncate -s 2G big; truncate -s 1T data src/huge",
    "echo > src/new; chmod 0 src/inner/file src/inner src/b src data .",
    "mkdir -p new/shut; echo > new/shut/file; chmod 0 new/shut new; chmod 500 .",
    "mkfifo fifo; rm data src/b; mkfifo data; \
     python3 -c \"import socket as s; [s.socket(s.AF_UNIX).bind(p) for p in ('sock', 'src/b')]\"",
    "chmod 755 src/inner; rm -r src data link; echo > src; mkdir -p data/x link",
    "ln data extra; ln -f src/a src/b",
    "cp -p twin copy; mv copy twin",
    "touch -r src/a time; echo two > src/a; touch -r time src/a; rm time",
    CREATE_LONG_PATH,
];

#[tokio::test]
async fn a_restore_undoes_each_kind_of_damage() {
    let workspace = tempfile::tempdir().unwrap();
    let on_host = has(HostFolders).then(|| builder().workspace(workspace.path()));
    for builder in [builder()].into_iter().chain(on_host) {
        let fixture = Fixture::new(builder).await;
        for script in DAMAGING_SCRIPTS {
            sh(&fixture.sandbox, script).await;
            fixture.assert_resets(script).await;
        }
        // When a symlink replaces a folder, the restore must not touch the symlink's target.
        let swap = "cp -a src ~/src; echo kept > ~/src/own; chmod 755 src/inner; rm -r src; ln -s ~/src src";
        sh(&fixture.sandbox, swap).await;
        fixture.assert_resets(swap).await;
        assert_eq!(sh(&fixture.sandbox, "cat ~/src/own ~/src/a").await, "kept\none");

        // Where ACLs are supported, a default ACL of `u::-,g::-,o::-` leaves new entries with no
        // permissions.
        let acl = "import os, struct; os.remove('src/b')\n\
            acl = struct.pack('<I' + 'HHi' * 3, 2, 1, 0, -1, 4, 0, -1, 32, 0, -1)\n\
            try: os.setxattr('src', 'system.posix_acl_default', acl)\n\
            except OSError: pass";
        python(&fixture.sandbox, acl).await;
        fixture.assert_resets("an ACL").await;
        sh(&fixture.sandbox, "chmod 755 src/inner").await;
    }
}

#[tokio::test]
async fn a_restore_does_not_rewrite_unchanged_files() {
    let fixture = Fixture::new(builder()).await;
    let identities = "stat -c '%n %i %z' data src/a src/b twin link";
    let before = sh(&fixture.sandbox, &format!("echo > extra; {identities}")).await;
    fixture.assert_resets("an extra file").await;
    assert_eq!(sh(&fixture.sandbox, identities).await, before);
}

#[tokio::test]
async fn a_restore_makes_room_on_a_full_disk() {
    let fixture = Fixture::new(builder().disk("4MiB")).await;
    for script in [
        "cat /dev/zero > junk",
        "rm data twin; cat /dev/zero > junk",
        "cat /dev/zero >> data",
        "echo >> data; echo >> twin; cat /dev/zero > src/junk; chmod 0 src .; false",
    ] {
        fixture.fill_disk(script).await;
        fixture.assert_resets(script).await;
        fixture.sandbox.files().write("~/room", "again").await.unwrap();
    }
}

#[tokio::test]
async fn a_restore_makes_room_when_no_inode_is_left() {
    needs!(FileCountLimit);
    let fixture = Fixture::new(builder().disk("4MiB")).await;
    fixture.fill_disk("rm data link; mkdir many; cd many; seq 9000 | xargs touch").await;
    fixture.assert_resets("too many files").await;
}

#[tokio::test]
async fn a_damaged_snapshot_changes_nothing_even_on_a_full_disk() {
    let fixture = Fixture::new(builder().disk("4MiB")).await;
    fixture.fill_disk("echo mine > data; echo mine > src/inner/file; cat /dev/zero > junk").await;
    // Damage content that is restored after `data`, so the restore runs out of space first.
    let hash = blake3::hash(b"inner\n").to_hex();
    let blob = fixture.store.path().join("blobs").join(hash.as_str());
    fs::remove_file(&blob).unwrap();
    fs::write(&blob, "INNER\n").unwrap();
    let before = describe_workspace(&fixture.sandbox).await;
    let error = fixture.sandbox.restore(&fixture.snapshot).await.unwrap_err();
    assert!(!error.to_string().contains("changed"), "{error}");
    assert_damaged(error);
    assert_eq!(describe_workspace(&fixture.sandbox).await, before);
}

#[tokio::test]
async fn a_restore_that_finds_no_room_says_that_it_changed_the_workspace() {
    // Bare mode measures disk use between calls, so a single restore does not fail there.
    if !has(MemoryBackedDisk) {
        return;
    }

    let fixture = Fixture::new(builder().disk("4MiB")).await;
    // A file that is held open still takes up space after it is removed.
    let script = "rm data; exec 3> junk; cat /dev/zero >&3; exec sleep 2041";
    let holder = fixture.sandbox.spawn(script).await.unwrap();
    await_processes(&fixture.sandbox, "sleep 2041", 1).await;
    let error = fixture.sandbox.restore(&fixture.snapshot).await.unwrap_err();
    assert!(error.code() == "ENOSPC" && error.to_string().contains("was changed"), "{error}");
    holder.kill();
    holder.wait().await.unwrap();
    eventually("the room is back", async || {
        fixture.sandbox.restore(&fixture.snapshot).await.is_ok()
    })
    .await;
    fixture.assert_resets("a second try").await;
}

#[tokio::test]
async fn a_restore_names_what_it_could_not_remove() {
    // Only root can plant another user's files.
    if !has(PrivilegedCaller) {
        return;
    }

    let workspace = tempfile::tempdir().unwrap();
    chown(&workspace, Some(4242), Some(4242)).unwrap();
    let fixture = Fixture::new(builder().workspace(workspace.path())).await;
    sh(&fixture.sandbox, "rm data; mkdir build; echo > build/own").await;
    let foreign = workspace.path().join("build/foreign");
    fs::create_dir(&foreign).unwrap();
    fs::write(foreign.join("file"), "").unwrap();
    fs::set_permissions(&foreign, PermissionsExt::from_mode(0o755)).unwrap();

    let error = fixture.sandbox.restore(&fixture.snapshot).await.unwrap_err();
    assert!(error.to_string().contains("was changed"), "{error}");
    let cagekit::Error::File(error) = error else { panic!("{error}") };
    let (remaining, below) = error.path().split_once("/foreign").unwrap();
    assert!(["", "/file"].contains(&below), "{error}");
    fs::remove_dir_all(workspace.path().join(remaining)).unwrap();
    assert_eq!(describe_workspace(&fixture.sandbox).await, fixture.before);

    // Where the sandbox cannot even move the extra entry, nothing changes.
    let foreign = workspace.path().join("src");
    fs::write(foreign.join("file"), "").unwrap();
    chown(&foreign, Some(0), Some(0)).unwrap();
    sh(&fixture.sandbox, "echo mine > data").await;
    let before = describe_workspace(&fixture.sandbox).await;
    let error = fixture.sandbox.restore(&fixture.snapshot).await.unwrap_err().to_string();
    assert!(error.contains("src/file") && !error.contains("was changed"), "{error}");
    assert_eq!(describe_workspace(&fixture.sandbox).await, before);
}

#[tokio::test]
async fn a_tree_of_any_depth_is_removed_and_never_copied_in_part() {
    let fixture = Fixture::new(builder()).await;
    let sandbox = &fixture.sandbox;
    let destination = tempfile::tempdir().unwrap();
    sh(sandbox, CREATE_LONG_PATH).await;
    let errors = [
        sandbox.snapshot().await.err(),
        sandbox.fork().await.err(),
        sandbox.diff(&fixture.snapshot).await.err(),
        sandbox.files().download(".", &destination).await.err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().code()), ["ENAMETOOLONG"; 4]);
    sandbox.files().remove_recursive(&"x".repeat(200)).await.unwrap();
    sh(sandbox, CREATE_DEEP_TREE).await;
    sandbox.files().remove_recursive("deep").await.unwrap();
    assert_eq!(describe_workspace(sandbox).await, fixture.before);

    sh(sandbox, CREATE_DEEP_TREE).await;
    fixture.assert_resets("a deep tree").await;

    let home =
        sh(sandbox, &format!("cd; pwd; {CREATE_LONG_PATH}; {CREATE_DEEP_TREE}; chmod 0 .")).await;
    sandbox.close().await.unwrap();
    // The home folder is a host folder only in bare mode, where closing must remove it.
    assert!(has(OwnRoot) || !std::path::Path::new(&home).parent().unwrap().exists());
}

#[tokio::test]
async fn a_restore_resets_the_mode_of_the_workspace_itself() {
    let fixture = Fixture::new(builder()).await;
    let before = sh(&fixture.sandbox, "stat -c %a .").await;
    assert_ne!(sh(&fixture.sandbox, "chmod 1777 .; stat -c %a .").await, before);
    fixture.sandbox.restore(&fixture.snapshot).await.unwrap();
    assert_eq!(sh(&fixture.sandbox, "stat -c %a .").await, before);
}

#[tokio::test]
async fn an_unreadable_workspace_is_copied_whole_and_stays_unreadable() {
    let fixture = Fixture::new(builder()).await;
    let sandbox = &fixture.sandbox;
    let destination = tempfile::tempdir().unwrap();
    sh(sandbox, "chmod 0 .").await;
    assert_eq!(sandbox.snapshot().await.unwrap().entries, fixture.snapshot.entries);
    assert_eq!(describe_workspace(&sandbox.fork().await.unwrap()).await, fixture.before);
    sandbox.files().download(sandbox.workdir(), &destination).await.unwrap();
    assert_eq!(read(destination.path().join("src/inner/file")), "inner\n");
    assert_eq!(sandbox.files().list(".").await.unwrap_err().code(), "EACCES");
}

#[tokio::test]
#[ignore = "it is slow, so only `scripts/test --full` runs it"]
async fn a_restore_removes_more_than_a_million_entries() {
    needs!(HostFolders);
    let workspace = tempfile::tempdir().unwrap();
    // This timeout gives the shortest wait for a silent guest. The removal takes longer, so it must
    // report progress.
    let fixture = Fixture::new(builder().workspace(workspace.path()).call_timeout("30s")).await;
    // Hard links are the quickest entries to create.
    for group in 0..21 {
        let folder = workspace.path().join(if group == 0 { "." } else { "src" });
        let first = folder.join(format!("{group}"));
        fs::write(&first, "").unwrap();
        for number in 0..48_000 {
            fs::hard_link(&first, folder.join(format!("{group}-{number}"))).unwrap();
        }
    }

    fixture.assert_resets("a million entries").await;
    sh(&fixture.sandbox, "chmod 755 src/inner").await;
}

#[tokio::test]
async fn a_workspace_that_the_host_has_deleted_or_replaced_is_an_error() {
    needs!(HostFolders);
    for (is_moved, is_replaced) in [(false, false), (false, true), (true, true)] {
        let parent = tempfile::tempdir().unwrap();
        let store = tempfile::tempdir().unwrap();
        let workspace = parent.path().join("workspace");
        let old = parent.path().join("old");
        fs::create_dir(&workspace).unwrap();
        fs::write(workspace.join("a"), "a").unwrap();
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
    needs!(HostFolders);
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
