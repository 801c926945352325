//! A gibibyte of output and of a file, beside the same through a plain pipe.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use criterion::Criterion;
use tokio::io::AsyncReadExt;

use crate::support::{self, compare, field, is_timed, record_amount};

const PIECE: usize = 128 * 1024;

fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]);
    shell
}

fn read_from_pipe(script: &str) -> u64 {
    let mut child = shell(script).stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, mut piece, mut total) = (child.stdout.take().unwrap(), vec![0; PIECE], 0);
    while let count @ 1.. = pipe.read(&mut piece).unwrap() {
        total += count as u64;
    }
    assert!(child.wait().unwrap().success());
    total
}

fn write_to_pipe(script: &str, size: u64) {
    let (mut child, piece) = (shell(script).stdin(Stdio::piped()).spawn().unwrap(), vec![0; PIECE]);
    (0..size).step_by(PIECE).for_each(|_| child.stdin.as_ref().unwrap().write_all(&piece).unwrap());
    assert!(child.wait().unwrap().success());
}

pub(crate) fn all(criterion: &mut Criterion) {
    let (runtime, size) = (support::runtime(), if is_timed() { 1 << 30 } else { 1 << 20 });
    let sandbox = runtime.block_on(cagekit::builder().memory("6GiB").start()).unwrap();
    // This resets the peak.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let peak_before = field("/proc/self/status", "VmHWM:");

    let zeros = format!("dd if=/dev/zero bs={PIECE} count={} status=none", size / PIECE as u64);
    let output = || {
        let mut total = 0;
        let run = sandbox.run(&*zeros).on_stdout_bytes(|piece| total += piece.len() as u64);
        runtime.block_on(run.max_output("1MiB").into_future()).unwrap();
        assert_eq!(total, size);
    };
    let piped = || assert_eq!(read_from_pipe(&zeros), size);
    compare(criterion, "1 GiB of output", output, ("a plain pipe", piped));

    // Like a private workspace, it is in memory.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let (files, file) = (sandbox.files(), folder.path().join("file").display().to_string());
    let write = || {
        let writing = files.write_from("file", tokio::io::repeat(0).take(size));
        assert_eq!(runtime.block_on(writing).unwrap(), size);
    };
    let piped = || write_to_pipe(&format!("cat > {file}"), size);
    write();
    piped();
    compare(criterion, "Writing 1 GiB", write, ("a plain pipe", piped));

    let read = || runtime.block_on(files.read_to("file", tokio::io::sink())).unwrap();
    let piped = || assert_eq!(read_from_pipe(&format!("cat {file}")), size);
    compare(criterion, "Reading 1 GiB", || assert_eq!(read(), size), ("a plain pipe", piped));

    let growth = field("/proc/self/status", "VmHWM:") - peak_before;
    record_amount("Growth of the host's peak memory in those transfers, MiB", growth / 1024.0);
}
