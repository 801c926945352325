//! A store of 500 snapshots, compared with one of 50. Each snapshot has 5 files of its own, and
//! shares 95 with the others.

use std::process::Command;
use std::time::Duration;

use cagekit::{Snapshot, SnapshotStore};
use criterion::Criterion;

use crate::fixture::{Fixture, on_disk};
use crate::support::{compare_timed, spawn, time};

const BASE_SNAPSHOTS: usize = 50;
const FILES: usize = 100;

struct FullStore {
    fixture: Fixture,
    snapshots: Vec<Snapshot>,
}

type Operation = fn(&FullStore) -> Duration;

pub(crate) fn all(criterion: &mut Criterion) {
    let operations: [(&str, Operation); _] = [
        ("Ten times the snapshots: deleting each", FullStore::delete_each),
        ("Ten times the snapshots: list", |store| store.fixture.time(store.fixture.store.list()).0),
        ("Ten times the snapshots: reclaim", |store| {
            store.fixture.time(store.fixture.store.reclaim()).0
        }),
        ("Beside ten times the snapshots: get", FullStore::get),
        ("Beside ten times the snapshots: a restore", FullStore::restore),
        ("Beside ten times the snapshots: taking and deleting one", FullStore::take_and_delete),
    ];
    let base = FullStore::new(BASE_SNAPSHOTS);
    let large = FullStore::new(10 * BASE_SNAPSHOTS);
    for (name, operation) in operations {
        compare_timed(criterion, name, || operation(&large), ("50 snapshots", || operation(&base)));
    }
}

impl FullStore {
    fn new(count: usize) -> Self {
        let fixture = Fixture::new(FILES, on_disk());
        let mut store = Self { fixture, snapshots: Vec::new() };
        for _ in 0..count {
            store.change_own_files();
            store.snapshots.push(store.fixture.snapshot());
        }
        store
    }

    fn change_own_files(&self) {
        for number in 0..5 {
            let path = format!("0/{number}");
            let content = fastrand::u128(..).to_string();
            self.fixture.block_on(self.fixture.sandbox.files().write(&path, content));
        }
    }

    /// Empties a copy of the store, with one call for each snapshot.
    fn delete_each(&self) -> Duration {
        let folder = on_disk();
        let store = SnapshotStore::new(folder.path().join("copy"));
        spawn(
            Command::new("/bin/cp").arg("-a").args([self.fixture.store.folder(), store.folder()]),
        );
        spawn(Command::new("/bin/sync").arg("--file-system").arg(store.folder()));
        let (elapsed, ()) = time(|| {
            for snapshot in &self.snapshots {
                assert_ne!(self.fixture.block_on(store.delete(&snapshot.id)), 0);
            }
        });
        elapsed
    }

    fn get(&self) -> Duration {
        self.fixture.time(self.fixture.store.get(&self.snapshots[0].id)).0
    }

    fn restore(&self) -> Duration {
        self.change_own_files();
        self.fixture.time(self.fixture.sandbox.restore(&self.snapshots[0])).0
    }

    fn take_and_delete(&self) -> Duration {
        self.change_own_files();
        time(|| self.fixture.block_on(self.fixture.snapshot().delete())).0
    }
}
