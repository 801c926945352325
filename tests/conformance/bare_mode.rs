//! What Landlock leaves open without namespaces, and what stands in for them. These tests force
//! bare mode.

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

use crate::mock_servers::{Mock, allowing};
use crate::support::*;

fn bare() -> Builder {
    builder().landlock_mode("bare")
}

/// As root too, its user then owns the tests' files and processes, so that no mode is in the way.
async fn as_the_caller(builder: Builder) -> (SandboxHandle, tempfile::TempDir) {
    let workspace = canary_folder();
    (start(builder.workspace(workspace.path())).await, workspace)
}

fn changes(path: &Path) -> Vec<(String, &'static str)> {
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

fn facts(path: &Path) -> (u32, i64, i64, u64) {
    path.metadata().map(|it| (it.mode(), it.ctime(), it.ctime_nsec(), it.len())).unwrap()
}

#[tokio::test]
async fn only_a_writable_grants_files_can_be_changed() {
    let outside = canary_folder();
    let readable = canary_folder();
    let (sandbox, workspace) = as_the_caller(bare().mount(readable.path())).await;
    assert_eq!(
        read(readable.path().join("canary")),
        sh(&sandbox, &format!("cat {}/*", readable.path().display())).await
    );
    for path in [&outside, &readable].map(|folder| folder.path().join("canary")) {
        let before = facts(&path);
        let mut cases = changes(&path);
        cases.push((format!("os.link({path:?}, 'hard')"), "EXDEV"));
        cases.push((format!("os.open({path:?}, os.O_TRUNC)"), "EACCES"));
        cases.push((format!("os.open({path:?}, os.O_TRUNC | 3)"), "EACCES"));
        assert_refused(&sandbox, &cases).await;
        assert_eq!(facts(&path), before);
        assert_works_unconfined(&cases);
    }
    let path = workspace.path().join("canary");
    assert_works_in(&sandbox, &changes(&path)).await;
    assert_eq!((facts(&path).0 & 0o777, &*read(path)), (0o666, "aliv"));

    // The host's file system may lack these itself, so the exact error is what shows the filter.
    let attributes = [
        "os.setxattr('canary', 'user.a', b'b')",
        "os.getxattr('canary', 'user.a')",
        "fcntl.ioctl(os.open('canary', 0), 0x40086602, bytes(8))", // chattr
    ];
    assert_eq!(attempts(&sandbox, &attributes).await, ["ENOTSUP", "ENOTSUP", "ENOTTY"]);
}

#[tokio::test]
async fn a_path_that_changes_under_the_broker_leads_nowhere_new() {
    let outside = canary_folder();
    let ((sandbox, workspace), path) = (as_the_caller(bare()).await, outside.path().join("canary"));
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
    let before = facts(&path);
    sh(&sandbox, &format!("cc -pthread race.c && ./a.out {}", path.display())).await;
    assert_eq!(facts(&path), before);
    assert_eq!(facts(&workspace.path().join("canary")).0 & 0o777, 0o777);
}

#[tokio::test]
async fn no_other_process_can_be_signalled_traced_or_limited() {
    let (sandbox, _workspace) = as_the_caller(bare()).await;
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

    // A descriptor's owner is signalled when it is ready.
    let owning = format!(
        "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, {pid}); fcntl.fcntl(r, fcntl.F_SETSIG, 9); \
         fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
    );
    attempts(&sandbox, &[&owning]).await;
    assert!(bystander.try_wait().unwrap().is_none());
    unconfined_attempts(&[&owning]);
    assert_eq!(bystander.wait().await.unwrap().signal(), Some(9));
}

#[tokio::test]
async fn its_own_processes_can_be_signalled_and_scheduled() {
    let sandbox = start(bare()).await;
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
    let (folder, (sandbox, _workspace)) =
        (tempfile::tempdir().unwrap(), as_the_caller(bare()).await);
    let stream = folder.path().join("stream");
    let datagrams = folder.path().join("datagrams");
    let _listeners =
        (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagrams).unwrap());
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
        // Its own server had that port.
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
async fn a_hosts_server_on_every_address_does_not_answer_for_one_that_has_gone() {
    let sandbox = start(bare()).await;
    let port =
        python(&sandbox, "import socket; print(socket.create_server(('', 0)).getsockname()[1])")
            .await;
    // Bound to loopback alone, so that nothing else can reach it.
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
    // The port is still the sandbox's to use.
    let own = format!("s = socket.create_server(('', {port})); {connect}; s.accept()");
    assert_eq!(attempts(&sandbox, &[&own]).await, ["ok"]);
    host.wait().await.unwrap();
}

#[tokio::test]
async fn sockets_behave_as_programs_expect() {
    let sandbox = start(bare()).await;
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

/// Two bare sandboxes have one user, one `/proc` and one loopback.
pub(crate) async fn assert_apart(first: &SandboxHandle, second: &SandboxHandle) {
    let hold = "import socket as s, time; held = [s.create_server(('', 4242))] + [\
                s.create_server(name, family=s.AF_UNIX) for name in ['sock', '\\0name']]; \
                open('up', 'w').write(repr([it.getsockname() for it in held])); time.sleep(2000)";
    let pid = first.spawn(["python3", "-c", hold]).await.unwrap().pid;
    let folder = first.workdir();
    eventually("it holds them", async || {
        first.files().read("up").await.is_ok_and(|it| !it.is_empty())
    })
    .await;
    let real = first.files().read_text("up").await.unwrap();
    let cases = [
        (format!("open('{folder}/up')"), "EACCES"),
        (format!("os.listdir('{folder}')"), "EACCES"),
        (format!("os.chmod('{folder}/up', 0o600)"), "EACCES"),
        (format!("os.kill({pid}, 0)"), "EPERM"),
        (format!("socket.socket(socket.AF_UNIX).connect('{folder}/sock')"), "EACCES"),
        ("socket.socket(socket.AF_UNIX).connect('\\0name')".to_owned(), "ECONNREFUSED"),
        (format!("socket.socket(socket.AF_UNIX).connect({real}[2])"), "ECONNREFUSED"),
        ("socket.create_connection(('127.0.0.1', 4242))".to_owned(), "ECONNREFUSED"),
        (format!("socket.create_connection({real}[0])"), "ECONNREFUSED"),
    ];
    assert_refused(second, &cases).await;
    assert_works_in(first, &cases).await;
    assert_eq!(attempts(second, &["socket.create_server(('', 4242))"]).await, ["ok"]);
}

#[tokio::test]
async fn the_hosts_terminals_cannot_be_opened() {
    let (sandbox, _workspace) = as_the_caller(bare()).await;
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
    let mock = Mock::http();
    let api = mock.at("api.test");
    let sandbox = start(allowing(&[&api]).landlock_mode("bare")).await;
    let find = "import socket; print(*socket.create_connection(('127.0.0.1', 61080)).getpeername(), sep=':')";
    let real = python(&sandbox, find).await;
    TcpStream::connect(&real).unwrap();
    let mut curl = tokio::process::Command::new("curl");
    curl.args([
        "-so/dev/null",
        "-w%{http_code}",
        "--noproxy",
        "",
        "-Ucagekit:guess",
        "-x",
        &real,
        &api,
    ]);
    assert_eq!((&*curl.output().await.unwrap().stdout, &*mock.log.take()), (&b"407"[..], ""));
    assert_eq!(sh(&sandbox, &format!("curl -sS {api}")).await, "hello");
}

#[tokio::test]
async fn hide_holds_in_a_read_only_mount_and_is_refused_in_a_writable_one() {
    let folder = canary_folder();
    fs::create_dir(folder.path().join("app"))
        .and(fs::write(folder.path().join("app/.env"), "hunter2"))
        .unwrap();
    let script = format!("cd {}; cat canary app/.env; ls -A app", folder.path().display());
    let mounted = bare().mount(folder.path());
    assert_eq!(sh(&start(mounted.clone()).await, &script).await, "alivehunter2.env");
    assert_eq!(sh(&start(mounted.hide([".env"])).await, &script).await, "alive.env");

    let writable = || bare().workspace(folder.path());
    for refused in
        [writable().hide([".env"]), writable().mount(Mount::new(folder.path().join("app")))]
    {
        let error = refused.start().await.unwrap_err().to_string();
        assert!(error.contains("lies in a writable folder"), "{error}");
    }
}

#[tokio::test]
async fn the_usual_paths_lead_to_the_real_folders() {
    let (sandbox, workspace) =
        as_the_caller(bare().env("PLACES", "/workspace/a:/workspaces")).await;
    let real = workspace.path().canonicalize().unwrap().display().to_string();
    assert_eq!(sandbox.workdir(), real);
    sandbox.files().write("/workspace/a/b", "here").await.unwrap();
    let output = sandbox.run("cat b; echo \" $PLACES\"").cwd("/workspace/a").await.unwrap();
    assert_eq!(output.stdout_text(), format!("here {real}/a:/workspaces\n"));
    let detail = &sandbox.enforcement().get(Protection::Filesystem).detail;
    let abi: u8 = detail.split_once("ABI ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    let most = std::env::var("CAGEKIT_TEST_ABI").map_or(u8::MAX, |most| most.parse().unwrap());
    assert!(detail.starts_with("bare mode") && abi <= most, "{detail}");
}

#[tokio::test]
async fn a_disk_that_has_overflowed_takes_no_more_writes() {
    let sandbox = start(bare().disk("8MiB")).await;
    let filling = "for _ in $(seq 40); do head -c 1000000 /dev/zero >> big; done; sleep 2000";
    assert_eq!(sandbox.run(filling).await.unwrap().limit, Some(Limit::Disk));
    assert_eq!(sandbox.files().write("more", "x").await.unwrap_err().code(), "ENOSPC");
    sh(&sandbox, "rm big").await;
    sandbox.files().write("more", "x").await.unwrap();
}

/// Leaves a process, and a deep tree of closed folders with a link to `outside`. Gives the process.
async fn make_a_mess(sandbox: &SandboxHandle, outside: &Path) -> u32 {
    let deep = format!(
        "import os\nfor _ in range(3000):\n  os.symlink({outside:?}, 'door'); os.mkdir('a'); \
         os.chdir('a'); os.chmod('..', 0)"
    );
    let script = "cd; python3 -c \"$DEEP\"; setsid sleep 2000 & echo $!";
    sandbox
        .run(script)
        .env("DEEP", deep)
        .check(true)
        .await
        .unwrap()
        .stdout_text()
        .trim()
        .parse()
        .unwrap()
}

fn is_dead(pid: u32) -> bool {
    state_and_parent(pid).is_none_or(|(state, _)| state == 'Z')
}

#[tokio::test]
async fn nothing_is_left_whoever_dies() {
    const NAME: &str = "bare_mode::nothing_is_left_whoever_dies";
    if let Some(outside) = role() {
        let sandbox = start(bare()).await;
        println!("\nready {} {}", make_a_mess(&sandbox, outside.as_ref()).await, sandbox.workdir());
        return tokio::time::sleep(LONG).await;
    }
    let outside = canary_folder();
    fs::set_permissions(&outside, PermissionsExt::from_mode(0o777)).unwrap();
    let is_gone = |workdir: &str| !Path::new(workdir).parent().unwrap().exists();
    for kill_the_broker in [false, true] {
        let sandbox = start(bare()).await;
        let left = make_a_mess(&sandbox, outside.path()).await;
        assert!(!is_dead(left) && !is_gone(sandbox.workdir()));
        if kill_the_broker {
            kill(broker_of(&sandbox).await, Signal::KILL);
            eventually("it is lost", async || sandbox.run("true").await.is_err()).await;
            assert_eq!(sandbox.run("true").await.unwrap_err().code(), "SandboxLost");
        }
        sandbox.close().await.unwrap();
        eventually("its process dies", async || is_dead(left)).await;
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
    let (left, workdir) = line["ready ".len()..].split_once(' ').unwrap();
    host.kill().await.unwrap();
    // Root's `nobody` may be unable to remove the emptied top, which a sweep then takes.
    eventually("all goes", async || {
        is_dead(left.parse().unwrap()) && !Path::new(workdir).with_file_name("home").exists()
    })
    .await;
    assert_eq!(read(outside.path().join("canary")), "alive");
}

async fn broker_of(sandbox: &SandboxHandle) -> u32 {
    let broker = state_and_parent(guest_of(sandbox).await).unwrap().1;
    assert_eq!(state_and_parent(broker).unwrap().1, std::process::id());
    broker
}

fn kill(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn calls_fail_closed_once_the_broker_is_dead() {
    let (sandbox, workspace) = as_the_caller(bare()).await;
    let guest = guest_of(&sandbox).await;
    let broker = broker_of(&sandbox).await;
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
    let said = async |name: &str| {
        let path = workspace.path().join(name);
        eventually(name, async || path.metadata().is_ok_and(|it| it.len() > 0)).await;
        read(path)
    };
    assert_eq!(said("before").await, "0 0 22");
    // Otherwise the guest would end the sandbox before the command could try.
    kill(guest, Signal::STOP);
    eventually("the guest stops", async || state_and_parent(guest).unwrap().0 == 'T').await;
    kill(broker, Signal::KILL);
    eventually("the broker dies", async || is_dead(broker)).await;
    fs::write(workspace.path().join("go"), "").unwrap();
    assert_eq!(said("after").await, "38 38 22");
    sandbox.close().await.unwrap();
}
