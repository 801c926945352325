//! A workspace of 10,000 files, compared with one of 1,000.

use std::time::Duration;

use criterion::Criterion;

use crate::fixture::{Fixture, in_memory, on_disk};
use crate::support::compare_timed;

const BASE_FILES: usize = 1_000;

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
    let base = Fixture::new(BASE_FILES, on_disk());
    let large = Fixture::new(10 * BASE_FILES, on_disk());
    for (name, operation) in operations {
        let name = format!("Ten times the files: {name}");
        compare_timed(criterion, &name, || operation(&large), ("1,000 files", || operation(&base)));
        base.empty_store();
        large.empty_store();
    }
}

fn restore(fixture: &Fixture) -> Duration {
    let snapshot = fixture.snapshot();
    fixture.rewrite(fixture.files);
    fixture.time(fixture.sandbox.restore(&snapshot)).0
}

fn diff(fixture: &Fixture) -> Duration {
    let snapshot = fixture.snapshot();
    fixture
        .block_on(fixture.sandbox.run("for file in */*0; do echo more >> $file; done").check(true));
    let (elapsed, diff) = fixture.time(fixture.sandbox.diff(&snapshot));
    assert!(diff.complete && diff.changed.len() == fixture.files / 10);
    elapsed
}

fn fork(fixture: &Fixture) -> Duration {
    let (elapsed, fork) = fixture.time(fixture.sandbox.fork());
    fixture.block_on(fork.close());
    elapsed
}

fn get(fixture: &Fixture) -> Duration {
    fixture.time(fixture.store.get(&fixture.snapshot().id)).0
}

fn verify(fixture: &Fixture) -> Duration {
    fixture.time(fixture.snapshot().verify()).0
}

fn export(fixture: &Fixture) -> Duration {
    fixture.time(fixture.snapshot().export(on_disk().path().join("tar"))).0
}

fn import(fixture: &Fixture) -> Duration {
    let folder = in_memory();
    let tar = folder.path().join("tar");
    fixture.block_on(fixture.snapshot().export(&tar));
    fixture.empty_store();
    fixture.time(fixture.store.import(&tar)).0
}

fn delete(fixture: &Fixture) -> Duration {
    let (elapsed, freed) = fixture.time(fixture.snapshot().delete());
    assert_ne!(freed, 0);
    elapsed
}

fn upload(fixture: &Fixture) -> Duration {
    let folder = in_memory();
    fixture.block_on(fixture.sandbox.files().download(".", &folder));
    let empty = fixture.block_on(cagekit::builder().start());
    let (elapsed, ()) = fixture.time(empty.files().upload(&folder, "."));
    fixture.block_on(empty.close());
    elapsed
}

fn download(fixture: &Fixture) -> Duration {
    let folder = in_memory();
    fixture.time(fixture.sandbox.files().download(".", &folder)).0
}

fn list(fixture: &Fixture) -> Duration {
    let (elapsed, listing) = fixture.time(fixture.sandbox.files().list_recursive("."));
    assert!(listing.entries.len() > fixture.files);
    elapsed
}

fn search(fixture: &Fixture) -> Duration {
    let (elapsed, found) =
        fixture.time(fixture.sandbox.files().search("^abc[0-7]").max_matches(fixture.files));
    assert!(!found.matches.is_empty() && !found.truncated);
    elapsed
}
