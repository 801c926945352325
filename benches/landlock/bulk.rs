//! Transfers a gibibyte as output and as a file, compared with the same through a plain pipe.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use criterion::Criterion;
use tokio::io::AsyncReadExt;

use crate::support::{self, compare, field, is_timed, record_amount};

const CHUNK_BYTES: usize = 128 * 1024;

fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]);
    shell
}

fn read_from_pipe(script: &str) -> u64 {
    let mut child = shell(script).stdout(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdout.take().unwrap();
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut total = 0;
    while let count @ 1.. = pipe.read(&mut chunk).unwrap() {
        total += count as u64;
    }
    assert!(child.wait().unwrap().success());
    total
}

fn write_to_pipe(script: &str, size: u64) {
    let mut child = shell(script).stdin(Stdio::piped()).spawn().unwrap();
    let chunk = vec![0; CHUNK_BYTES];
    for _ in (0..size).step_by(CHUNK_BYTES) {
        child.stdin.as_ref().unwrap().write_all(&chunk).unwrap();
    }
    assert!(child.wait().unwrap().success());
}

pub(crate) fn all(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let size = if is_timed() { 1 << 30 } else { 1 << 20 };
    let sandbox = runtime.block_on(cagekit::builder().memory("6GiB").start()).unwrap();
    // Writing 5 to `clear_refs` resets this process's peak resident size.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let peak_before = field("/proc/self/status", "VmHWM:");

    let zeros =
        format!("dd if=/dev/zero bs={CHUNK_BYTES} count={} status=none", size / CHUNK_BYTES as u64);
    let output = || {
        let mut total = 0;
        let run = sandbox.run(&*zeros).on_stdout_bytes(|chunk| total += chunk.len() as u64);
        runtime.block_on(run.max_output("1MiB").into_future()).unwrap();
        assert_eq!(total, size);
    };
    let piped = || assert_eq!(read_from_pipe(&zeros), size);
    compare(criterion, "1 GiB of output", output, ("a plain pipe", piped));

    // The peer's file is on tmpfs, as a private workspace is.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let files = sandbox.files();
    let file = folder.path().join("file").display().to_string();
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
