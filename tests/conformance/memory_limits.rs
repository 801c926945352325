//! The memory limit also counts memory outside a process's own pages, such as pipes, sockets and
//! page tables. Every hog (a program that uses too much memory) here stops at 256 MiB.

use cagekit::{Level, Limit, Output, Protection, SandboxHandle};
use tokio::io::AsyncReadExt;

use crate::support::*;

/// Python that runs before each hog below. A hog allocates `MIB` mebibytes in one way, and keeps
/// them in `held`. `fill(make)` fills the buffers of the descriptor pairs that `make` creates.
const PRELUDE: &str = "
import ctypes, mmap, os, socket, sys, time
MIB, SECONDS, held = int(sys.argv[1]), int(sys.argv[2]), []
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
def fill(make):
    left = MIB << 20
    while left > 0 and len(held) < 15000:
        try: reader, writer = make()
        except OSError: return
        os.set_blocking(writer, False)
        try:
            while left > 0: left -= os.write(writer, bytes(65536))
        except BlockingIOError: pass
        held.append(reader)
        yield writer
";

const MEMORY_FILE: &str = "
held = os.memfd_create('held')
for _ in range(MIB): os.write(held, bytes(1 << 20))";

const SEGMENTS: &str = "
for _ in range(MIB):
    address = libc.shmat(libc.shmget(0, 1 << 20, 0o600), None, 0)
    ctypes.memset(address, 1, 1 << 20)
    libc.shmdt(ctypes.c_void_p(address))";

const MESSAGES: &str = "
message = b'\\1' + bytes(8199)
for _ in range(MIB * 64):
    queue = libc.msgget(0, 0o600)
    assert libc.msgsnd(queue, message, 8192, 0) == libc.msgsnd(queue, message, 8192, 0) == 0";

const SEMAPHORES: &str = "
for _ in range(MIB): assert libc.semget(0, 16384, 0o600) >= 0";

const PIPES: &str = "
for writer in fill(os.pipe): os.close(writer)";

const UNIX_SOCKETS: &str = "
list(fill(lambda: [end.detach() for end in socket.socketpair()]))";

const UNIX_SOCKETS_WITHOUT_SENDERS: &str = "
for writer in fill(lambda: [end.detach() for end in socket.socketpair()]): os.close(writer)";

const TCP_SOCKETS: &str = "
server = socket.create_server(('127.0.0.1', 0))
def connect():
    writer = socket.create_connection(server.getsockname())
    return server.accept()[0].detach(), writer.detach()
list(fill(connect))";

/// Reading one byte in every 2 MiB allocates a page table for each read, but no page of data.
const PAGE_TABLES: &str = "
held = mmap.mmap(-1, MIB << 29, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
held.madvise(mmap.MADV_NOHUGEPAGE)
for offset in range(0, len(held), 2 << 20): held[offset]";

/// Runs a hog, which holds its memory for `seconds` and then prints `held`.
async fn run_hog(sandbox: &SandboxHandle, hog: &str, mebibytes: u32, seconds: u32) -> Output {
    let code = format!("{PRELUDE}{hog}\ntime.sleep(SECONDS)\nprint('held')");
    let mebibytes = mebibytes.to_string();
    let seconds = seconds.to_string();
    sandbox.run(["python3", "-c", &code, &mebibytes, &seconds]).await.unwrap()
}

/// Asserts that, under a limit of 64 MiB, a hog survives with 8 MiB and is killed with 256 MiB. If
/// the guest did the killing, also asserts that the memory is free again.
async fn assert_counted(hog: &str) {
    let sandbox = start(builder().memory("64MiB")).await;
    let within_limit = run_hog(&sandbox, hog, 8, 1).await;
    assert!(within_limit.success() && within_limit.stdout == b"held\n", "{within_limit:?}");

    let over_limit = run_hog(&sandbox, hog, 256, 30).await;
    assert!(
        over_limit.limit == Some(Limit::Memory) && over_limit.stdout.is_empty(),
        "{over_limit:?}"
    );

    if is_limited_by_sampling(&sandbox) {
        assert!(run_hog(&sandbox, MEMORY_FILE, 32, 1).await.success(), "the memory was not freed");
    }
}

/// Whether the guest enforces the memory limit by sampling, because there is no cgroup.
fn is_limited_by_sampling(sandbox: &SandboxHandle) -> bool {
    sandbox.enforcement().get(Protection::Memory).level == Level::Approximate
}

/// Like [`assert_counted`], unless the enforcement report admits, with `gap_text`, that it misses
/// this kind of memory.
async fn assert_counted_or_reported(hog: &str, gap_text: &str) {
    if !sandbox().await.enforcement().get(Protection::Memory).detail.contains(gap_text) {
        assert_counted(hog).await;
    }
}

#[tokio::test]
async fn memory_files_count() {
    assert_counted(MEMORY_FILE).await;
}

#[tokio::test]
async fn system_v_objects_count() {
    if !has(SharedMemory) {
        let refused = run_hog(&sandbox().await, SEMAPHORES, 1, 0).await;
        assert!(refused.stderr_text().contains("AssertionError"), "{refused:?}");
        return;
    }
    assert_counted(SEGMENTS).await;
    if has(HostKernel) {
        assert_counted(MESSAGES).await;
        assert_counted(SEMAPHORES).await;
    }
}

#[tokio::test]
async fn pipes_count() {
    assert_counted(PIPES).await;
}

#[tokio::test]
async fn sockets_count() {
    assert_counted_or_reported(UNIX_SOCKETS, "misses gVisor itself").await;
    assert_counted_or_reported(UNIX_SOCKETS_WITHOUT_SENDERS, "misses gVisor itself").await;
    if has(HostKernel) && is_limited_by_sampling(&sandbox().await) {
        assert_counted(TCP_SOCKETS).await;
    }
}

#[tokio::test]
async fn page_tables_count() {
    assert_counted_or_reported(PAGE_TABLES, "gVisor").await;
}

#[tokio::test]
async fn shared_memory_that_is_mapped_counts_once() {
    let mut open_calls = vec!["os.memfd_create('held')"];
    if has(SharedMemory) && has(HostKernel) {
        open_calls.push("os.open('/dev/shm/held', os.O_CREAT | os.O_RDWR)");
    }
    for open_call in open_calls {
        let hog = format!(
            "
file = {open_call}
os.ftruncate(file, MIB << 20)
held = mmap.mmap(file, 0)
for offset in range(0, len(held), 4096): held[offset] = 1"
        );
        // Docker gives `/dev/shm` a sixteenth of `disk`.
        let mebibytes = if has(Container) { 4 } else { 80 };
        let sandbox = start(builder().memory("128MiB").disk("128MiB")).await;
        let output = run_hog(&sandbox, &hog, mebibytes, 1).await;
        assert!(output.success(), "{open_call}: {output:?}");
    }
}

#[tokio::test]
async fn idle_pipes_and_sockets_cost_little() {
    let hog = "\nheld = [(os.pipe(), socket.socketpair()) for _ in range(1000)]";
    let output = run_hog(&start(builder().memory("64MiB")).await, hog, 0, 1).await;
    assert!(output.success(), "{output:?}");
}

#[tokio::test]
async fn memory_that_was_freed_gets_no_later_command_killed() {
    let sandbox = start(builder().memory("256MiB")).await;
    // These processes hold more descriptors than the guest can scan in one pass, so its last
    // measurement stays out of date for a while.
    let hold_descriptors = "
import os, time
held = [os.dup(0) for _ in range(15000)]
for _ in range(9):
    if os.fork() == 0: break
os.write(1, b'.')
time.sleep(600)";
    let mut holder = sandbox.spawn(["python3", "-c", hold_descriptors]).await.unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0; 10]).await.unwrap();
    assert!(run_hog(&sandbox, MEMORY_FILE, 140, 8).await.success());

    let later = run_hog(&sandbox, "\nheld = b'x' * (MIB << 20)", 130, 1).await;
    assert!(later.success(), "{later:?}");
}

#[tokio::test]
#[ignore = "slow: the guest searches descriptors for only 5% of its time"]
async fn memory_behind_many_descriptors_counts() {
    // The guest needs more than one slice of its search to reach enough of these files. gVisor
    // is too slow to open so many descriptors.
    let padding = if has(HostKernel) { 5000 } else { 1000 };
    let hog = format!(
        "
empty = os.memfd_create('empty')
held = [os.dup(empty) for _ in range({padding})]
for _ in range(16):
    if os.fork() == 0:
        file = os.memfd_create('held')
        for _ in range(MIB): os.write(file, bytes(1 << 16))
        break
else:
    os.wait()
    sys.exit()"
    );
    let output = run_hog(&start(builder().memory("192MiB")).await, &hog, 256, 100).await;
    assert_eq!(output.limit, Some(Limit::Memory), "{output:?}");
}

#[tokio::test]
async fn a_large_program_can_start_children() {
    // Python starts children with vfork, so for a moment each one appears to use all of its
    // parent's memory.
    let children = if has(FastProcesses) { 1000 } else { 20 };
    let parent = format!(
        "
import subprocess
held = b'x' * (MIB << 20)
for _ in range({children}): subprocess.run(['true'], check=True)"
    );
    let output = run_hog(&start(builder().memory("128MiB")).await, &parent, 80, 0).await;
    assert!(output.success(), "{output:?}");
}
