//! Memory that lies outside any process's own pages. Every hog here stops at 256 MiB.

use cagekit::{Level, Limit, Output, Protection, SandboxHandle};
use tokio::io::AsyncReadExt;

use crate::support::*;

/// Each hog's code takes `MIB` mebibytes in one way, and keeps them in `held`.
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

/// Reading one byte in each 2 MiB takes a page of tables, and no page of memory.
const PAGE_TABLES: &str = "
held = mmap.mmap(-1, MIB << 29, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
held.madvise(mmap.MADV_NOHUGEPAGE)
for offset in range(0, len(held), 2 << 20): held[offset]";

async fn hold(sandbox: &SandboxHandle, hog: &str, mebibytes: u32, seconds: u32) -> Output {
    let code = format!("{PRELUDE}{hog}\ntime.sleep(SECONDS)\nprint('held')");
    let mebibytes = mebibytes.to_string();
    let seconds = seconds.to_string();
    sandbox.run(["python3", "-c", &code, &mebibytes, &seconds]).await.unwrap()
}

/// A little fits, and 256 MiB are ended. Where the guest ends them, the sandbox works on.
async fn assert_counted(hog: &str) {
    let sandbox = start(builder().memory("64MiB")).await;
    let little = hold(&sandbox, hog, 8, 1).await;
    assert!(little.success() && little.stdout == b"held\n", "{little:?}");

    let much = hold(&sandbox, hog, 256, 30).await;
    assert!(much.limit == Some(Limit::Memory) && much.stdout.is_empty(), "{much:?}");
    if is_watched(&sandbox) {
        assert!(hold(&sandbox, MEMORY_FILE, 32, 1).await.success(), "the memory was not freed");
    }
}

fn is_watched(sandbox: &SandboxHandle) -> bool {
    sandbox.enforcement().get(Protection::Memory).level == Level::Approximate
}

/// Where the kind of memory is not counted, the report must name it with these words.
async fn assert_counted_or_named(hog: &str, words_for_a_gap: &str) {
    if !sandbox().await.enforcement().get(Protection::Memory).detail.contains(words_for_a_gap) {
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
        let refused = hold(&sandbox().await, SEMAPHORES, 1, 0).await;
        return assert!(refused.stderr_text().contains("AssertionError"), "{refused:?}");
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
    assert_counted_or_named(UNIX_SOCKETS, "misses gVisor itself").await;
    assert_counted_or_named(UNIX_SOCKETS_WITHOUT_SENDERS, "misses gVisor itself").await;
    if has(HostKernel) && is_watched(&sandbox().await) {
        assert_counted(TCP_SOCKETS).await;
    }
}

#[tokio::test]
async fn page_tables_count() {
    assert_counted_or_named(PAGE_TABLES, "gVisor").await;
}

#[tokio::test]
async fn shared_memory_that_is_mapped_counts_once() {
    let mut ways = vec!["os.memfd_create('held')"];
    if has(SharedMemory) && has(HostKernel) {
        ways.push("os.open('/dev/shm/held', os.O_CREAT | os.O_RDWR)");
    }
    for way in ways {
        let hog = format!(
            "
file = {way}
os.ftruncate(file, MIB << 20)
held = mmap.mmap(file, 0)
for offset in range(0, len(held), 4096): held[offset] = 1"
        );
        // Docker gives `/dev/shm` a sixteenth of `disk`.
        let mebibytes = if has(Container) { 4 } else { 80 };
        let sandbox = start(builder().memory("128MiB").disk("128MiB")).await;
        let output = hold(&sandbox, &hog, mebibytes, 1).await;
        assert!(output.success(), "{way}: {output:?}");
    }
}

#[tokio::test]
async fn idle_pipes_and_sockets_cost_little() {
    let hog = "\nheld = [(os.pipe(), socket.socketpair()) for _ in range(1000)]";
    let output = hold(&start(builder().memory("64MiB")).await, hog, 0, 1).await;
    assert!(output.success(), "{output:?}");
}

#[tokio::test]
async fn memory_that_was_freed_costs_no_later_command_its_life() {
    let sandbox = start(builder().memory("256MiB")).await;
    // More descriptors than one search gets through keep the last result from being replaced soon.
    let crowd = "
import os, time
held = [os.dup(0) for _ in range(15000)]
for _ in range(9):
    if os.fork() == 0: break
os.write(1, b'.')
time.sleep(600)";
    let mut crowd = sandbox.spawn(["python3", "-c", crowd]).await.unwrap();
    crowd.stdout.as_mut().unwrap().read_exact(&mut [0; 10]).await.unwrap();
    assert!(hold(&sandbox, MEMORY_FILE, 140, 8).await.success());
    let later = hold(&sandbox, "\nheld = b'x' * (MIB << 20)", 130, 1).await;
    assert!(later.success(), "{later:?}");
}

#[tokio::test]
async fn a_large_program_can_start_children() {
    // Python starts them with vfork, so each shows all of its parent's memory for a moment.
    let children = if has(FastProcesses) { 1000 } else { 20 };
    let parent = format!(
        "
import subprocess
held = b'x' * (MIB << 20)
for _ in range({children}): subprocess.run(['true'], check=True)"
    );
    let output = hold(&start(builder().memory("128MiB")).await, &parent, 80, 0).await;
    assert!(output.success(), "{output:?}");
}
