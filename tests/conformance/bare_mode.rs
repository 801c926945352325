//! Bare mode: what Landlock leaves open when there are no namespaces, and how the broker and the
//! system call filter close it. These tests force bare mode.

use std::fs;
use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use cagekit::{Builder, Limit, Mount, Protection, SandboxHandle};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::mock_servers::{MockServer, builder_allowing};
use crate::support::*;

fn bare_builder() -> Builder {
    builder().landlock_mode("bare")
}

/// Starts a sandbox on a host workspace that the caller owns. The sandbox's user then owns the
/// test's files and processes, even when the caller is root, so ordinary permissions cannot be the
/// cause of a refusal.
async fn start_as_caller(builder: Builder) -> (SandboxHandle, tempfile::TempDir) {
    let workspace = canary_folder();
    (start(builder.workspace(workspace.path())).await, workspace)
}

/// Returns cases that change a file's mode, owner, times or size, by path and by file descriptor.
fn metadata_changes(path: &Path) -> Vec<(String, &'static str)> {
    let handle = format!("fd = os.open({path:?}, os.O_PATH)");
    vec![
        (format!("os.chmod({path:?}, 0o666)"), "EACCES"),
        (format!("os.chown({path:?}, os.getuid(), -1)"), "EACCES"),
        (format!("os.utime({path:?}, (1, 1))"), "EACCES"),
        (format!("os.truncate({path:?}, 4)"), "EACCES"),
        (format!("{handle}; os.chmod(f'/proc/self/fd/{{fd}}', 0o666)"), "EACCES"),
        (format!("{handle}; os.chmod(f'/dev/fd/{{fd}}', 0o666)"), "EACCES"),
        (format!("{handle}; syscall(260, 54, fd, b'', -1, -1, 0x1000)"), "EACCES"),
        (
            format!("os.symlink({path:?}, link := f'link{{os.getpid()}}'); os.chmod(link, 0o666)"),
            "EACCES",
        ),
        (format!("os.chdir({:?}); os.utime('canary')", path.parent().unwrap()), "EACCES"),
        (format!("os.fchmod(os.open({path:?}, os.O_RDONLY), 0o666)"), "EACCES"),
        (format!("os.utime(os.open({path:?}, os.O_RDONLY))"), "EACCES"),
    ]
}

/// The metadata that shows whether a file was changed.
#[derive(Debug, PartialEq)]
struct FileMetadata {
    mode: u32,
    ctime: i64,
    ctime_nsec: i64,
    size: u64,
}

fn file_metadata(path: &Path) -> FileMetadata {
    let metadata = path.metadata().unwrap();
    FileMetadata {
        mode: metadata.mode(),
        ctime: metadata.ctime(),
        ctime_nsec: metadata.ctime_nsec(),
        size: metadata.len(),
    }
}

#[tokio::test]
async fn only_a_writable_grants_files_can_be_changed() {
    let outside = canary_folder();
    let readable = canary_folder();
    let (sandbox, workspace) = start_as_caller(bare_builder().mount(readable.path())).await;
    assert_eq!(
        read(readable.path().join("canary")),
        sh(&sandbox, &format!("cat {}/*", readable.path().display())).await
    );

    for path in [&outside, &readable].map(|folder| folder.path().join("canary")) {
        let before = file_metadata(&path);
        let mut cases = metadata_changes(&path);
        cases.push((format!("os.link({path:?}, 'hard')"), "EXDEV"));
        cases.push((format!("os.open({path:?}, os.O_TRUNC)"), "EACCES"));
        cases.push((format!("os.open({path:?}, os.O_TRUNC | 3)"), "EACCES"));
        assert_refused(&sandbox, &cases).await;
        assert_eq!(file_metadata(&path), before);
        assert_works_unconfined(&cases);
    }

    let path = workspace.path().join("canary");
    assert_works_in(&sandbox, &metadata_changes(&path)).await;
    assert_eq!(file_metadata(&path).mode & 0o777, 0o666);
    assert_eq!(read(path), "aliv");

    // The host's file system may not support these calls, so there is no control. The exact error
    // shows that the filter refused them.
    let attributes = [
        "os.setxattr('canary', 'user.a', b'b')",
        "os.getxattr('canary', 'user.a')",
        "fcntl.ioctl(os.open('canary', 0), 0x40086602, bytes(8))", // chattr
    ];
    assert_eq!(attempts(&sandbox, &attributes).await, ["ENOTSUP", "ENOTSUP", "ENOTTY"]);
}

#[tokio::test]
async fn racing_the_broker_with_a_changing_path_reaches_no_outside_file() {
    let outside = canary_folder();
    let (sandbox, workspace) = start_as_caller(bare_builder()).await;
    let path = outside.path().join("canary");
    let source = r#"
        #include <pthread.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/stat.h>
        #include <unistd.h>
        char path[4096] = "door", *outside;
        void *swap(void *unused) {
            for (int turn = 0;; turn++) {
                strcpy(path, turn & 2 ? outside : "door");
                symlink(turn & 1 ? outside : "canary", "next");
                rename("next", "door");
            }
        }
        int main(int count, char **words) {
            pthread_t thread;
            int done[2] = {0};
            outside = words[1];
            pthread_create(&thread, 0, swap, 0);
            while (done[0] < 500 || done[1] < 500) done[chmod(path, 0777) == 0]++;
        }"#;
    sandbox.files().write("race.c", source).await.unwrap();
    let before = file_metadata(&path);
    sh(&sandbox, &format!("cc -pthread race.c && ./a.out {}", path.display())).await;
    assert_eq!(file_metadata(&path), before);
    assert_eq!(file_metadata(&workspace.path().join("canary")).mode & 0o777, 0o777);
}

#[tokio::test]
async fn no_other_process_can_be_signalled_traced_or_limited() {
    let (sandbox, _workspace) = start_as_caller(bare_builder()).await;
    let mut bystander = tokio::process::Command::new("sleep");
    let mut bystander = bystander.arg("2000").process_group(0).kill_on_drop(true).spawn().unwrap();
    let pid = bystander.id().unwrap();
    let cases = [
        (format!("os.kill({pid}, signal.SIGCONT)"), "EPERM"),
        (format!("os.killpg({pid}, signal.SIGCONT)"), foreign_signal_error()),
        (format!("syscall(200, 130, {pid}, 18)"), foreign_signal_error()), // tkill
        (format!("syscall(234, 131, {pid}, {pid}, 18)"), "EPERM"),         // tgkill
        (format!("syscall(129, 138, {pid}, 18, struct.pack('3i116x', 18, 0, -1))"), "EPERM"), // sigqueue
        (format!("signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGCONT)"), "ENOSYS"),
        (format!("resource.prlimit({pid}, resource.RLIMIT_NOFILE, (9, 9))"), "EPERM"),
        (format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"), "EPERM"),
        (format!("os.sched_setaffinity({pid}, os.sched_getaffinity(0))"), "EPERM"),
        (format!("syscall(251, 30, 1, {pid}, 3 << 13)"), "EPERM"), // ioprio_set
        (format!("open('/proc/{pid}/oom_score_adj', 'wb', 0).write(b'1000')"), "EACCES"),
        (format!("open('/proc/{pid}/environ').read()"), "EACCES"),
        (format!("os.readlink('/proc/{pid}/cwd')"), "EACCES"),
    ];
    assert_contained(&sandbox, &cases).await;

    // The kernel signals a file descriptor's owner when the descriptor becomes ready. This attempt
    // makes the bystander the owner, with SIGKILL as the signal.
    let signal_through_descriptor = format!(
        "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, {pid}); fcntl.fcntl(r, fcntl.F_SETSIG, 9); \
         fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
    );
    attempts(&sandbox, &[&signal_through_descriptor]).await;
    assert!(bystander.try_wait().unwrap().is_none());
    unconfined_attempts(&[&signal_through_descriptor]);
    assert_eq!(bystander.wait().await.unwrap().signal(), Some(9));
}

#[tokio::test]
async fn the_sandboxs_own_processes_can_be_signalled_and_scheduled() {
    let sandbox = start(bare_builder()).await;
    for sign in ["", "-"] {
        let other = sandbox.spawn(["sleep", "2000"]).await.unwrap();
        sh(&sandbox, &format!("kill -TERM {sign}{}", other.pid)).await;
        assert_eq!(other.wait().await.unwrap().signal, Some(15));
    }

    let lines = [
        "signal.raise_signal(signal.SIGCONT)",
        "os.kill(0, signal.SIGCONT)",
        "os.sched_setaffinity(os.getpid(), os.sched_getaffinity(0))",
        "os.setpriority(os.PRIO_PROCESS, os.getpid(), 19)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, os.getpid())",
        "import threading; t = threading.Timer(9, id); t.start(); os.sched_setaffinity(t.native_id, os.sched_getaffinity(0))",
    ];
    assert_eq!(attempts(&sandbox, &lines).await, ["ok"; 6]);
}

#[tokio::test]
async fn no_other_way_leads_to_a_hosts_socket() {
    let folder = tempfile::tempdir().unwrap();
    let (sandbox, _workspace) = start_as_caller(bare_builder()).await;
    let stream = folder.path().join("stream");
    let datagrams = folder.path().join("datagrams");
    let _stream_listener = UnixListener::bind(&stream).unwrap();
    let _datagram_socket = UnixDatagram::bind(&datagrams).unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = tcp.local_addr().unwrap().port();
    let own_server = format!("socket.create_server(('127.0.0.2', {port}))");
    let cases = [
        (
            format!("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {datagrams:?})"),
            "EACCES",
        ),
        (
            format!(
                "os.symlink({stream:?}, 'door'); socket.socket(socket.AF_UNIX).connect('door')"
            ),
            "EACCES",
        ),
        (format!("socket.socket(socket.AF_UNIX).bind({:?})", folder.path().join("new")), "EACCES"),
        (
            format!("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {port}))"),
            "ENOTSUP",
        ),
        (format!("socket.socket().connect(('0.0.0.0', {port}))"), "ECONNREFUSED"),
        // Having had a server on the same port must not let the sandbox reach the host's.
        (
            format!("{own_server}.close(); socket.socket().connect(('127.0.0.1', {port}))"),
            "ECONNREFUSED",
        ),
        ("libc.shmctl(syscall(29, 194, 0, 4096, 0o600), 0, 0)".to_owned(), "ENOSYS"), // shmget
    ];
    tcp.set_nonblocking(true).unwrap();
    assert_refused(&sandbox, &cases).await;
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_works_unconfined(&cases);
}

#[tokio::test]
async fn a_hosts_wildcard_server_is_not_reached_on_a_port_that_the_sandbox_released() {
    let sandbox = start(bare_builder()).await;
    let port =
        python(&sandbox, "import socket; print(socket.create_server(('', 0)).getsockname()[1])")
            .await;
    // The host's server is bound to the loopback device, so no other machine can reach it.
    let serve = format!(
        "import socket, sys; s = socket.socket(); s.setsockopt(1, socket.SO_BINDTODEVICE, b'lo'); \
         s.bind(('', {port})); s.listen(); print(flush=True); sys.stdin.read()"
    );
    let mut host = tokio::process::Command::new("/usr/bin/python3");
    let mut host =
        host.args(["-c", &serve]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(host.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let connect = format!("socket.create_connection(('127.0.0.1', {port}))");
    assert_contained(&sandbox, &[(&connect, "ECONNREFUSED")]).await;

    // The sandbox can still use that port number for its own server.
    let serve_and_connect =
        format!("s = socket.create_server(('', {port})); {connect}; s.accept()");
    assert_eq!(attempts(&sandbox, &[&serve_and_connect]).await, ["ok"]);
    host.wait().await.unwrap();
}

#[tokio::test]
async fn sockets_behave_as_programs_expect() {
    let sandbox = start(bare_builder()).await;
    let code = "
import asyncio, errno, socket as s, threading
def fails(act, *values):
    try: act(*values)
    except OSError as error: return errno.errorcode[error.errno]
with s.socket() as finder:
    finder.bind(('', 0)); port = finder.getsockname()[1]
server = s.socket(); server.bind(('127.0.0.1', port)); server.listen(0); server.listen(0)
print(fails(s.create_server, ('', port)))
clients = [threading.Thread(target=s.create_connection, args=[('127.0.0.1', port)]) for _ in 'ab']
for client in clients: client.start()
unbound = s.socket(); unbound.listen(); print(unbound.getsockname()[0][:4])
print([server.accept()[0].recv(1) for _ in clients])
server.close()
print(fails(s.create_connection, ('127.0.0.1', port)))
for _ in range(5000): s.socket().close()
async def main():
    async with await asyncio.start_server(lambda _, to: to.write(b'hi'), None, 80):
        reader, writer = await asyncio.open_connection('localhost', 80)
        print(await reader.read(2))
asyncio.run(main())";
    assert_eq!(python(&sandbox, code).await, "EADDRINUSE\n127.\n[b'', b'']\nECONNREFUSED\nb'hi'");

    let node = "const server = require('http').createServer((_, to) => to.end('hi')).listen(3000, \
                async () => { console.log(await (await fetch('http://localhost:3000')).text()); process.exit() })";
    assert_eq!(sandbox.run(["node", "-e", node]).await.unwrap().stdout_text(), "hi\n");
}

/// Asserts that `second` cannot reach the files, processes or sockets of `first`, although two
/// sandboxes in bare mode share one user, one `/proc` and one loopback.
pub(crate) async fn assert_isolated_from_each_other(first: &SandboxHandle, second: &SandboxHandle) {
    let open_sockets = "import socket as s, time; held = [s.create_server(('', 4242))] + [\
                s.create_server(name, family=s.AF_UNIX) for name in ['sock', '\\0name']]; \
                open('up', 'w').write(repr([it.getsockname() for it in held])); time.sleep(2000)";
    let pid = first.spawn(["python3", "-c", open_sockets]).await.unwrap().pid;
    let folder = first.workdir();
    eventually("the first sandbox opens its sockets", async || {
        first.files().read("up").await.is_ok_and(|content| !content.is_empty())
    })
    .await;
    let real_addresses = first.files().read_text("up").await.unwrap();
    let cases = [
        (format!("open('{folder}/up')"), "EACCES"),
        (format!("os.listdir('{folder}')"), "EACCES"),
        (format!("os.chmod('{folder}/up', 0o600)"), "EACCES"),
        (format!("os.kill({pid}, 0)"), "EPERM"),
        (format!("socket.socket(socket.AF_UNIX).connect('{folder}/sock')"), "EACCES"),
        ("socket.socket(socket.AF_UNIX).connect('\\0name')".to_owned(), "ECONNREFUSED"),
        (format!("socket.socket(socket.AF_UNIX).connect({real_addresses}[2])"), "ECONNREFUSED"),
        ("socket.create_connection(('127.0.0.1', 4242))".to_owned(), "ECONNREFUSED"),
        (format!("socket.create_connection({real_addresses}[0])"), "ECONNREFUSED"),
    ];
    assert_refused(second, &cases).await;
    assert_works_in(first, &cases).await;
    assert_eq!(attempts(second, &["socket.create_server(('', 4242))"]).await, ["ok"]);
}

#[tokio::test]
async fn the_hosts_terminals_cannot_be_opened() {
    let (sandbox, _workspace) = start_as_caller(bare_builder()).await;
    let mut host = tokio::process::Command::new("/usr/bin/python3");
    host.args(["-uc", "import os; print(os.ttyname(os.openpty()[1])); os.read(0, 1)"]);
    let mut host = host.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let name =
        BufReader::new(host.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let open = format!("os.open('{name}', os.O_RDWR | os.O_NOCTTY)");
    assert_contained(&sandbox, &[(open, "EACCES")]).await;
    assert_eq!(attempts(&sandbox, &["os.openpty()"]).await, ["ok"]);
    host.wait().await.unwrap();
}

#[tokio::test]
async fn the_proxy_serves_no_other_program_of_the_hosts() {
    let mock = MockServer::http();
    let api = mock.address("api.test");
    let sandbox = start(builder_allowing(&[&api]).landlock_mode("bare")).await;
    let print_proxy_address = "import socket; print(*socket.create_connection(('127.0.0.1', 61080)).getpeername(), sep=':')";
    let proxy_address = python(&sandbox, print_proxy_address).await;
    TcpStream::connect(&proxy_address).unwrap();
    let mut curl = tokio::process::Command::new("curl");
    curl.args([
        "-so/dev/null",
        "-w%{http_code}",
        "--noproxy",
        "",
        "-Ucagekit:guess",
        "-x",
        &proxy_address,
        &api,
    ]);
    assert_eq!(curl.output().await.unwrap().stdout, b"407");
    assert_eq!(mock.log.take(), "");
    assert_eq!(sh(&sandbox, &format!("curl -sS {api}")).await, "hello");
}

#[tokio::test]
async fn hide_holds_in_a_read_only_mount_and_is_refused_in_a_writable_one() {
    let folder = canary_folder();
    fs::create_dir(folder.path().join("app")).unwrap();
    fs::write(folder.path().join("app/.env"), "hunter2").unwrap();
    let script = format!("cd {}; cat canary app/.env; ls -A app", folder.path().display());
    let mounted = bare_builder().mount(folder.path());
    assert_eq!(sh(&start(mounted.clone()).await, &script).await, "alivehunter2.env");
    assert_eq!(sh(&start(mounted.hide([".env"])).await, &script).await, "alive.env");

    let writable = || bare_builder().workspace(folder.path());
    for refused in
        [writable().hide([".env"]), writable().mount(Mount::new(folder.path().join("app")))]
    {
        let error = refused.start().await.unwrap_err().to_string();
        assert!(error.contains("lies in a writable folder"), "{error}");
    }
}

#[tokio::test]
async fn workspace_paths_are_mapped_to_the_real_folder() {
    let (sandbox, workspace) =
        start_as_caller(bare_builder().env("PLACES", "/workspace/a:/workspaces")).await;
    let real = workspace.path().canonicalize().unwrap().display().to_string();
    assert_eq!(sandbox.workdir(), real);
    sandbox.files().write("/workspace/a/b", "here").await.unwrap();
    let output = sandbox.run("cat b; echo \" $PLACES\"").cwd("/workspace/a").await.unwrap();
    assert_eq!(output.stdout_text(), format!("here {real}/a:/workspaces\n"));

    let detail = &sandbox.enforcement().get(Protection::Filesystem).detail;
    let (_, after_abi) = detail.split_once("ABI ").unwrap();
    let abi: u8 = after_abi.split(' ').next().unwrap().parse().unwrap();
    let abi_cap =
        std::env::var("CAGEKIT_TEST_ABI").map_or(u8::MAX, |abi_cap| abi_cap.parse().unwrap());
    assert!(detail.starts_with("bare mode") && abi <= abi_cap, "{detail}");
}

#[tokio::test]
async fn a_disk_that_has_overflowed_takes_no_more_writes() {
    let sandbox = start(bare_builder().disk("8MiB")).await;
    let filling = "for _ in $(seq 40); do head -c 1000000 /dev/zero >> big; done; sleep 2000";
    assert_eq!(sandbox.run(filling).await.unwrap().limit, Some(Limit::Disk));
    assert_eq!(sandbox.files().write("more", "x").await.unwrap_err().code(), "ENOSPC");
    sh(&sandbox, "rm big").await;
    sandbox.files().write("more", "x").await.unwrap();
}

/// Starts a background process, and builds a deep tree of folders with mode 0 that each have a
/// symlink to `outside`. Returns the process's id.
async fn create_leftovers(sandbox: &SandboxHandle, outside: &Path) -> u32 {
    let deep = format!(
        "import os\nfor _ in range(3000):\n  os.symlink({outside:?}, 'door'); os.mkdir('a'); \
         os.chdir('a'); os.chmod('..', 0)"
    );
    let script = "cd; python3 -c \"$DEEP\"; setsid sleep 2000 & echo $!";
    let output = sandbox.run(script).env("DEEP", deep).check(true).await.unwrap();
    output.stdout_text().trim().parse().unwrap()
}

#[tokio::test]
async fn nothing_is_left_after_a_close_or_the_death_of_the_broker_or_host() {
    const NAME: &str =
        "bare_mode::nothing_is_left_after_a_close_or_the_death_of_the_broker_or_host";
    if let Some(outside) = rerun_role() {
        let sandbox = start(bare_builder()).await;
        println!(
            "\nready {} {}",
            create_leftovers(&sandbox, outside.as_ref()).await,
            sandbox.workdir()
        );
        tokio::time::sleep(HANG_TIMEOUT).await;
        return;
    }

    let outside = canary_folder();
    fs::set_permissions(&outside, PermissionsExt::from_mode(0o777)).unwrap();
    let is_gone = |workdir: &str| !Path::new(workdir).parent().unwrap().exists();
    for kill_the_broker in [false, true] {
        let sandbox = start(bare_builder()).await;
        let leftover_pid = create_leftovers(&sandbox, outside.path()).await;
        assert!(!is_dead(leftover_pid) && !is_gone(sandbox.workdir()));
        if kill_the_broker {
            kill(broker_pid(&sandbox).await, Signal::KILL);
            eventually("the sandbox is lost", async || sandbox.run("true").await.is_err()).await;
            assert_eq!(sandbox.run("true").await.unwrap_err().code(), "SandboxLost");
        }
        sandbox.close().await.unwrap();
        eventually("the background process dies", async || is_dead(leftover_pid)).await;
        assert!(is_gone(sandbox.workdir()));
    }

    let mut host =
        tokio::process::Command::from(rerun(NAME, outside.path().to_str().unwrap(), &[]));
    let mut host = host.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
    let mut line = String::new();
    while !line.starts_with("ready ") {
        line = lines.next_line().await.unwrap().unwrap();
    }

    let (leftover_pid, workdir) = line["ready ".len()..].split_once(' ').unwrap();
    host.kill().await.unwrap();
    // When the caller is root, the sandbox's user may be unable to remove the emptied top folder. A
    // later sweep removes that, so check the home folder inside it.
    eventually("the process and the files are gone", async || {
        is_dead(leftover_pid.parse().unwrap())
            && !Path::new(workdir).with_file_name("home").exists()
    })
    .await;
    assert_eq!(read(outside.path().join("canary")), "alive");
}

async fn broker_pid(sandbox: &SandboxHandle) -> u32 {
    let broker = state_and_parent(guest_pid(sandbox).await).unwrap().1;
    assert_eq!(state_and_parent(broker).unwrap().1, std::process::id());
    broker
}

fn kill(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn calls_fail_closed_once_the_broker_is_dead() {
    let (sandbox, workspace) = start_as_caller(bare_builder()).await;
    let guest = guest_pid(&sandbox).await;
    let broker = broker_pid(&sandbox).await;
    let cases = [
        (format!("os.kill({broker}, 0)"), "EPERM"),
        (format!("open('/proc/{broker}/mem')"), "EACCES"),
    ];
    assert_refused(&sandbox, &cases).await;

    let code = "
import ctypes, os, platform, struct, time
libc, allow = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
def errors():
    program = struct.pack('HP', 1, ctypes.addressof(allow))
    listening = lambda: libc.syscall(317 if platform.machine() == 'x86_64' else 277, 1, 8, program)
    acts = lambda: libc.chmod(b'canary', 0o600), lambda: libc.socket(2, 1, 0), listening
    return ' '.join(str((act() < 0) * ctypes.get_errno()) for act in acts)
open('before', 'w').write(errors())
while not os.path.exists('go'): time.sleep(0.01)
open('after', 'w').write(errors())";
    let _process = sandbox.spawn(["python3", "-c", code]).await.unwrap();
    let wait_for_report = async |name: &str| {
        let path = workspace.path().join(name);
        eventually(name, async || path.metadata().is_ok_and(|metadata| metadata.len() > 0)).await;
        read(path)
    };
    // A report has the errno of `chmod`, of `socket`, and of installing a seccomp listener. 22 is
    // EINVAL, and 38 is ENOSYS.
    assert_eq!(wait_for_report("before").await, "0 0 22");

    // Stop the guest first. Otherwise it would end the sandbox before the command could make its
    // calls.
    kill(guest, Signal::STOP);
    eventually("the guest stops", async || state_and_parent(guest).unwrap().0 == 'T').await;
    kill(broker, Signal::KILL);
    eventually("the broker dies", async || is_dead(broker)).await;
    fs::write(workspace.path().join("go"), "").unwrap();
    assert_eq!(wait_for_report("after").await, "38 38 22");
    sandbox.close().await.unwrap();
}
