//! The Landlock backend on hosts that make its launch hard. These tests always use that backend.

use cagekit::{Builder, Mount, Protection};

use crate::support::*;

fn landlock() -> Builder {
    cagekit::builder().backend("landlock").landlock_mode("namespaced")
}

/// Runs its other arguments on a kernel that seems to fail one system call. The first argument is
/// its number on x86_64 and on aarch64, the bits of which its first argument must have one, and the
/// error.
const FAILING: &str = "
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

fn failing(call: &str) -> [&str; 4] {
    ["/usr/bin/python3", "-c", FAILING, call]
}

/// A wrapper that runs a script in a mount namespace of its own, and then the test.
fn with_own_mounts(script: &str) -> [&str; 6] {
    ["unshare", if has(PrivilegedCaller) { "-m" } else { "-rm" }, "sh", "-ec", script, "sh"]
}

/// Bare mode stands in for namespaces, and for nothing else.
async fn assert_falls_back(cure: &str) {
    let workspace = canary_folder();
    let started = landlock().landlock_mode("auto").workspace(workspace.path()).start().await;
    if cure.contains("Linux") || cure.contains("seccomp") {
        return assert!(started.unwrap_err().to_string().contains(cure));
    }
    let sandbox = started.unwrap();
    assert_eq!(sh(&sandbox, "cat canary").await, "alive");
    let created = cagekit::json!(sandbox.audit_log().await.unwrap()[0]);
    assert!(created["enforcement"]["filesystem"].to_string().contains("bare mode, since"));
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn a_host_that_lacks_a_protection_gets_the_cause_and_the_cure() {
    const NAME: &str =
        "landlock_launch::a_host_that_lacks_a_protection_gets_the_cause_and_the_cure";
    if let Some(cure) = role() {
        let error = landlock().start().await.unwrap_err();
        assert!(
            error.code() == "BackendUnavailable" && error.to_string().contains(&cure),
            "{error}"
        );
        assert_falls_back(&cure).await;
        let children = rustix::process::wait(rustix::process::WaitOptions::NOHANG);
        return assert_eq!(children.err(), Some(rustix::io::Errno::CHILD));
    }
    assert_passes(rerun(NAME, "Linux 5.19", &failing("444 444 0 38")));
    assert_passes(rerun(NAME, "kernel has seccomp", &failing("317 277 0 22")));
    assert_passes(rerun(
        NAME,
        "allow unprivileged user namespaces",
        &failing("56 220 268435456 1"),
    ));
    // As on Ubuntu, the namespaces can be made and nothing can be done in them.
    assert_passes(rerun(NAME, "apparmor_restrict", &failing("165 40 0 13")));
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
    if role().is_some() {
        return assert_eq!(sh(&start(landlock()).await, "echo ran").await, "ran");
    }
    let cache = tempfile::tempdir().unwrap();
    let guest = cache.path().join(format!("cagekit/guest-{}", cagekit::backend::guest::hash()));
    for _ in 0..2 {
        let mut host = rerun(NAME, "host", &failing("319 279 0 13"));
        host.env("XDG_CACHE_HOME", cache.path());
        assert_passes(host);
        // The second round finds it damaged.
        std::fs::remove_file(&guest).unwrap();
        std::fs::write(&guest, "damaged").unwrap();
    }
}

#[tokio::test]
async fn a_read_only_mount_covers_the_mounts_below_it_and_passes_none_back() {
    const NAME: &str =
        "landlock_launch::a_read_only_mount_covers_the_mounts_below_it_and_passes_none_back";
    let Some(folder) = role() else {
        let folder = tempfile::tempdir().unwrap();
        let script = "cd $CAGEKIT_TEST_ROLE; mkdir below; mount -t tmpfs x below; mkdir below/point; \
                      mount --make-rshared /; exec \"$@\"";
        return assert_passes(rerun(
            NAME,
            folder.path().to_str().unwrap(),
            &with_own_mounts(script),
        ));
    };
    let mounts_before = read("/proc/self/mountinfo");
    // Below the workspace, where Landlock allows writing and only the mount's flag refuses it.
    let builder = landlock()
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
    assert_eq!(attempts(&start(landlock().mount(mount("/data"))).await, &open).await, ["EACCES"]);
    assert_eq!(
        attempts(&start(landlock().mount(mount("/data").writable())).await, &open).await,
        ["ok"]
    );
}

#[tokio::test]
async fn all_seven_namespaces_are_new_and_the_host_is_unchanged() {
    let sandbox = start(landlock()).await;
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
        sh(&sandbox, "ls -d /etc/ssh /etc/ssl/private /root /run /sys/fs 2>/dev/null | wc -l")
            .await,
        "0"
    );
}

#[tokio::test]
async fn root_is_never_the_sandboxs_user() {
    const NAME: &str = "landlock_launch::root_is_never_the_sandboxs_user";
    match role().as_deref() {
        Some("root") => {
            return assert_eq!(landlock().start().await.unwrap_err().code(), "BackendUnavailable");
        }
        Some(_) => return assert_eq!(sh(&start(landlock()).await, "whoami").await, "agent"),
        None => {}
    }
    let map = sh(&start(landlock()).await, "cat /proc/self/uid_map").await;
    let on_the_host: u32 = map.split_whitespace().nth(1).unwrap().parse().unwrap();
    if has(SeparateHostUser) {
        assert!(on_the_host > 65_535, "{on_the_host}");
    } else {
        assert_eq!(on_the_host, rustix::process::geteuid().as_raw());
    }
    // In a namespace with one id, only real root has nothing safe to give.
    let caller = if has(PrivilegedCaller) { "root" } else { "user" };
    assert_passes(rerun(NAME, caller, &["unshare", "-r"]));
}

#[tokio::test]
async fn a_changed_mode_on_the_guests_file_stops_no_later_sandbox() {
    if role().is_none() {
        let name = "landlock_launch::a_changed_mode_on_the_guests_file_stops_no_later_sandbox";
        return assert_passes(rerun(name, "alone", &[]));
    }
    let _first = start(landlock()).await;
    let is_guest = |fd: &std::path::PathBuf| {
        fd.read_link().is_ok_and(|name| name.to_string_lossy().contains("cagekit-guest"))
    };
    let fds = std::fs::read_dir("/proc/self/fd").unwrap();
    let file = fds.map(|fd| fd.unwrap().path()).find(is_guest).unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    rustix::fs::chmod(file, rustix::fs::Mode::empty()).unwrap();
    assert_eq!(sh(&start(landlock()).await, "echo started").await, "started");
}
