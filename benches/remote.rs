//! A sandbox on `cagekit serve`, reached over gRPC on loopback, beside one in this process.

#![allow(missing_docs, clippy::unwrap_used)]

mod support;

use std::time::{Duration, Instant};

use cagekit::SandboxHandle;
use criterion::{Criterion, criterion_group, criterion_main};
use support::server::{Server, TOKEN};
use support::{compare, field, is_timed, once, record_amount, record_times, run, runtime, time};
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;

const LOCAL: &str = "the same in the process";

async fn connect(server: &Server) -> SandboxHandle {
    cagekit::connect(format!("http://{}", server.address)).token(TOKEN).await.unwrap()
}

fn one_call(criterion: &mut Criterion) {
    let server = Server::start(&[]);
    let runtime = runtime();
    let remote = runtime.block_on(connect(&server));
    let local = runtime.block_on(cagekit::builder().start()).unwrap();
    compare(
        criterion,
        "A command over gRPC",
        || runtime.block_on(run(&remote)),
        (LOCAL, || runtime.block_on(run(&local))),
    );
    for sandbox in [remote, local] {
        runtime.block_on(sandbox.close()).unwrap();
    }
}

/// Moves a large file in and out, and measures how far each process's peak memory rises.
fn large_file(criterion: &mut Criterion) {
    once(criterion, "A large file over gRPC", || {
        let (size, rounds): (u64, _) = if is_timed() { (1 << 30, 7) } else { (1 << 20, 1) };
        let server = Server::start(&["--memory", "4GiB"]);
        let runtime = runtime();
        let remote = runtime.block_on(connect(&server));
        let local = runtime.block_on(cagekit::builder().memory("4GiB").start()).unwrap();
        let own_peak_mib = || field("/proc/self/status", "VmHWM:") / 1024.0;
        let peaks_before = (own_peak_mib(), server.peak_mib());

        let write_and_read = |sandbox: &SandboxHandle| {
            let files = sandbox.files();
            let source = tokio::io::repeat(b'x').take(size);
            let (writing, written) = time(|| runtime.block_on(files.write_from("big", source)));
            let (reading, read) =
                time(|| runtime.block_on(files.read_to("big", tokio::io::sink())));
            assert_eq!((written.unwrap(), read.unwrap()), (size, size));
            runtime.block_on(files.remove("big")).unwrap();
            (writing, reading)
        };
        let ((writes, reads), (local_writes, local_reads)) =
            (0..rounds).map(|_| (write_and_read(&remote), write_and_read(&local))).unzip();

        record_times("Writing 1 GiB over gRPC", writes, (LOCAL, local_writes));
        record_times("Reading 1 GiB over gRPC", reads, (LOCAL, local_reads));
        let name = |process| format!("1 GiB over gRPC: MiB added to the {process}'s peak");
        record_amount(&name("client"), own_peak_mib() - peaks_before.0);
        record_amount(&name("server"), server.peak_mib() - peaks_before.1);
        for sandbox in [remote, local] {
            runtime.block_on(sandbox.close()).unwrap();
        }
    });
}

/// Runs many clients, each with a connection and a sandbox of its own, and each calling as fast as
/// it is answered. Any error ends the benchmark.
fn many_clients(criterion: &mut Criterion) {
    once(criterion, "Many gRPC clients", || {
        let (count, seconds) = if is_timed() { (200, 60) } else { (20, 1) };
        let duration = Duration::from_secs(seconds);
        let server = Server::start(&[]);
        let calls: usize = runtime().block_on(async {
            let mut sandboxes = Vec::new();
            for _ in 0..count {
                sandboxes.push(connect(&server).await);
            }
            let deadline = Instant::now() + duration;
            let clients = sandboxes.into_iter().map(|sandbox| call_until(sandbox, deadline));
            clients.collect::<JoinSet<_>>().join_all().await.into_iter().sum()
        });

        let name = |what| format!("{count} gRPC clients on {count} sandboxes: {what}");
        record_amount(
            &name("calls a second, with no error"),
            calls as f64 / duration.as_secs_f64(),
        );
        record_amount(&name("the server's peak MiB"), server.peak_mib());
    });
}

/// Runs commands until the deadline, closes the sandbox, and returns the number of commands.
async fn call_until(sandbox: SandboxHandle, deadline: Instant) -> usize {
    let mut calls = 0;
    while Instant::now() < deadline {
        run(&sandbox).await;
        calls += 1;
    }
    sandbox.close().await.unwrap();
    calls
}

// The large file comes first, so that nothing else has raised this process's peak memory.
criterion_group!(benches, large_file, one_call, many_clients);
criterion_main!(benches);
