//! Real processes that share a log, are killed, or run out of disk space.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use cagekit_core::audit::{self, Filter, Record};

use crate::support::{Log, append};

/// Appends `WRITER_COUNT` records or until an append fails, and prints the hash of each
/// acknowledged record.
#[test]
#[ignore = "the other tests run this as their child"]
fn writer() {
    let Ok(path) = env::var("WRITER_LOG") else { return };
    let number = |name| env::var(name).unwrap().parse().unwrap();
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
    let sink = audit::open(path).unwrap();
    for _ in 0..number("WRITER_COUNT") {
        match append(&sink, &"x".repeat(number("WRITER_SIZE"))) {
            Ok(record) => println!("\nacknowledged {}", record.hash()),
            Err(error) => return println!("\nrefused {error}"),
        }
    }
}

/// Starts a writer process, after the shell commands in `setup`. The writer begins when its stdin
/// is closed.
fn spawn(log: &Log, count: usize, size: usize, setup: &str) -> Child {
    Command::new("sh")
        .args(["-c", &format!("{setup}\nexec \"$@\""), "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", "processes::writer", "--ignored", "--nocapture"])
        .env("WRITER_LOG", &log.path)
        .env("WRITER_COUNT", count.to_string())
        .env("WRITER_SIZE", size.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Returns the hashes that a writer process printed.
fn acknowledged_hashes(output: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(output).lines().map(Result::unwrap);
    lines.filter_map(|line| line.strip_prefix("acknowledged ").map(str::to_owned))
}

/// Verifies the log, and returns the hashes of its records.
fn stored_hashes(log: &Log) -> HashSet<String> {
    let records = audit::read(&log.path, &Filter::default()).unwrap();
    assert_eq!(audit::verify(&log.path).unwrap().records, records.len() as u64);
    records.iter().map(Record::hash).map(str::to_owned).collect()
}

#[test]
fn processes_create_and_share_one_log() {
    for log in Log::of_each_format() {
        let mut children: Vec<Child> = (0..6).map(|_| spawn(&log, 100, 8, "")).collect();
        for child in &mut children {
            drop(child.stdin.take());
        }
        let mut hashes = HashSet::new();
        for child in children {
            hashes.extend(acknowledged_hashes(&child.wait_with_output().unwrap().stdout[..]));
            // The log must verify while the other writers may still be running.
            audit::verify(&log.path).unwrap();
        }
        assert_eq!(hashes.len(), 600);
        assert_eq!(stored_hashes(&log), hashes);
    }
}

#[test]
fn killed_writers_lose_no_acknowledged_record() {
    let kill_after = |log: &Log, count: usize| {
        let mut child = spawn(log, 500, 20_000, "");
        drop(child.stdin.take());
        let mut output = acknowledged_hashes(child.stdout.take().unwrap());
        let mut hashes: Vec<String> = output.by_ref().take(count).collect();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(hashes.len(), count);
        hashes.extend(output);
        hashes
    };
    for log in Log::of_each_format() {
        let hashes: HashSet<String> = thread::scope(|scope| {
            let rounds = || (1..=6).flat_map(|count| kill_after(&log, count)).collect::<Vec<_>>();
            let killers = [scope.spawn(rounds), scope.spawn(rounds), scope.spawn(rounds)];
            killers.into_iter().flat_map(|killer| killer.join().unwrap()).collect()
        });
        assert!(stored_hashes(&log).is_superset(&hashes));
        log.fill(1, None);
        audit::verify(&log.path).unwrap();
    }
}

#[test]
fn a_write_to_a_full_disk_is_refused_and_rolled_back() {
    for log in Log::of_each_format() {
        // A limit on file size cuts a write short just as a full disk does.
        let child = spawn(&log, 1000, 3000, "trap '' XFSZ; ulimit -f 200");
        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(output.contains("refused audit log: cannot use"), "{output}");

        let hashes: HashSet<String> = acknowledged_hashes(output.as_bytes()).collect();
        assert!(!hashes.is_empty());
        assert_eq!(stored_hashes(&log), hashes);
        if log.path.ends_with("log.jsonl") {
            assert!(fs::read(&log.path).unwrap().ends_with(b"}\n"));
        }
    }
}
