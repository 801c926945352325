//! Opening, reading and repairing log files.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use cagekit_core::audit::{self, AuditSink, Filter, JsonlSink};

use crate::support::{Log, append, assert_fails, draft, expect_ready, poll_once, seqs};

#[test]
fn a_new_log_and_its_folders_are_private() {
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for log in Log::of_each_format() {
        let path = log.path.with_file_name("a/b").join(log.path.file_name().unwrap());
        let sink = audit::open(&path).unwrap();
        append(&sink, "box").unwrap();
        assert_eq!(mode(path.parent().unwrap()), 0o700);
        for file in fs::read_dir(path.parent().unwrap()).unwrap() {
            assert_eq!(mode(&file.unwrap().path()), 0o600);
        }
    }
}

#[tokio::test]
async fn filters_choose_records() {
    for log in Log::of_each_format() {
        let sink = audit::open(&log.path).unwrap();
        for sandbox in ["a\"é", "done", "a\"é", "done"] {
            append(&sink, sandbox).unwrap();
        }
        let all = Filter::default;
        for (filter, expected) in [
            (all(), &[1, 2, 3, 4][..]),
            (all().sandbox("a\"é"), &[1, 3]),
            (all().from_seq(3), &[3, 4]),
            (all().sandbox("done").from_seq(3), &[4]),
            (all().from_seq(u64::MAX), &[]),
            (all().from_seq(2).page(2), &[2, 3]),
            (all().sandbox("done").page(1), &[2]),
            (all().page(0), &[]),
        ] {
            assert_eq!(seqs(&sink.records(&filter).await.unwrap().unwrap()), expected);
        }
    }
}

#[test]
fn threads_share_one_sink_and_one_chain() {
    for log in Log::of_each_format() {
        let sink = audit::open(&log.path).unwrap();
        assert!(Arc::ptr_eq(&sink, &audit::open(&log.path).unwrap()));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| log.fill(25, None));
            }
        });
        assert_eq!(audit::verify(&log.path).unwrap().records, 100);
    }
}

#[test]
fn other_files_are_refused_and_left_untouched() {
    for log in Log::of_each_format() {
        for content in ["x", "notes\n", "\n", r#"{"version":1,"name":"#, &"text\n".repeat(2000)] {
            fs::write(&log.path, content).unwrap();
            assert_fails(audit::open(&log.path), "not a cagekit audit");
            assert_fails(audit::verify(&log.path), "not a cagekit audit");
            assert_eq!(fs::read_to_string(&log.path).unwrap(), content);
        }
        fs::remove_file(&log.path).unwrap();
        assert!(Command::new("mkfifo").arg(&log.path).status().unwrap().success());
        assert_fails(audit::open(&log.path), "not a regular file");
        assert_fails(audit::verify(&log.path), "not a regular file");
    }
    assert_fails(audit::open(&Log::named("log.txt").path), "end it in .jsonl");
    #[cfg(not(feature = "sqlite"))]
    assert_fails(audit::open(&Log::named("log.db").path), "cargo feature `sqlite`");
}

#[test]
fn reading_creates_no_log_and_takes_any_name() {
    for log in Log::of_each_format() {
        assert_fails(audit::verify(&log.path), "No such file");
        assert!(!log.path.exists());
        log.fill(2, None);
        let rotated = log.path.with_extension("1");
        fs::rename(&log.path, &rotated).unwrap();
        assert_eq!(audit::verify(&rotated).unwrap().records, 2);
    }
}

#[test]
fn a_later_version_asks_for_an_upgrade() {
    for log in Log::of_each_format() {
        log.fill(1, None);
        log.rewrite(&[log.lines().remove(0), r#"{"version":2,"all":"new"}"#.into()]);
        assert_fails(audit::open(&log.path).and_then(|sink| append(&sink, "a")), "upgrade cagekit");
        assert_fails(audit::verify(&log.path), "upgrade cagekit");
    }
}

#[test]
fn a_log_deleted_or_cut_while_in_use_is_noticed() {
    for log in Log::of_each_format() {
        let first = audit::open(&log.path).unwrap();
        append(&first, "a").unwrap();
        fs::remove_file(&log.path).unwrap();
        assert_fails(append(&first, "a"), "deleted, moved or replaced");

        let second = audit::open(&log.path).unwrap();
        assert_eq!(append(&second, "b").unwrap().seq(), 1);
        assert_fails(append(&first, "a"), "deleted, moved or replaced");
        drop(first);
        append(&second, "b").unwrap();
        assert_eq!(audit::verify(&log.path).unwrap().records, 2);

        log.rewrite(&[]);
        assert_fails(append(&second, "b"), "cut short");
        assert_eq!(log.fill(1, None)[0].seq(), 1);
    }
}

#[test]
fn a_line_torn_at_any_byte_is_no_tampering_and_is_repaired() {
    let log = Log::named("log.jsonl");
    let sink = JsonlSink::open(&log.path).unwrap();
    let first_line = append(&sink, "é").unwrap().as_json().len();
    append(&sink, "é").unwrap();
    let content = fs::read(&log.path).unwrap();
    for length in 0..content.len() {
        fs::write(&log.path, &content[..length]).unwrap();
        // A record that lacks only its newline counts.
        let complete = u64::from(length >= first_line) + u64::from(length == content.len() - 1);
        assert_eq!(audit::verify(&log.path).unwrap().records, complete);
        append(&JsonlSink::open(&log.path).unwrap(), "next").unwrap();
        assert_eq!(audit::verify(&log.path).unwrap().records, complete + 1);
    }
}

#[test]
fn a_writer_finds_a_long_last_line() {
    let log = Log::named("log.jsonl");
    let sinks = [JsonlSink::open(&log.path).unwrap(), JsonlSink::open(&log.path).unwrap()];
    for sink in sinks.iter().cycle().take(4) {
        append(sink, &"x".repeat(50_000)).unwrap();
    }
    assert_eq!(audit::verify(&log.path).unwrap().records, 4);
}

#[tokio::test(start_paused = true)]
async fn a_locked_log_is_awaited_and_then_given_up() {
    let log = Log::named("log.jsonl");
    let holder = File::create(&log.path).unwrap();
    holder.lock().unwrap();
    let sink = JsonlSink::open(&log.path).unwrap();
    assert!(poll_once(sink.append(draft("dropped"))).is_pending());
    assert_fails(sink.append(draft("refused")).await, "stayed locked for 10 s");

    let (record, ()) = tokio::join!(sink.append(draft("a")), async { holder.unlock().unwrap() });
    assert_eq!(record.unwrap().seq(), 1);
    assert_eq!(expect_ready(sink.append(draft("a"))).unwrap().seq(), 2);
}
