//! A call with its audit log in SQLite, compared with one with the log in memory.

use cagekit::audit::{self, Decision, Draft, Event};
use cagekit::json;
use criterion::Criterion;

use crate::support::{self, compare, is_timed, run};

pub(crate) fn all(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let folder = tempfile::tempdir().unwrap();
    let in_memory = runtime.block_on(cagekit::builder().start()).unwrap();
    let million = if is_timed() { 1_000_000 } else { 100 };
    for (name, stored) in [("A call with SQLite", 0), ("The same after a million records", million)]
    {
        let path = folder.path().join(format!("{stored}.db"));
        let logged = runtime.block_on(cagekit::builder().audit(&path).start()).unwrap();
        let log = audit::open(&path).unwrap();
        let mut records_to_add = 0..stored;
        let call = || {
            // The first call, which is not timed, fills the log.
            for number in &mut records_to_add {
                let id = format!("sb-{:x}", number / 100);
                let arguments = json!({ "command": "ls" });
                let event = Event::call("run".to_owned(), arguments, Decision::Allowed, None);
                runtime.block_on(log.append(Draft::new(&id, event, None))).unwrap();
            }
            runtime.block_on(run(&logged));
        };
        compare(criterion, name, call, ("a log in memory", || runtime.block_on(run(&in_memory))));
    }
}
