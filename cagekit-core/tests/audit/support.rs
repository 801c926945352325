//! Helpers that the audit tests share.

use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use cagekit_core::Result;
use cagekit_core::audit::{self, AuditSink, Draft, Event, Filter, Key, Record};
use tempfile::TempDir;

/// A path for a log in a folder of its own.
pub(crate) struct Log {
    pub(crate) path: PathBuf,
    _folder: TempDir,
}

impl Log {
    pub(crate) fn named(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        Self { path: folder.path().join(name), _folder: folder }
    }

    /// A new log for each format that this build has.
    pub(crate) fn of_each_format() -> Vec<Self> {
        let mut logs = vec![Self::named("log.jsonl")];
        if cfg!(feature = "sqlite") {
            logs.push(Self::named("log.db"));
        }
        logs
    }

    /// Appends records whose reasons are "step 1" and so on.
    pub(crate) fn fill(&self, count: u64, key: Option<&Key>) -> Vec<Record> {
        let sink = audit::open(&self.path).unwrap();
        let draft = |n| Draft::new("box", Event::closed(format!("step {n}")), key);
        (1..=count).map(|n| expect_ready(sink.append(draft(n))).unwrap()).collect()
    }

    /// Opens a sink that shares no state with other sinks, like one in another process.
    pub(crate) fn independent_sink(&self) -> Arc<dyn AuditSink> {
        #[cfg(feature = "sqlite")]
        if self.path.extension().unwrap() == "db" {
            return Arc::new(audit::SqliteSink::open(&self.path).unwrap());
        }
        Arc::new(audit::JsonlSink::open(&self.path).unwrap())
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        lines(&audit::read(&self.path, &Filter::default()).unwrap())
    }

    /// Replaces what is stored, without going through a sink.
    pub(crate) fn rewrite(&self, lines: &[String]) {
        #[cfg(feature = "sqlite")]
        if self.path.extension().unwrap() == "db" {
            let db = rusqlite::Connection::open(&self.path).unwrap();
            db.execute("DELETE FROM records", []).unwrap();
            for line in lines {
                db.execute("INSERT INTO records (line) VALUES (?1)", [line]).unwrap();
            }
            return;
        }
        fs::write(&self.path, lines.iter().map(|line| line.clone() + "\n").collect::<String>())
            .unwrap();
    }
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/audit").join(name)
}

pub(crate) fn draft(sandbox: &str) -> Draft {
    Draft::new(sandbox, Event::closed("done".into()), None)
}

pub(crate) fn append(sink: &impl AuditSink, sandbox: &str) -> Result<Record> {
    expect_ready(sink.append(draft(sandbox)))
}

pub(crate) fn poll_once<T>(future: impl Future<Output = T>) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Returns the output of a future that must be ready on its first poll.
pub(crate) fn expect_ready<T>(future: impl Future<Output = T>) -> T {
    match poll_once(future) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("not ready on the first poll"),
    }
}

pub(crate) fn lines(records: &[Record]) -> Vec<String> {
    records.iter().map(|record| record.as_json().to_owned()).collect()
}

pub(crate) fn seqs(records: &[Record]) -> Vec<u64> {
    records.iter().map(Record::seq).collect()
}

/// Recomputes the hash of `line` as the manual describes, for a log with no key.
pub(crate) fn rehash(line: &str) -> String {
    let (members, _) = line.rsplit_once(r#","hash":"#).unwrap();
    let hash = blake3::hash(format!("{members}}}").as_bytes());
    format!(r#"{members},"hash":"{hash}"}}"#)
}

/// Asserts that `result` is an audit error whose message contains `expected`.
#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, expected: &str) {
    let Err(error) = result else { panic!("succeeded, but expected {expected:?}") };
    assert_eq!(error.code(), "AuditFailed");
    assert!(error.to_string().contains(expected), "expected {expected:?} in: {error}");
}
