//! A workspace of 10,000 files beside one of 1,000.

use std::time::Duration;

use criterion::Criterion;

use crate::fixture::{Fixture, in_memory, on_disk};
use crate::support::compare_timed;

const USUAL_FILES: usize = 1_000;

type Operation = fn(&Fixture) -> Duration;

pub(crate) fn all(criterion: &mut Criterion) {
    let operations: [(&str, Operation); _] = [
        ("a first snapshot", Fixture::first_snapshot),
        ("a snapshot after one change", Fixture::second_snapshot),
        ("a restore of all", restore),
        ("a diff of a tenth", diff),
        ("a fork", fork),
        ("get", get),
        ("verify", verify),
        ("export", export),
        ("import", import),
        ("delete", delete),
        ("upload", upload),
        ("download", download),
        ("list", list),
        ("search", search),
    ];
    let usual = Fixture::new(USUAL_FILES, on_disk());
    let large = Fixture::new(10 * USUAL_FILES, on_disk());
    for (name, operation) in operations {
        let name = format!("Ten times the files: {name}");
        compare_timed(
            criterion,
            &name,
            || operation(&large),
            ("1,000 files", || operation(&usual)),
        );
        usual.empty_store();
        large.empty_store();
    }
}

fn restore(it: &Fixture) -> Duration {
    let snapshot = it.snapshot();
    it.rewrite(it.files);
    it.time(it.sandbox.restore(&snapshot)).0
}

fn diff(it: &Fixture) -> Duration {
    let snapshot = it.snapshot();
    it.wait(it.sandbox.run("for file in */*0; do echo more >> $file; done").check(true));
    let (taken, diff) = it.time(it.sandbox.diff(&snapshot));
    assert!(diff.complete && diff.changed.len() == it.files / 10);
    taken
}

fn fork(it: &Fixture) -> Duration {
    let (taken, fork) = it.time(it.sandbox.fork());
    it.wait(fork.close());
    taken
}

fn get(it: &Fixture) -> Duration {
    it.time(it.store.get(&it.snapshot().id)).0
}

fn verify(it: &Fixture) -> Duration {
    it.time(it.snapshot().verify()).0
}

fn export(it: &Fixture) -> Duration {
    it.time(it.snapshot().export(on_disk().path().join("tar"))).0
}

fn import(it: &Fixture) -> Duration {
    let folder = in_memory();
    let tar = folder.path().join("tar");
    it.wait(it.snapshot().export(&tar));
    it.empty_store();
    it.time(it.store.import(&tar)).0
}

fn delete(it: &Fixture) -> Duration {
    let (taken, freed) = it.time(it.snapshot().delete());
    assert_ne!(freed, 0);
    taken
}

fn upload(it: &Fixture) -> Duration {
    let folder = in_memory();
    it.wait(it.sandbox.files().download(".", &folder));
    let empty = it.wait(cagekit::builder().start());
    let (taken, ()) = it.time(empty.files().upload(&folder, "."));
    it.wait(empty.close());
    taken
}

fn download(it: &Fixture) -> Duration {
    let folder = in_memory();
    it.time(it.sandbox.files().download(".", &folder)).0
}

fn list(it: &Fixture) -> Duration {
    let (taken, listing) = it.time(it.sandbox.files().list_recursive("."));
    assert!(listing.entries.len() > it.files);
    taken
}

fn search(it: &Fixture) -> Duration {
    let (taken, found) = it.time(it.sandbox.files().search("^abc[0-7]").max_matches(it.files));
    assert!(!found.matches.is_empty() && !found.truncated);
    taken
}
