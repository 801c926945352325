//! A log that loses records while it is in use refuses further appends. Routine maintenance does
//! not count as a loss.

use std::path::Path;
use std::process::Command;

use cagekit_core::audit::{self, AuditSink, Filter};

use crate::support::{Log, append, assert_fails, expect_ready};

/// Runs `script` with the log's path as `$0`. It takes another process to touch the file, because
/// closing it in this one would release SQLite's locks.
fn shell(script: &str, path: &Path) {
    let status = Command::new("sh").args(["-ec", script]).arg(path).status().unwrap();
    assert!(status.success(), "{script}");
}

#[track_caller]
fn assert_refuses(sink: &impl AuditSink) {
    for _ in 0..2 {
        assert_fails(append(sink, "late"), "while in use");
    }
    assert_fails(expect_ready(sink.records(&Filter::default())), "while in use");
}

/// For each script, a sink writes `records` records to a new log, and the script damages it.
fn assert_each_is_noticed(name: &str, records: u64, scripts: &[&str]) {
    for script in scripts {
        println!("{name} with {records} records: {script}");
        let log = Log::named(name);
        let sink = audit::open(&log.path).unwrap();
        log.fill(records, None);
        shell(script, &log.path);
        assert_refuses(&sink);
    }
}

#[test]
fn a_file_that_is_cut_zeroed_replaced_or_deleted_is_noticed() {
    let scripts = [
        r#": > "$0""#,
        r#"truncate -s -1 "$0""#,
        r#"truncate -s $(($(stat -c %s "$0") / 2)) "$0""#,
        r#"size=$(stat -c %s "$0"); : > "$0"; truncate -s "$size" "$0""#,
        r#"cp "$0" "$0.copy"; mv "$0.copy" "$0""#,
        r#"rm "$0""#,
    ];
    for log in Log::of_each_format() {
        // With 3 records, SQLite has them all in its write-ahead log. With 700, most are in the
        // database file.
        for records in [3, 700] {
            assert_each_is_noticed(
                log.path.file_name().unwrap().to_str().unwrap(),
                records,
                &scripts,
            );
        }
    }
}

#[test]
fn a_log_that_was_emptied_and_has_grown_again_is_noticed() {
    // With 3 records, the new log has the same length and the same last `seq` as the old one.
    for records in [3, 5] {
        for log in Log::of_each_format() {
            let first = log.independent_sink();
            for _ in 0..3 {
                append(&first, "old").unwrap();
            }
            log.rewrite(&[]);
            let second = log.independent_sink();
            for _ in 0..records {
                append(&second, "new").unwrap();
            }
            assert_refuses(&first);
            append(&second, "new").unwrap();
            assert_eq!(audit::verify(&log.path).unwrap().records, records + 1);
        }
    }
}

#[test]
fn a_log_that_another_is_copied_over_is_noticed() {
    for (log, other) in Log::of_each_format().into_iter().zip(Log::of_each_format()) {
        other.fill(1000, None);
        let sink = audit::open(&log.path).unwrap();
        log.fill(700, None);
        shell(&format!(r#"cat '{}' > "$0""#, other.path.display()), &log.path);
        assert_refuses(&sink);
    }
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use rusqlite::Connection;

    use super::*;

    #[test]
    fn a_write_ahead_log_that_is_cut_or_removed_is_noticed() {
        let scripts = [
            r#": > "$0-wal""#,
            r#"truncate -s 5000 "$0-wal""#,
            r#"size=$(stat -c %s "$0-wal"); : > "$0-wal"; truncate -s "$size" "$0-wal""#,
            r#"rm "$0-wal""#,
            r#"rm "$0-wal" "$0-shm""#,
        ];
        assert_each_is_noticed("log.db", 3, &scripts);
        assert_each_is_noticed("log.db", 700, &scripts);
        assert_each_is_noticed("log.db", 3, &[r#"truncate -s -1 "$0-wal""#]);
    }

    #[test]
    fn a_writer_that_was_idle_while_the_log_grew_notices_a_cut() {
        let log = Log::named("log.db");
        let idle = log.independent_sink();
        append(&idle, "idle").unwrap();
        log.fill(1500, None);
        // The file stays longer than this writer has ever seen it.
        shell(r#"truncate -s -100K "$0""#, &log.path);
        assert_refuses(&idle);
        assert_fails(audit::open(&log.path), "damaged");
    }

    #[test]
    fn losing_only_the_index_of_the_write_ahead_log_loses_nothing() {
        for script in [r#": > "$0-shm""#, r#"rm "$0-shm""#] {
            let log = Log::named("log.db");
            let sink = audit::open(&log.path).unwrap();
            append(&sink, "box").unwrap();
            shell(script, &log.path);
            // A read must not touch the part of the index that is gone, which would be a SIGBUS.
            match audit::verify(&log.path) {
                Ok(verified) => assert_eq!(verified.records, 1),
                refused => assert_fails(refused, "has lost its write-ahead log"),
            }
            append(&sink, "box").unwrap();
            assert_eq!(audit::verify(&log.path).unwrap().records, 2);
        }
    }

    #[test]
    fn maintenance_is_not_taken_for_damage() {
        let log = Log::named("log.db");
        let sink = audit::open(&log.path).unwrap();
        log.fill(700, None);
        let other = Connection::open(&log.path).unwrap();
        let length = || log.path.metadata().unwrap().len();
        let mut lengths = Vec::new();
        for maintenance in ["", "DELETE FROM records WHERE seq <= 690", "VACUUM", "ANALYZE"] {
            other
                .execute_batch(&format!("{maintenance}; PRAGMA wal_checkpoint(TRUNCATE)"))
                .unwrap();
            lengths.push(length());
            append(&sink, "box").unwrap();
        }
        assert!(lengths[2] < lengths[1], "VACUUM did not shrink the file: {lengths:?}");
        assert_eq!(log.lines().len(), 14);
    }
}
