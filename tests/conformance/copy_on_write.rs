//! Workspaces that share a snapshot's files. A test whose name starts with `the_` is about the host's
//! cache, so the default tier runs it on fewer backends.

use std::path::PathBuf;

use cagekit::{Builder, Mount, SandboxHandle, Snapshot, SnapshotScope};

use crate::landlock_launch::with_failing_syscall;
use crate::snapshots::{CREATE_FILES, describe_workspace};
use crate::support::*;

/// Changes every kind of entry that `CREATE_FILES` makes.
const CHANGE_FILES: &str = "set -e; echo more >> twin; echo more >> src/text; chmod 600 nothing
    rm link; mkdir -p link/x new/ro; echo > new/ro/f; chmod 500 new/ro; rmdir src/empty; echo > src/empty
    chmod 755 fixed; rm -r fixed; mkdir fixed; echo > fixed/other; mv dangling moved";

/// A snapshot in a store of its own. Dropping it leaves nothing in the cache.
struct Prepared {
    snapshot: Snapshot,
    /// The sandbox that the snapshot was taken of.
    original: SandboxHandle,
    _store: tempfile::TempDir,
}

impl Prepared {
    /// Returns `None` where the backend refuses the key.
    async fn by(script: &str, scope: SnapshotScope) -> Option<Self> {
        if !has(SharedSnapshots) {
            return None;
        }
        let store = tempfile::tempdir().unwrap();
        let original = start(builder().snapshot_store(store.path())).await;
        sh(&original, script).await;
        let snapshot = original.snapshot_with(scope).await.unwrap();
        Some(Self { snapshot, original, _store: store })
    }

    async fn workspace_by(script: &str) -> Option<Self> {
        Self::by(script, SnapshotScope::Workspace).await
    }

    fn builder(&self) -> Builder {
        let store = self.snapshot.store.folder();
        builder().snapshot_store(store).snapshot(&self.snapshot).copy_on_write(true)
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // A server's connection needs the runtime that this would block.
        needs!(InThisProcess);
        let snapshot = self.snapshot.clone();
        let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _ = std::thread::spawn(move || runtime().block_on(snapshot.delete())).join();
    }
}

/// Under gVisor, an empty sandbox already uses 2 MiB.
async fn has_few_files_of_its_own(sandbox: &SandboxHandle) -> bool {
    sandbox.usage().await.unwrap().disk_bytes < 4 << 20
}

/// The unpacked snapshots in this process's cache.
fn layers() -> Vec<PathBuf> {
    let folder = std::env::home_dir().unwrap().join(".cache/cagekit/snapshot-layers-1");
    folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn a_backend_that_cannot_share_says_which_can() {
    if has(SharedSnapshots) {
        // Without a snapshot, the key changes nothing.
        assert_eq!(sh(&start(builder().copy_on_write(true)).await, "ls -A").await, "");
    } else {
        assert_start_refused(builder().copy_on_write(true), "landlock").await;
    }
}

#[tokio::test]
async fn a_shared_workspace_equals_a_copy_before_and_after_changes() {
    let Some(prepared) = Prepared::workspace_by(CREATE_FILES).await else { return };
    let before = describe_workspace(&prepared.original).await;
    let sandbox = start(prepared.builder()).await;
    let sibling = start(prepared.builder()).await;
    assert_eq!(describe_workspace(&sandbox).await, before);
    assert!(sandbox.diff(&prepared.snapshot).await.unwrap().changed.is_empty());

    let untimed =
        "find . -path ./shut/* -o -printf '%p %y %m %l\\n' -type f -exec cksum {} ';' | sort";
    for changed in [&sandbox, &prepared.original] {
        sh(changed, CHANGE_FILES).await;
    }
    assert_eq!(sh(&sandbox, untimed).await, sh(&prepared.original, untimed).await);
    assert_eq!(describe_workspace(&sibling).await, before);
    assert_eq!(describe_workspace(&start(prepared.builder()).await).await, before);

    let after = describe_workspace(&sandbox).await;
    let fork = sandbox.fork().await.unwrap();
    let second = sandbox.snapshot().await.unwrap();
    sandbox.restore(&prepared.snapshot).await.unwrap();
    assert_eq!(describe_workspace(&sandbox).await, before);
    assert_eq!(describe_workspace(&fork).await, after);
    assert_eq!(describe_workspace(&start(builder().snapshot(&second)).await).await, after);
}

#[tokio::test]
async fn siblings_share_no_lock_pipe_attribute_or_mapping() {
    let Some(prepared) = Prepared::workspace_by("echo original > file; mkfifo pipe").await else {
        return;
    };
    let one = start(prepared.builder()).await;
    let other = start(prepared.builder()).await;
    let hold = "import fcntl, mmap, os\n\
        locked = open('file'); fcntl.flock(locked, fcntl.LOCK_EX)\n\
        pipe = os.open('pipe', os.O_RDWR); os.write(pipe, b'x')";
    let probe = "import fcntl, os, select\n\
        try: fcntl.flock(open('file'), fcntl.LOCK_EX | fcntl.LOCK_NB); print('free')\n\
        except BlockingIOError: print('locked')\n\
        print(len(select.select([os.open('pipe', os.O_RDWR)], [], [], 0)[0]))";
    if has(HostKernel) {
        assert!(one.run_code(hold).await.unwrap().success());
        assert_eq!(python(&one, probe).await, "locked\n1");
        assert_eq!(python(&other, probe).await, "free\n0");
    }

    let change = "import mmap, os\n\
        with open('file', 'r+b') as file: mmap.mmap(file.fileno(), 0)[:3] = b'NEW'\n\
        os.chmod('file', 0o600); os.utime('file', (5, 5))";
    let state = "cat file; stat -c '%a %Y' file";
    let before = sh(&other, state).await;
    python(&one, change).await;
    assert!(sh(&one, state).await.starts_with("NEWginal\n600 "));
    assert_eq!(sh(&other, state).await, before);
    assert_eq!(sh(&start(prepared.builder()).await, state).await, before);
}

#[tokio::test]
async fn a_write_call_treats_a_shared_file_as_it_does_a_copy() {
    let script = "mkdir fixed; echo old | tee fixed/open locked > plain; chmod 750 plain
        chmod 444 locked; chmod 555 fixed";
    let Some(prepared) = Prepared::workspace_by(script).await else { return };
    let outcome = async |sandbox: &SandboxHandle| {
        let mut written = Vec::new();
        for path in ["fixed/open", "locked", "plain"] {
            written.push(sandbox.files().write(path, "new").await.is_ok());
        }
        (
            written,
            sh(sandbox, "for f in fixed/open locked plain; do stat -c %a $f; cat $f; done").await,
        )
    };
    assert_eq!(outcome(&start(prepared.builder()).await).await, outcome(&prepared.original).await);
}

#[tokio::test]
async fn only_changes_count_against_disk() {
    let script = "head -c 24M /dev/urandom > big; echo small > small";
    let Some(prepared) = Prepared::workspace_by(script).await else { return };
    let checksum = sh(&prepared.original, "cksum big").await;
    for storage in ["memory", "disk"] {
        let builder = prepared.builder().disk("8MiB");
        let builder = if has(RootInside) { builder } else { builder.storage(storage) };
        let sandbox = match try_start(builder).await {
            Err(error) if error.to_string().contains("Linux 6.6") => continue,
            started => started.unwrap(),
        };
        assert_eq!(sh(&sandbox, "cksum big").await, checksum);
        assert!(has_few_files_of_its_own(&sandbox).await);
        assert_eq!(sandbox.snapshot().await.unwrap().bytes, prepared.snapshot.bytes);

        if has(SharedForks) {
            sh(&sandbox, "echo more >> small").await;
            let fork = sandbox.fork().await.unwrap();
            assert_eq!(sh(&fork, "cksum big; cat small").await, format!("{checksum}\nsmall\nmore"));
            fork.files().write("big", "replaced").await.unwrap();
            assert_eq!(sh(&fork.fork().await.unwrap(), "cat big").await, "replaced");
            // The snapshot's file would have to be written again, and does not fit.
            assert_eq!(fork.restore(&prepared.snapshot).await.unwrap_err().code(), "ENOSPC");
            assert_eq!(sh(&fork, "cat big").await, "replaced");
        }

        let overflow = sandbox.run("head -c 40M /dev/zero > own && sleep 60").await.unwrap();
        assert_eq!(overflow.limit, Some(cagekit::Limit::Disk), "{storage}: {overflow:?}");
    }
}

#[tokio::test]
async fn forks_of_random_changes_equal_their_parents() {
    const TREES: &str = include_str!("snapshots/trees.py");
    if !has(SharedForks) {
        return;
    }
    let call = async |sandbox: &SandboxHandle, code: String| {
        python(sandbox, &format!("{TREES}\n{code}")).await
    };
    // A new hard link to a shared file may show another inode until the overlay forgets the file.
    let change = |seed, count| {
        format!("os.link = lambda old, new: shutil.copy(old, new)\nchange({seed}, {count}, True)")
    };
    for seed in 0..4 {
        let script = format!("python3 - <<'END'\n{TREES}\nchange({seed}, 150, True)\nEND");
        let prepared = Prepared::workspace_by(&script).await.unwrap();
        let mut sandbox = start(prepared.builder()).await;
        let mut expected = call(&prepared.original, "describe()".into()).await;
        for generation in 1..=3 {
            let code = format!("describe()\n{}\ndescribe()", change(seed * 10 + generation, 15));
            let output = call(&sandbox, code).await;
            let (at_start, changed) = output.split_once('\n').unwrap();
            assert_eq!(at_start, expected, "seed {seed}, generation {generation}");
            expected = changed.to_owned();
            sandbox = sandbox.fork().await.unwrap();
        }
        assert_eq!(call(&sandbox, "describe()".into()).await, expected, "seed {seed}");
    }
}

#[tokio::test]
async fn a_whole_snapshot_brings_its_home_and_mounts_and_files_lie_on_top() {
    let script =
        "echo home > ~/note; mkdir data; echo hidden > data/old; head -c 8M /dev/zero > big";
    let Some(prepared) = Prepared::by(script, SnapshotScope::All).await else { return };
    let folder = canary_folder();
    let builder = prepared.builder().mount(Mount::new(folder.path()).at("data"));
    let builder = builder.mount(Mount::new(folder.path()).at("new/deeper"));
    let sandbox = start(builder.file("given", "policy")).await;
    let state = "cat ~/note; ls data; ls new/deeper; ls; cat given";
    let expected = "home\ncanary\ncanary\nbig\ndata\ngiven\nnew\npolicy";
    assert_eq!(sh(&sandbox, state).await, expected);
    assert!(has_few_files_of_its_own(&sandbox).await);
    assert_eq!(sh(&sandbox.fork_with(SnapshotScope::All).await.unwrap(), state).await, expected);
}

#[tokio::test]
async fn the_cache_keeps_one_copy_until_the_snapshot_and_its_last_sandbox_are_gone() {
    needs!(InThisProcess);
    const NAME: &str =
        "copy_on_write::the_cache_keeps_one_copy_until_the_snapshot_and_its_last_sandbox_are_gone";
    let Some(_home) = Project::rerun_as_home(NAME, &[]) else { return };
    let Some(prepared) = Prepared::workspace_by(CREATE_FILES).await else { return };
    let expected = describe_workspace(&prepared.original).await;

    let builder = prepared.builder();
    let starts = (0..8).map(|_| builder.start());
    let sandboxes = futures_util::future::try_join_all(starts).await.unwrap();
    assert_eq!(layers().len(), 1);
    cagekit::prune(Some("unix:///no/daemon")).await.ok();
    prepared.snapshot.delete().await.unwrap();
    assert_error(builder.start().await.unwrap_err(), "SnapshotFailed", "there is no snapshot");

    let fork = sandboxes[0].fork().await.unwrap();
    for sandbox in &sandboxes {
        assert_eq!(layers().len(), 1);
        assert_eq!(describe_workspace(sandbox).await, expected);
        sandbox.close().await.unwrap();
    }
    // A fork that has its own copy of the files does not keep the layer.
    assert_eq!(layers().len(), usize::from(has(SharedForks)));
    assert_eq!(describe_workspace(&fork).await, expected);
    fork.close().await.unwrap();
    assert_eq!(layers(), [] as [PathBuf; 0]);
}

#[tokio::test]
async fn the_cache_is_repaired_pruned_and_kept_from_sandboxes() {
    needs!(InThisProcess);
    const NAME: &str = "copy_on_write::the_cache_is_repaired_pruned_and_kept_from_sandboxes";
    let Some(home) = Project::rerun_as_home(NAME, &[]) else { return };
    let script = "echo content > file; touch -d 2001-01-01 file";
    let Some(prepared) = Prepared::workspace_by(script).await else { return };
    let works = async || {
        let sandbox = start(prepared.builder()).await;
        assert_eq!(sh(&sandbox, "cat file").await, "content");
        sandbox.close().await.unwrap();
    };
    works().await;

    // A writer that was killed leaves files without their description.
    let layer = layers().pop().unwrap();
    std::fs::remove_file(layer.join("rest")).unwrap();
    std::fs::write(layer.join("files/file"), "half").unwrap();
    works().await;

    // A tool that cleans caches by age takes the files that are old, however new the layer is.
    let user = start(prepared.builder()).await;
    let clean = ["-type", "f", "-mtime", "+30", "-delete"];
    assert!(std::process::Command::new("find").arg(&layer).args(clean).status().unwrap().success());
    assert!(!layer.join("files/file").exists());
    assert_error(prepared.builder().start().await.unwrap_err(), "SnapshotFailed", "close those");
    user.close().await.unwrap();
    works().await;

    cagekit::prune(Some("unix:///no/daemon")).await.ok();
    assert_eq!(layers(), [] as [PathBuf; 0]);

    let cache = Mount::new(home.path(".cache")).at("/cache").writable();
    assert_start_refused(prepared.builder().mount(cache), "could rewrite it").await;
}

#[tokio::test]
async fn the_content_of_a_damaged_snapshot_is_never_shared() {
    needs!(InThisProcess);
    let Some(prepared) = Prepared::workspace_by("echo content > file").await else { return };
    let mut blobs = prepared.snapshot.store.folder().join("blobs").read_dir().unwrap();
    let blob = blobs.next().unwrap().unwrap().path();
    std::fs::remove_file(&blob).unwrap();
    std::fs::write(blob, "damaged\n").unwrap();
    for _ in 0..2 {
        assert_error(prepared.builder().start().await.unwrap_err(), "SnapshotFailed", "damaged");
    }
}

#[tokio::test]
async fn the_changes_go_to_disk_where_memory_cannot_hold_them() {
    const NAME: &str = "copy_on_write::the_changes_go_to_disk_where_memory_cannot_hold_them";
    const FSETXATTR_GIVES_EOPNOTSUPP: &str = "190 7 0 95";
    if rerun_role().is_none() {
        return assert_passes(rerun(
            NAME,
            "old",
            &with_failing_syscall(FSETXATTR_GIVES_EOPNOTSUPP),
        ));
    }
    let Some(prepared) = Prepared::workspace_by("mkdir -p a/b; echo > a/b/c").await else { return };
    let sandbox = start(prepared.builder()).await;
    assert_eq!(sandbox.policy().storage, cagekit::policy::Storage::Disk);
    assert_eq!(sh(&sandbox, "rm -r a; mkdir a; ls a").await, "");
    if !has(RootInside) {
        assert_start_refused(prepared.builder().storage("memory"), "Linux 6.6").await;
    }
}
