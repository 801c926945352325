//! A sandbox full of files, with a store of its own.

use std::time::Duration;

use cagekit::{Result, SandboxHandle, Snapshot, SnapshotStore};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support;

/// A temporary folder on a real disk. `/tmp` may be a tmpfs.
pub(crate) fn on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub(crate) fn in_memory() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

pub(crate) struct Fixture {
    pub(crate) sandbox: SandboxHandle,
    pub(crate) store: SnapshotStore,
    pub(crate) files: usize,
    runtime: Runtime,
    _store_folder: TempDir,
}

impl Fixture {
    /// Starts a sandbox whose workspace has `files` different text files of 4 kB, in folders of
    /// 100.
    pub(crate) fn new(files: usize, store_folder: TempDir) -> Self {
        let runtime = support::runtime();
        let builder = cagekit::builder().snapshot_store(store_folder.path());
        let sandbox = runtime.block_on(builder.start()).unwrap();
        let store = SnapshotStore::new(store_folder.path());
        let fixture = Self { sandbox, store, files, runtime, _store_folder: store_folder };
        fixture.rewrite(files);
        fixture
    }

    /// Gives the first `count` files new content.
    pub(crate) fn rewrite(&self, count: usize) {
        // The script ends with a pause, so that the files' `ctime` is old enough for a snapshot to
        // tell later that they have not changed again.
        let script = format!(
            "import os, time\n\
             for n in range({count}):\n  \
               os.makedirs(str(n // 100), exist_ok=True)\n  \
               open(f'{{n // 100}}/{{n}}', 'w').write(os.urandom(2000).hex('\\n', 40))\n\
             time.sleep(0.05)"
        );
        self.block_on(self.sandbox.run(["python3", "-c", &script]).check(true));
    }

    pub(crate) fn block_on<T>(&self, call: impl IntoFuture<Output = Result<T>>) -> T {
        self.runtime.block_on(call.into_future()).unwrap()
    }

    pub(crate) fn time<T>(&self, call: impl IntoFuture<Output = Result<T>>) -> (Duration, T) {
        support::time(|| self.block_on(call))
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.block_on(self.sandbox.snapshot())
    }

    pub(crate) fn empty_store(&self) {
        for snapshot in self.block_on(self.store.list()) {
            self.block_on(snapshot.delete());
        }
    }

    /// Times a snapshot into an empty store.
    pub(crate) fn first_snapshot(&self) -> Duration {
        self.empty_store();
        let fork = self.block_on(self.sandbox.fork());
        let (elapsed, _) = self.time(fork.snapshot());
        self.block_on(fork.close());
        elapsed
    }

    /// Times a snapshot after one file has changed.
    pub(crate) fn second_snapshot(&self) -> Duration {
        self.snapshot();
        self.rewrite(1);
        self.time(self.sandbox.snapshot()).0
    }
}
