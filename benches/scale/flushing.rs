//! An upper bound on the cost of flushing a snapshot. The peer's store is on tmpfs, where a flush
//! does nothing and writing is cheaper too.

use criterion::Criterion;

use crate::fixture::{Fixture, in_memory, on_disk};
use crate::support::compare_timed;

const FILES: usize = 10_000;
const PEER: &str = "a store on tmpfs";

pub(crate) fn all(criterion: &mut Criterion) {
    let disk = Fixture::new(FILES, on_disk());
    let memory = Fixture::new(FILES, in_memory());
    compare_timed(
        criterion,
        "Flushed to disk: a first snapshot",
        || disk.first_snapshot(),
        (PEER, || memory.first_snapshot()),
    );
    compare_timed(
        criterion,
        "Flushed to disk: a snapshot after one change",
        || disk.second_snapshot(),
        (PEER, || memory.second_snapshot()),
    );
}
