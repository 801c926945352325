//! The Landlock backend's launch, mostly on hosts that lack something it needs. These tests always
//! use that backend. `launcher` covers the process that starts alike sandboxes.

mod launcher;

use cagekit::{Builder, Mount, Protection};

use crate::support::*;

fn landlock_builder() -> Builder {
    cagekit::builder().backend("landlock").landlock_mode("namespaced")
}

/// A Python program that installs a seccomp filter to make one system call fail, and then runs the
/// rest of its arguments.
///
/// Its first argument is four numbers: the call's number on x86-64, its number on AArch64, a bit
/// mask, and the errno. Unless the mask is 0, the call fails only when its first argument has one
/// of those bits.
const FAIL_SYSCALL_SCRIPT: &str = "
import ctypes, os, platform, struct, sys
x86_64, aarch64, bits, errno = map(int, sys.argv[1].split())
number = x86_64 if platform.machine() == 'x86_64' else aarch64
code = [(0x20, 0, 0, 0), (0x15, 0, 3, number), (0x20, 0, 0, 16), (0x45, 0, bits > 0, bits),
        (6, 0, 0, 0x50000 | errno), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack('HP', 6, ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])";

// Values for the first argument of `FAIL_SYSCALL_SCRIPT`.
const LANDLOCK_GIVES_ENOSYS: &str = "444 444 0 38";
const SECCOMP_GIVES_EINVAL: &str = "317 277 0 22";
const CLONE_NEWUSER_GIVES_EPERM: &str = "56 220 268435456 1";
const MOUNT_GIVES_EACCES: &str = "165 40 0 13";
const MEMFD_CREATE_GIVES_EACCES: &str = "319 279 0 13";

/// Returns a wrapper for [`rerun`] under which one system call fails.
pub(crate) fn with_failing_syscall(call: &str) -> [&str; 4] {
    ["/usr/bin/python3", "-c", FAIL_SYSCALL_SCRIPT, call]
}

/// Returns a wrapper for [`rerun`] that runs `script` in a new mount namespace. The script must end
/// by running the test, with `exec "$@"`.
fn with_own_mounts(script: &str) -> [&str; 6] {
    ["unshare", if has(PrivilegedCaller) { "-m" } else { "-rm" }, "sh", "-ec", script, "sh"]
}

/// Asserts that `auto` falls back to bare mode when namespaces are the problem, and still fails
/// when Landlock or seccomp is missing.
async fn assert_falls_back(expected_advice: &str) {
    let workspace = canary_folder();
    let started =
        landlock_builder().landlock_mode("auto").workspace(workspace.path()).start().await;
    if expected_advice.contains("Linux") || expected_advice.contains("seccomp") {
        assert!(started.unwrap_err().to_string().contains(expected_advice));
        return;
    }

    let sandbox = started.unwrap();
    assert_eq!(sh(&sandbox, "cat canary").await, "alive");
    let created = cagekit::json!(sandbox.audit_log().await.unwrap()[0]);
    assert!(created["enforcement"]["filesystem"].to_string().contains("bare mode, since"));
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn a_missing_kernel_feature_gives_an_error_with_the_cause_and_the_fix() {
    const NAME: &str =
        "landlock_launch::a_missing_kernel_feature_gives_an_error_with_the_cause_and_the_fix";
    if let Some(expected_advice) = rerun_role() {
        let error = landlock_builder().start().await.unwrap_err();
        assert!(
            error.code() == "BackendUnavailable" && error.to_string().contains(&expected_advice),
            "{error}"
        );
        assert_falls_back(&expected_advice).await;
        let children = rustix::process::wait(rustix::process::WaitOptions::NOHANG);
        assert_eq!(children.err(), Some(rustix::io::Errno::CHILD));
        return;
    }

    assert_passes(rerun(NAME, "Linux 5.19", &with_failing_syscall(LANDLOCK_GIVES_ENOSYS)));
    assert_passes(rerun(NAME, "kernel has seccomp", &with_failing_syscall(SECCOMP_GIVES_EINVAL)));
    assert_passes(rerun(
        NAME,
        "allow unprivileged user namespaces",
        &with_failing_syscall(CLONE_NEWUSER_GIVES_EPERM),
    ));

    // Simulate Ubuntu, where the namespaces can be created but nothing can be mounted in them.
    assert_passes(rerun(NAME, "apparmor_restrict", &with_failing_syscall(MOUNT_GIVES_EACCES)));
    assert_passes(rerun(
        NAME,
        "masks parts of /proc",
        &with_own_mounts("mount -t tmpfs x /proc/sysvipc; exec \"$@\""),
    ));
}

#[tokio::test]
async fn the_guest_runs_from_a_file_where_memfds_may_not_be_executed() {
    const NAME: &str =
        "landlock_launch::the_guest_runs_from_a_file_where_memfds_may_not_be_executed";
    if rerun_role().is_some() {
        assert_eq!(sh(&start(landlock_builder()).await, "echo ran").await, "ran");
        return;
    }

    let cache = tempfile::tempdir().unwrap();
    let guest = cache.path().join(format!("cagekit/guest-{}", cagekit::backend::guest::hash()));
    for _ in 0..2 {
        let mut host = rerun(NAME, "host", &with_failing_syscall(MEMFD_CREATE_GIVES_EACCES));
        host.env("XDG_CACHE_HOME", cache.path());
        assert_passes(host);
        // Damage the cached guest, so that the second round has to replace it.
        std::fs::remove_file(&guest).unwrap();
        std::fs::write(&guest, "damaged").unwrap();
    }
}

#[tokio::test]
async fn a_read_only_mount_covers_its_submounts_and_none_propagates_to_the_host() {
    const NAME: &str =
        "landlock_launch::a_read_only_mount_covers_its_submounts_and_none_propagates_to_the_host";
    let Some(folder) = rerun_role() else {
        let folder = tempfile::tempdir().unwrap();
        let script = "cd $CAGEKIT_TEST_ROLE; mkdir below; mount -t tmpfs x below; mkdir below/point; \
                      mount --make-rshared /; exec \"$@\"";
        assert_passes(rerun(NAME, folder.path().to_str().unwrap(), &with_own_mounts(script)));
        return;
    };
    let mounts_before = read("/proc/self/mountinfo");
    // Mount below the workspace, where Landlock allows writing, so only the mount's read-only flag
    // can refuse the write.
    let builder = landlock_builder()
        .mount(Mount::new(&folder).at("data"))
        .mount(Mount::new("/usr").at("data/below/point"));
    let sandbox = start(builder).await;
    assert_eq!(attempts(&sandbox, &["open('data/below/new', 'w')"]).await, ["EROFS"]);
    assert_eq!(unconfined_attempts(&[&format!("open('{folder}/below/new', 'w')")]), ["ok"]);
    assert_eq!(read("/proc/self/mountinfo"), mounts_before);
}

#[tokio::test]
async fn landlock_refuses_what_the_mounts_alone_would_let_through() {
    // A read-only mount does not stop a write to a FIFO.
    let folder = tempfile::tempdir().unwrap();
    std::process::Command::new("mkfifo")
        .args(["-m", "666"])
        .arg(folder.path().join("fifo"))
        .status()
        .unwrap();
    let mount = |target| Mount::new(folder.path()).at(target);
    let open = ["os.open('/data/fifo', os.O_RDWR)"];
    assert_eq!(
        attempts(&start(landlock_builder().mount(mount("/data"))).await, &open).await,
        ["EACCES"]
    );
    assert_eq!(
        attempts(&start(landlock_builder().mount(mount("/data").writable())).await, &open).await,
        ["ok"]
    );
}

#[tokio::test]
async fn all_seven_namespaces_are_new_and_the_host_is_unchanged() {
    let sandbox = start(landlock_builder()).await;
    for name in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let path = format!("/proc/self/ns/{name}");
        let inside = sh(&sandbox, &format!("readlink {path}")).await;
        assert_ne!(inside, std::fs::read_link(path).unwrap().to_str().unwrap());
    }
    assert_eq!(
        rustix::process::dumpable_behavior(),
        Ok(rustix::process::DumpableBehavior::Dumpable)
    );
    assert!(sandbox.enforcement().get(Protection::Filesystem).detail.contains("Landlock ABI"));
    assert_eq!(
        sh(&sandbox, "ls -d /etc/ssh /etc/ssl/private /root /run/user /sys/fs 2>/dev/null | wc -l")
            .await,
        "0"
    );
}

#[tokio::test]
async fn root_is_never_the_sandboxs_user() {
    const NAME: &str = "landlock_launch::root_is_never_the_sandboxs_user";
    match rerun_role().as_deref() {
        Some("root") => {
            assert_eq!(landlock_builder().start().await.unwrap_err().code(), "BackendUnavailable");
            return;
        }
        Some(_) => {
            assert_eq!(sh(&start(landlock_builder()).await, "whoami").await, "agent");
            return;
        }
        None => {}
    }

    let map = sh(&start(landlock_builder()).await, "cat /proc/self/uid_map").await;
    let host_uid: u32 = map.split_whitespace().nth(1).unwrap().parse().unwrap();
    if has(SeparateHostUser) {
        assert!(host_uid > 65_535, "{host_uid}");
    } else {
        assert_eq!(host_uid, rustix::process::geteuid().as_raw());
    }

    // In a user namespace that maps only one id, the sandbox has to run as the caller. That is
    // refused only when the caller is really root.
    let caller = if has(PrivilegedCaller) { "root" } else { "user" };
    assert_passes(rerun(NAME, caller, &["unshare", "-r"]));
}

#[tokio::test]
async fn a_changed_mode_on_the_guests_file_stops_no_later_sandbox() {
    if rerun_role().is_none() {
        let name = "landlock_launch::a_changed_mode_on_the_guests_file_stops_no_later_sandbox";
        assert_passes(rerun(name, "alone", &[]));
        return;
    }

    let _first = start(landlock_builder()).await;
    let is_guest = |fd: &std::path::PathBuf| {
        fd.read_link().is_ok_and(|name| name.to_string_lossy().contains("cagekit-guest"))
    };
    let fds = std::fs::read_dir("/proc/self/fd").unwrap();
    let file = fds.map(|fd| fd.unwrap().path()).find(is_guest).unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    rustix::fs::chmod(file, rustix::fs::Mode::empty()).unwrap();
    assert_eq!(sh(&start(landlock_builder()).await, "echo started").await, "started");
}
