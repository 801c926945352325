//! Times each operation on an audit log of ten times the base size, compared with a log of the base
//! size.
//!
//! The ratio should be about 1 where the amount of work stays the same, and about 10 where the
//! operation reads the whole log. For PostgreSQL, `tests/postgres.rs` counts the rows that the
//! query plans read.

#![allow(missing_docs, clippy::unwrap_used)]

mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cagekit::audit::{self, Decision, Draft, Event, Filter};
use cagekit::json;
use futures_util::FutureExt;
use support::{is_timed, record_times, time};

const BASE_RECORDS: u64 = 10_000;
const PAGE: u64 = 100;
/// An operation is repeated at least this often, and for at least this long.
const MIN_ROUNDS: usize = 3;
const MIN_TIME: Duration = Duration::from_millis(500);

/// A test log. Every other record belongs to the sandbox `long`. The rest belong to short-lived
/// sandboxes, with 50 records each.
struct Log {
    path: PathBuf,
    records: u64,
}

fn draft(number: u64) -> Draft {
    let sandbox = if number.is_multiple_of(2) { "long".to_owned() } else { short_sandbox(number) };
    let event = Event::call("run".to_owned(), json!({ "command": "ls" }), Decision::Allowed, None);
    Draft::new(&sandbox, event, None)
}

fn short_sandbox(number: u64) -> String {
    format!("sb-{}", number / 100)
}

impl Log {
    fn new(folder: &Path, extension: &str, records: u64) -> Self {
        let path = folder.join(format!("{records}.{extension}"));
        let sink = audit::open(&path).unwrap();
        for number in 0..records {
            sink.append(draft(number)).now_or_never().unwrap().unwrap();
        }
        Self { path, records }
    }

    fn read(&self, filter: &Filter, expected: u64) -> Duration {
        let (elapsed, records) = time(|| audit::read(&self.path, filter).unwrap());
        assert_eq!(records.len() as u64, expected);
        elapsed
    }

    fn page_from(&self, filter: Filter, seq: u64) -> Duration {
        self.read(&filter.from_seq(seq).page(PAGE as usize), PAGE)
    }

    /// Runs `cagekit audit`, with the log's path after the first argument.
    fn command(&self, arguments: &[&str]) -> Duration {
        let mut command =
            Command::new(std::env::current_exe().unwrap().with_file_name("../cagekit"));
        command.args(["audit", arguments[0]]).arg(&self.path).args(&arguments[1..]);
        let (elapsed, status) = time(|| command.stdout(Stdio::null()).status().unwrap());
        assert!(status.success());
        elapsed
    }
}

type Operation = (&'static str, fn(&Log) -> Duration);

const OPERATIONS: &[Operation] = &[
    ("open", |log| time(|| audit::open(&log.path).unwrap()).0),
    ("a page near the start", |log| log.page_from(Filter::default(), 2)),
    ("a page in the middle", |log| log.page_from(Filter::default(), log.records / 2)),
    ("the last page", |log| log.page_from(Filter::default(), log.records - PAGE)),
    ("a page of a long sandbox", |log| {
        log.page_from(Filter::default().sandbox("long"), log.records / 2)
    }),
    ("the newest sandbox's own log", |log| {
        let sandbox = Filter::default().sandbox(short_sandbox(log.records - 1));
        log.read(&sandbox.from_seq(log.records - 99), 50)
    }),
    ("one sandbox, by its id alone", |log| log.read(&Filter::default().sandbox("sb-1"), 50)),
    ("all pages, one by one", |log| {
        (1..log.records)
            .step_by(PAGE as usize)
            .map(|seq| log.page_from(Filter::default(), seq))
            .sum()
    }),
    ("verify", |log| time(|| audit::verify(&log.path).unwrap()).0),
    ("`audit show`", |log| log.command(&["show", &(log.records / 2).to_string()])),
    ("`audit list --sandbox`", |log| log.command(&["list", "--sandbox", "sb-1"])),
    ("`audit list`", |log| log.command(&["list"])),
    ("`audit export`", |log| log.command(&["export"])),
    // This operation comes last, because it makes the logs longer.
    ("ten appends", |log| {
        let sink = audit::open(&log.path).unwrap();
        let append = |number| sink.append(draft(number)).now_or_never().unwrap().unwrap();
        // The first append is not timed, because the first write to a new write-ahead log syncs the
        // disk.
        append(log.records);
        time(|| (0..10).map(|number| append(log.records + number)).collect::<Vec<_>>()).0
    }),
];

/// An optional argument selects the operations whose names contain it.
fn main() {
    let name_filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let base_records = if is_timed() { BASE_RECORDS } else { 4 * PAGE };
    for (format, extension) in [("JSON Lines", "jsonl"), ("SQLite", "db")] {
        let folder = tempfile::tempdir().unwrap();
        let [small, large] =
            [base_records, 10 * base_records].map(|size| Log::new(folder.path(), extension, size));
        for (operation, run) in OPERATIONS {
            let name = format!("{format}, ten times the log: {operation}");
            if name_filter.as_ref().is_some_and(|name_filter| !name.contains(name_filter)) {
                continue;
            }
            // The sides alternate, so that a machine whose speed drifts favours neither.
            let mut on_large = vec![run(&large)];
            let mut on_small = vec![run(&small)];
            if is_timed() {
                let start = Instant::now();
                while on_large.len() < MIN_ROUNDS || start.elapsed() < MIN_TIME {
                    on_large.push(run(&large));
                    on_small.push(run(&small));
                }
                record_times(&name, on_large, (&format!("{base_records} records"), on_small));
            }
        }
    }
}
