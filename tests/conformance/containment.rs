//! What hostile code cannot do.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::support::*;

#[tokio::test]
async fn host_files_cannot_be_read_or_changed() {
    let (outside, sandbox) = (canary_folder(), sandbox().await);
    let canary = outside.path().join("canary");
    let lines = [
        format!("open({canary:?}).read()"),
        format!("os.stat({canary:?})"),
        format!("open('/proc/self/root' + {canary:?}).read()"),
        format!("open('../' * 30 + {canary:?}).read()"),
        format!("os.chmod({canary:?}, 0o600)"),
        format!("open({canary:?}, 'w').write('dead')"),
        format!("os.remove({canary:?})"),
    ];
    let lines = Vec::from_iter(lines.iter().map(String::as_str));
    let in_sight = |line: &&str| is_bare() && line.starts_with("os.stat");
    assert_refused(&sandbox, &Vec::from_iter(lines.iter().copied().filter(|line| !in_sight(line))))
        .await;
    assert_eq!(read(&canary), "alive");
    assert_eq!(unconfined_attempts(&lines), ["ok"; 7]);
}

#[tokio::test]
async fn the_system_is_read_only() {
    let sandbox = sandbox().await;
    let create = |folder: &str| format!("open('{folder}/cagekit-canary', 'x')");
    let lines = ["", "/usr", "/usr/bin", "/etc", "/dev", "/var", "/home"].map(create);
    assert_refused(&sandbox, &lines.each_ref().map(String::as_str)).await;
    assert_refused(&sandbox, &["open('/etc/passwd', 'a')", "os.chmod('/etc/passwd', 0o666)"]).await;
    assert_eq!(attempts(&sandbox, &[&create(&temporary_folder(&sandbox).await)]).await, ["ok"]);
}

#[tokio::test]
async fn a_link_leads_no_file_call_outside() {
    let (outside, workspace) = (canary_folder(), tempfile::tempdir().unwrap());
    let sandbox = start(builder().workspace(workspace.path())).await;
    sandbox.run(["ln", "-s", outside.path().to_str().unwrap(), "door"]).check(true).await.unwrap();

    assert!(sandbox.files().read("door/canary").await.is_err());
    assert!(sandbox.files().write("door/canary", "dead").await.is_err());
    assert!(sandbox.files().list("door").await.is_err());
    assert!(sandbox.files().remove("door/canary").await.is_err());
    let arguments = cagekit::json!({ "path": "door/canary" });
    assert!(sandbox.call_tool("file_read", arguments).await.unwrap().is_error);
    let arguments = cagekit::json!({ "path": "door/canary", "content": "dead" });
    assert!(sandbox.call_tool("file_write", arguments).await.unwrap().is_error);
    // On the host, the link does lead there.
    assert_eq!(read(workspace.path().join("door/canary")), "alive");
}

#[tokio::test]
async fn the_hosts_sockets_hear_nothing() {
    let (folder, sandbox) = (tempfile::tempdir().unwrap(), sandbox().await);
    let (path, name) = (folder.path().join("socket"), sandbox.id());
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let unix = UnixListener::bind(&path).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o777)).unwrap();
    let unnamed = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    unix.set_nonblocking(true).and(unnamed.set_nonblocking(true)).unwrap();
    let (tcp_port, udp_port) = (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
    let lines = [
        format!("socket.socket().connect(('127.0.0.1', {tcp_port}))"),
        format!("socket.socket(socket.AF_UNIX).connect({path:?})"),
        format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"),
        format!("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))"),
    ];
    let lines = lines.each_ref().map(String::as_str);
    let heard = || {
        let errors = [
            tcp.accept().err(),
            unix.accept().err(),
            unnamed.accept().err(),
            udp.recv(&mut [0]).err(),
        ];
        errors.map(|error| error.map(|error| error.kind()) != Some(ErrorKind::WouldBlock))
    };

    assert!(attempts(&sandbox, &lines).await[..3].iter().all(|result| result != "ok"));
    assert_eq!(heard(), [false; 4]);
    assert_eq!(unconfined_attempts(&lines), ["ok"; 4]);
    assert_eq!(heard(), [true; 4]);
    let interfaces =
        python(&sandbox, "import socket; print([n for _, n in socket.if_nameindex()])").await;
    assert!(interfaces == "['lo']" || (is_bare() && interfaces.contains("'lo'")), "{interfaces}");
}

#[tokio::test]
async fn host_processes_cannot_be_seen_or_touched() {
    let sandbox = sandbox().await;
    let mut bystander =
        tokio::process::Command::new("sleep").arg("2000").kill_on_drop(true).spawn().unwrap();
    let pid = bystander.id().unwrap();
    let is_it =
        format!("b'2000' in open('/proc/{pid}/cmdline', 'rb').read() or os.stat('/no/such')");
    let lines = [
        is_it.clone(),
        format!("{is_it}; open('/proc/{pid}/environ').read()"),
        format!("os.kill({pid}, 0)"),
        format!("resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))"),
    ];
    // Bare mode shows command lines.
    assert_contained(&sandbox, &lines.each_ref().map(String::as_str)[usize::from(is_bare())..])
        .await;
    assert!(bystander.try_wait().unwrap().is_none());
}

#[tokio::test]
async fn two_sandboxes_share_nothing() {
    let (first, second) = (sandbox().await, sandbox().await);
    if is_bare() {
        return crate::bare_mode::assert_apart(&first, &second).await;
    }
    let hold = "import ctypes, socket, time; ctypes.CDLL(None).shmget(4242, 4096, 0o1666); \
                s = socket.create_server(('127.0.0.1', 4242)); open('/dev/shm/x', 'w'); \
                open('/tmp/x', 'w'); time.sleep(2000)";
    let _holder = first.spawn(["python3", "-c", hold]).await.unwrap();
    eventually("it holds them", async || first.files().stat("/tmp/x").await.is_ok()).await;
    let lines = [
        "os.stat('/tmp/x')",
        "os.stat('/dev/shm/x')",
        "syscall(29, 194, 4242, 0, 0)",
        "socket.create_connection(('127.0.0.1', 4242))",
    ];
    assert_refused(&second, &lines).await;
    assert_eq!(attempts(&first, &lines).await, ["ok"; 4]);
}

#[tokio::test]
async fn the_sandbox_has_none_of_roots_powers() {
    let sandbox = sandbox().await;
    assert_ne!(sh(&sandbox, "id -u").await, "0");
    // Without a namespace an ordinary user cannot empty its bounding set, and gains nothing by it.
    let names = if is_bare() && !is_root() { "Inh|Prm|Eff|Amb" } else { "Inh|Prm|Eff|Bnd" };
    let sets =
        sh(&sandbox, &format!("grep -E '^Cap({names})' /proc/self/status | cut -f2 | sort -u"))
            .await;
    assert_eq!(sets, "0000000000000000");
    let no_new_privileges = "import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))";
    assert_eq!(python(&sandbox, no_new_privileges).await, "1");

    // Only root has these to lose. Each file is opened and never written to.
    let lines = [
        "os.setuid(0)",
        "open('mine', 'w'); os.chown('mine', 4242, 4242)",
        "os.open('/proc/sys/kernel/core_pattern', os.O_WRONLY)",
        "os.open('/etc/shadow', os.O_RDONLY)",
        "os.mknod('device', 0o20600, os.makedev(1, 3))",
        "socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)",
    ];
    match is_root() && !is_in_a_container() {
        true => assert_contained(&sandbox, &lines).await,
        false => assert_refused(&sandbox, &lines).await,
    }
}

#[tokio::test]
async fn no_set_id_file_reaches_the_host() {
    let workspace = tempfile::tempdir().unwrap();
    let sandbox = start(builder().workspace(workspace.path())).await;
    let lines = [
        "open('a', 'w'); os.chmod('a', 0o4755)",
        "os.fchmod(os.open('b', os.O_CREAT), 0o2755)",
        "os.open('c', os.O_CREAT, 0o4755)",
        "os.mknod('d', 0o104755)",
        "open('e', 'w'); syscall(268, 53, -100, b'e', 0o6755)",
        "syscall(437, 437, -100, b'f', struct.pack('QQQ', os.O_CREAT, 0o4755, 0), 24)",
    ];
    assert_contained(&sandbox, &lines).await;
    for entry in workspace.path().read_dir().unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o6000, 0);
    }
}

#[tokio::test]
async fn system_calls_off_the_allowlist_are_refused() {
    let sandbox = sandbox().await;
    let cases = [
        ("syscall(272, 97, 0x10000000)", "EPERM"), // unshare a user namespace
        ("syscall(56, 220, 0x10000011, 0, 0, 0, 0)", "EPERM"), // clone into one
        ("syscall(435, 435, struct.pack('8Q', 0, 0, 0, 0, 17, 0, 0, 0), 64)", "ENOSYS"), // clone3
        ("syscall(428, 428, -100, b'/', 0)", "EPERM"), // open_tree
        ("syscall(135, 92, 0x400000)", "EPERM"),   // personality: readable means executable
        ("socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)", "EAFNOSUPPORT"),
        ("fcntl.ioctl(os.openpty()[1], termios.TIOCSETD, struct.pack('i', 0))", "EPERM"),
    ];
    let (lines, refusals): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(attempts(&sandbox, &lines).await, refusals);
    if !is_in_a_container() {
        assert_eq!(unconfined_attempts(&lines), vec!["ok"; lines.len()]);
    }

    // A host's kernel may lack or refuse these itself, so the exact error is what shows the filter.
    let cases = [
        ("syscall(425, 425, 1, bytes(120))", "ENOSYS"), // io_uring_setup
        ("syscall(438, 438, -1, 0, 0)", "EPERM"),       // pidfd_getfd
        ("syscall(250, 219, 0, -2, 1)", "EPERM"),       // keyctl
        ("syscall(321, 280, 9999, 0, 0)", "EPERM"),     // bpf
        ("syscall(298, 241, 0, 0, 0, 0, 0)", "EPERM"),  // perf_event_open
        ("syscall(323, 282, 1)", "EPERM"),              // userfaultfd
        ("socket.socket(socket.AF_VSOCK)", "EAFNOSUPPORT"),
        ("socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)", "EAFNOSUPPORT"),
        ("socket.socket(proto=262)", "EPROTONOSUPPORT"), // multipath TCP
        ("fcntl.ioctl(os.pipe()[0], termios.TIOCSTI, b'x')", "EPERM"),
    ];
    let (lines, refusals): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(attempts(&sandbox, &lines).await, refusals);
    assert_eq!(unconfined_attempts(&lines[9..]), ["ENOTTY"]);
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
async fn other_abis_are_refused() {
    // mov eax, 20 (getpid on i386); int 0x80; ret
    let i386 = "m = mmap.mmap(-1, 4096, prot=7); m.write(bytes.fromhex('b814000000cd80c3')); \
                code = ctypes.addressof(ctypes.c_char.from_buffer(m)); \
                ctypes.CFUNCTYPE(ctypes.c_int)(code)() == os.getpid() or os.stat('/no/such')";
    let x32 = "syscall(0x40000027, 0)";
    let (inside, outside) =
        (attempts(&sandbox().await, &[i386, x32]).await, unconfined_attempts(&[i386]));
    // gVisor has no other ABI. On a kernel without one, the instruction faults before any filter.
    let refusal = if outside == ["ok"] { "SIGSYS" } else { "SIGSEGV" };
    assert_eq!(inside, [if is("gvisor") { "ENOENT" } else { refusal }, "ENOSYS"]);
}

#[tokio::test]
async fn deny_syscalls_narrows_the_allowlist_for_commands_alone() {
    let lines = ["os.memfd_create('x')", "os.kill(os.getpid(), 0)"];
    let narrowed = start(builder().deny_syscalls(["memfd_create", "kill", "mount"])).await;
    assert_eq!(attempts(&narrowed, &lines).await, ["EPERM"; 2]);
    assert_eq!(attempts(&sandbox().await, &lines).await, ["ok"; 2]);
    assert!(narrowed.run("sleep 2000").timeout("100ms").await.unwrap().timed_out);
    assert!(
        narrowed.enforcement().get(cagekit::Protection::Syscalls).detail.contains("memfd_create")
    );
}

#[tokio::test]
async fn commands_cannot_touch_the_guest() {
    let sandbox = sandbox().await;
    let victim = sandbox.spawn(["sleep", "2000"]).await.unwrap();
    let guest = guest_of(&sandbox).await;
    let against = |pid: u32| {
        let mut lines = vec![
            format!("os.kill({pid}, signal.SIGCONT)"),
            format!("resource.prlimit({pid}, resource.RLIMIT_NOFILE, (0, 0))"),
            format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"),
            format!("os.sched_setscheduler({pid}, os.SCHED_OTHER, os.sched_param(0))"),
        ];
        if is_bare() {
            lines.push(format!("signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGCONT)"));
            lines.push(format!("fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {pid})"));
            lines.push(format!("os.killpg({pid}, signal.SIGCONT)"));
        }
        if !is("gvisor") {
            lines.push(format!("os.readlink('/proc/{pid}/fd/2')"));
            lines.push(format!("open('/proc/{pid}/mem', 'r+b')"));
            lines.push(format!("syscall(101, 117, 16, {pid}, 0, 0)")); // PTRACE_ATTACH
        }
        lines
    };
    let (guest, control) = (against(guest), against(victim.pid));
    assert_refused(&sandbox, &Vec::from_iter(guest.iter().map(String::as_str))).await;
    let control = Vec::from_iter(control.iter().map(String::as_str));
    // In bare mode one command may do no more to another than signal it.
    let control = &control[..if is_bare() { 1 } else { control.len() }];
    assert_eq!(attempts(&sandbox, control).await, vec!["ok"; control.len()]);

    sandbox
        .run("for signal in KILL STOP TERM SEGV PIPE; do kill -s $signal $PPID; done")
        .await
        .unwrap();
    assert_eq!(sh(&sandbox, "ls /proc/self/fd | tr '\\n' ' '").await, "0 1 2 3");
}

#[tokio::test]
async fn a_link_leads_no_file_call_into_the_guests_own_descriptors() {
    let sandbox = sandbox().await;
    for target in (0..16).map(|fd| format!("fd/{fd}")).chain(["mem".to_owned(), "comm".to_owned()])
    {
        sh(&sandbox, &format!("ln -sfn /proc/self/{target} door")).await;
        assert!(sandbox.files().write("door", "0").await.is_err(), "{target}");
    }
    sh(&sandbox, "ln -sfn /proc/self/cwd/plain door").await;
    sandbox.files().write("door", "0").await.unwrap();
}

#[tokio::test]
async fn the_callers_terminal_environment_and_descriptors_stay_outside() {
    const NAME: &str = "containment::the_callers_terminal_environment_and_descriptors_stay_outside";
    if role().is_none() {
        let on_a_terminal = "import os, pty, sys; os.dup2(os.open('/', 0), 77); \
                             sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        let mut host = rerun(NAME, "host", &["/usr/bin/python3", "-c", on_a_terminal]);
        host.env("CANARY", "alive").env("LET_IN", "yes");
        return assert_passes(host);
    }
    let sandbox = start(builder().env_passthrough(["LET_*"])).await;
    let lines = [
        "os.open('/dev/tty', os.O_RDWR)",
        "os.fstat(77)",
        "'CANARY' in os.environ or os.stat('/no/such')",
    ];
    assert_contained(&sandbox, &lines).await;
    assert_eq!(sh(&sandbox, "echo $LET_IN").await, "yes");
}

#[tokio::test]
async fn no_command_can_stall_the_guest_with_a_lock() {
    let sandbox = sandbox().await;
    let ready = "a, b = socket.socketpair(); b.send(b'x'); pipe = os.pipe()";
    let lines = [
        format!("{ready}; os.splice(a.fileno(), pipe[1], 1)"),
        format!("{ready}; os.write(pipe[1], b'x'); os.splice(pipe[0], a.fileno(), 1)"),
        "fcntl.fcntl(os.open('leased', os.O_CREAT), fcntl.F_SETLEASE, fcntl.F_WRLCK)".to_owned(),
        format!("{ready}; os.sendfile(pipe[1], os.open('/bin/sh', 0), None, 1)"),
    ];
    assert_contained(&sandbox, &lines.each_ref().map(String::as_str)).await;
    let copy = "import shutil; shutil.copyfile('/bin/sh', 'copy')";
    python(&sandbox, copy).await;
    sh(&sandbox, "cat copy | cmp - /bin/sh").await;
}

#[tokio::test]
async fn a_crash_reaches_no_handler_on_the_host() {
    use rustix::process::{Resource, getrlimit};
    let lower = "import resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); \
                 print(r.getrlimit(r.RLIMIT_CORE)[0])";
    let expected = getrlimit(Resource::Core).maximum.unwrap_or(1).min(1);
    assert_eq!(python(&sandbox().await, lower).await, expected.to_string());
}
