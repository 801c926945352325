//! Private files on the host's disk: the limit, the host's floor, and what is left afterwards.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cagekit::{Builder, Level, Limit, Mount, Protection, SandboxHandle, SnapshotScope};
use rustix::process::{Pid, Signal};

use crate::support::*;

/// What each attempt to evade the watch starts with. `fill` writes an eighth of the limit, and `hold`
/// waits to be killed.
const PRELUDE: &str = "
import ctypes, os, signal, socket, struct, time
def fill(name):
    fd = os.open(name, os.O_RDWR | os.O_CREAT)
    os.write(fd, b'x' * (2 << 20))
    return fd
def fill_deleted():
    fd = fill('file')
    os.unlink('file')
    return fd
def hold():
    time.sleep(40)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t] + [ctypes.c_int] * 3 + [ctypes.c_long]
";

/// Maps files that have a second name, so that their mappings never change. It then fills each through
/// that name, and removes the name. `COUNT` is the number of files.
const FILL_BEHIND_MAPPINGS: &str = "
for n in range(COUNT):
    fd = os.open('file', os.O_RDWR | os.O_CREAT)
    libc.mmap(None, 1, 1, 2, fd, 0); os.close(fd)
    os.link('file', str(n)); os.unlink('file')
for n in range(COUNT):
    os.close(fill(str(n))); os.unlink(str(n)); time.sleep(0.01)
";

fn fill_behind_mappings(files: usize) -> [String; 3] {
    let attempt = FILL_BEHIND_MAPPINGS.replace("COUNT", &files.to_string());
    ["python3".to_owned(), "-c".to_owned(), format!("{PRELUDE}{attempt}")]
}

/// Each attempt keeps more than 16MiB. Most go on until they are killed, so that files which other
/// tests remove meanwhile cannot hide their growth.
const EVASIONS: [(&str, &str); 11] = [
    (
        "a locked folder",
        "os.mkdir('a', 0o300); os.chdir('a')\nfor n in range(12): fill(str(n))\n\
         os.chmod('.', 0); hold()",
    ),
    (
        "a deep folder",
        "for _ in range(100): os.mkdir('a' * 200); os.chdir('a' * 200)\n\
         for n in range(12): fill(str(n))\nhold()",
    ),
    ("empty files", "for n in range(4200): open(str(n), 'w').close()\nhold()"),
    ("deleted files", "kept = [fill_deleted() for _ in range(12)]\nhold()"),
    (
        "a sparse file",
        "fd = os.open('a', os.O_RDWR | os.O_CREAT); os.ftruncate(fd, 1 << 30)\n\
         for n in range(12): os.pwrite(fd, b'x' * (2 << 20), n << 24)\nhold()",
    ),
    (
        "mapped files",
        "for _ in range(200):\n  fd = fill_deleted(); libc.mmap(None, 1, 1, 1, fd, 0); os.close(fd)\n  \
         time.sleep(0.05)",
    ),
    (
        "descriptors in a socket",
        "a, b = socket.socketpair()\nfor _ in range(200):\n  fd = fill_deleted()\n  \
         socket.send_fds(a, [b'x'], [fd]); os.close(fd); time.sleep(0.05)",
    ),
    (
        "a process that cannot be inspected",
        "libc.prctl(4, 0, 0, 0, 0)\nfor _ in range(200): fill_deleted(); time.sleep(0.05)",
    ),
    (
        "a process that keeps continuing itself",
        "timer, event = ctypes.c_void_p(), struct.pack('Pii48x', 0, signal.SIGCONT, 0)\n\
         libc.timer_create(1, event, ctypes.byref(timer))\n\
         libc.timer_settime(timer, 0, struct.pack('4l', 0, 10 ** 5, 0, 10 ** 5), None)\n\
         os.mkdir('a', 0o300); os.chdir('a')\nfor n in range(12): fill(str(n))\nhold()",
    ),
    (
        "mappings that make a count slow",
        "for _ in range(15): os.mkdir('a' * 250); os.chdir('a' * 250)\nfd = fill('mapped')\n\
         for _ in range(20000): libc.mmap(None, 1, 1, 1, fd, 0)\n\
         for n in range(40): fill(str(n)); time.sleep(0.02)",
    ),
    (
        "folders that keep moving",
        "parents = []\nfor _ in range(20):\n  \
         parents.append(os.open('.', os.O_RDONLY)); os.mkdir('0'); os.chdir('0')\n\
         for turn in range(10 ** 5):\n  \
         for fd in parents: os.rename(str(turn), str(turn + 1), src_dir_fd=fd, dst_dir_fd=fd)\n  \
         if turn < 12: fill(f'file{turn}')",
    ),
];

fn on_disk(size: &str) -> Builder {
    builder().storage("disk").disk(size)
}

#[tokio::test]
async fn files_on_disk_take_no_memory() {
    let sandbox = start(builder().memory("128MiB").disk("1GiB")).await;
    let status = sandbox.enforcement().get(Protection::Disk);
    let level = if has(HardDiskCap) { Level::Enforced } else { Level::Approximate };
    assert_eq!(status.level, level, "{status:?}");

    sh(&sandbox, "head -c 200000000 /dev/zero > big").await;
    sh(&sandbox, "head -c 50000000 /dev/zero | tee ~/big > ${TMPDIR:-/tmp}/big").await;
    assert_eq!(python(&sandbox, "print(len(b'x' * (48 << 20)))").await, "50331648");
    let usage = sandbox.usage().await.unwrap();
    assert!((300_000_000..310_000_000).contains(&usage.disk_bytes), "{usage:?}");
    assert!(usage.memory_bytes < 100 << 20, "{usage:?}");
    sh(&sandbox, "cp /bin/true . && ./true").await;
}

#[tokio::test]
async fn a_full_disk_is_named_refuses_writes_and_can_be_freed() {
    let sandbox = start(on_disk("8MiB").file("kept", "old")).await;
    let files = sandbox.files();
    for folder in private_folders().iter().filter(|folder| **folder != "/dev/shm") {
        let fill = format!("head -c 9000000 /dev/zero > {folder}/big");
        assert_eq!(sandbox.run(fill).await.unwrap().limit, Some(Limit::Disk), "{folder}");
        assert_eq!(files.write("kept", vec![0; 1 << 20]).await.unwrap_err().code(), "ENOSPC");
        sh(&sandbox, &format!("rm {folder}/big")).await;
    }

    // One write or upload cannot pass the limit either, and changes nothing.
    assert_eq!(files.write("kept", vec![0; 9 << 20]).await.unwrap_err().code(), "ENOSPC");
    let source = tempfile::tempdir().unwrap();
    for name in ["one", "two", "three"] {
        fs::write(source.path().join(name), vec![1; 3 << 20]).unwrap();
    }
    assert_eq!(files.upload(source.path(), ".").await.unwrap_err().code(), "ENOSPC");
    assert_eq!(sh(&sandbox, "ls -A; cat kept").await, "kept\nold");
    files.write("fits", vec![0; 6 << 20]).await.unwrap();
}

#[tokio::test]
async fn a_restore_undoes_an_overflow() {
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(on_disk("8MiB").snapshot_store(store.path())).await;
    sh(&sandbox, "head -c 3000000 /dev/urandom > kept").await;
    let sum = sh(&sandbox, "cksum *").await;
    for scope in [SnapshotScope::Workspace, SnapshotScope::All] {
        let snapshot = sandbox.snapshot_with(scope).await.unwrap();
        let overflow = "rm kept; truncate -s 100G sparse; head -c 12000000 /dev/zero > big";
        assert_eq!(sandbox.run(overflow).await.unwrap().limit, Some(Limit::Disk));
        sandbox.restore(&snapshot).await.unwrap();
        assert_eq!(sh(&sandbox, "cksum *").await, sum, "{scope:?}");
    }
}

#[tokio::test]
async fn a_host_folder_is_outside_the_limit() {
    needs!(HostFolders);
    let workspace = tempfile::tempdir().unwrap();
    let sandbox = start(on_disk("2MiB").workspace(workspace.path())).await;
    sandbox.files().write("written", vec![0; 4 << 20]).await.unwrap();
    let output = sandbox.run("cp written copied").await.unwrap();
    assert!(output.success() && output.limit.is_none(), "{output:?}");
}

#[tokio::test]
async fn the_watch_cannot_be_evaded() {
    if has(HardDiskCap) {
        return;
    }
    for (name, attempt) in EVASIONS {
        let needs_sight = !matches!(name, "a deep folder" | "a locked folder" | "empty files");
        if (name == "empty files" && !has(EmptyFilesOnDisk))
            || (needs_sight && !has(WatchSeesProcesses))
        {
            continue;
        }
        let sandbox = start(on_disk("16MiB")).await;
        let output = sandbox.run(["python3", "-c", &format!("{PRELUDE}{attempt}")]).await.unwrap();
        assert_eq!(
            (output.limit, output.exit_code),
            (Some(Limit::Disk), 137),
            "{name}: {output:?}"
        );
        sh(&sandbox, "true").await;
    }

    // Control: the same kinds of file are no offence below the limit.
    let sandbox = start(on_disk("16MiB")).await;
    let honest =
        "os.mkdir('a'); fill('a/b'); os.chmod('a', 0o100); fill_deleted(); time.sleep(0.3)";
    python(&sandbox, &format!("{PRELUDE}{honest}")).await;
    assert_eq!(sh(&sandbox, "stat -c %a a").await, "100");
}

#[tokio::test]
#[ignore = "slow: it writes 600 MB"]
async fn files_behind_steady_mappings_are_charged_in_the_end() {
    needs!(WatchSeesProcesses);
    if has(HardDiskCap) {
        return;
    }
    let sandbox = start(on_disk("16MiB")).await;
    let output = sandbox.run(fill_behind_mappings(2000)).await.unwrap();
    assert_eq!((output.limit, output.exit_code), (Some(Limit::Disk), 137), "{output:?}");
}

#[tokio::test]
async fn root_cannot_hide_files_at_a_host_folders_old_path() {
    if !has(RootInside) || has(HardDiskCap) || !has(HostKernel) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mount = Mount::new(folder.path()).at("/a/out").writable();
    let sandbox = start(on_disk("16MiB").mount(mount)).await;
    let (_, mapped_files) = EVASIONS.iter().find(|(name, _)| *name == "mapped files").unwrap();
    let rename = "try: os.rename('/a', '/b'); os.makedirs('/a/out'); os.chdir('/a/out')\n\
                  except OSError: pass\n";
    let attempt = format!("{PRELUDE}{rename}{mapped_files}");
    let output = sandbox.run(["python3", "-c", &attempt]).await.unwrap();
    assert_eq!(output.limit, Some(Limit::Disk), "{output:?}");
}

#[tokio::test]
async fn a_landlock_rule_cannot_hold_a_file() {
    // System call 444 is `landlock_create_ruleset`, and flag 1 asks for the ABI version.
    let ask = "import ctypes; print(ctypes.CDLL(None).syscall(444, None, 0, 1) > 0)";
    if has(HardDiskCap) || !has(LandlockRules) {
        return;
    }
    assert_eq!(python(&start(on_disk("16MiB")).await, ask).await, "False");
    // Control: without a watch, a program can confine itself further.
    if !has(RootInside) {
        assert_eq!(python(&sandbox().await, ask).await, "True");
    }
}

#[tokio::test]
async fn a_folder_that_is_renamed_is_counted_once() {
    needs!(WatchSeesProcesses);
    let sandbox = start(on_disk("16MiB")).await;
    let rename = "for folder in 'abcdefgh': os.mkdir(folder)\nos.mkdir('a/big')\n\
                  for n in range(6): os.close(fill(f'a/big/{n}'))\n\
                  for n in range(400): open(f'{chr(97 + n % 8)}/{n}', 'w').close()\n\
                  open('ready', 'w').close()\n\
                  while True:\n  for old, new in zip('abcdefgh', 'bcdefgha'):\n    \
                  os.rename(old + '/big', new + '/big')";
    let process = sandbox.spawn(["python3", "-c", &format!("{PRELUDE}{rename}")]).await.unwrap();
    eventually("the files are there", async || sandbox.files().read("ready").await.is_ok()).await;
    for _ in 0..30 {
        assert!(sandbox.usage().await.unwrap().disk_bytes <= 16 << 20);
    }
    assert!(!process.has_exited());
}

#[tokio::test]
async fn other_users_folders_are_counted() {
    if !has(RootInside) || !has(RangeOfIds) {
        return;
    }
    let sandbox = start(on_disk("8MiB")).await;
    let fill = "mkdir -m 700 /tmp/a && cd /tmp/a && head -c 9000000 /dev/zero > big";
    assert_eq!(sandbox.run(fill).user("nobody").await.unwrap().limit, Some(Limit::Disk));
}

#[tokio::test]
async fn space_cannot_be_taken_without_writing_it() {
    let sandbox = start(on_disk("16MiB")).await;
    assert!(!sandbox.run("fallocate -l 1G big").await.unwrap().success());
    sh(&sandbox, "rm big").await;
    // Control: the C library writes the space instead, so its callers still work.
    let reserve = "import os\nfd = os.open('a', os.O_RDWR | os.O_CREAT)\n\
                   os.posix_fallocate(fd, 0, 1 << 20); print(os.fstat(fd).st_size)";
    assert_eq!(python(&sandbox, reserve).await, "1048576");
}

#[tokio::test]
#[ignore = "slow: it writes 600 MB"]
async fn a_sandbox_that_keeps_growing_past_its_limit_is_ended() {
    if has(HardDiskCap) {
        return;
    }
    let sandbox = start(on_disk("8MiB")).await;
    for _ in 0..200 {
        match sandbox.run("head -c 50000000 /dev/zero >> big").await {
            Ok(output) => assert_eq!(output.limit, Some(Limit::Disk)),
            Err(error) => return assert_error(error, "SandboxLost", "past the `disk` limit"),
        }
    }
    panic!("the sandbox has outlived 200 overflows");
}

/// Returns the storage folders below `home`, which is this process's home folder.
fn storage_folders(home: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(home.join(".cache/cagekit/sandboxes")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

/// Builds a command that runs `test` again, with a home folder and a cache folder of its own.
fn rerun_at_home(test: &str, role: &str, home: &Path) -> Command {
    let mut command = rerun(&format!("disk_storage::{test}"), role, &[]);
    command.env("HOME", home).env_remove("XDG_CACHE_HOME");
    command
}

/// Whether storage folders are in use, and a new cache folder is cheap because it needs no image.
fn has_storage_folders() -> bool {
    has(OwnRoot) && has(HostPrograms)
}

#[tokio::test]
async fn no_grant_shows_another_sandboxs_files() {
    if !has_storage_folders() {
        return;
    }
    if rerun_role().is_none() {
        let home = tempfile::tempdir().unwrap();
        assert_passes(rerun_at_home("no_grant_shows_another_sandboxs_files", "host", home.path()));
        return;
    }

    let home = std::env::home_dir().unwrap();
    let reader = start(builder().mount(Mount::new(&home).at("/mnt/home"))).await;
    let writer = start(on_disk("8MiB").workspace(&home)).await;
    let owner = start(on_disk("8MiB").file("secret", "x")).await;
    // Control: the owner's folder is there. The writer's is in another place.
    assert_eq!(storage_folders(&home).len(), 1);

    assert_eq!(sh(&reader, "ls -A /mnt/home/.cache/cagekit/sandboxes").await, "");
    assert_eq!(sh(&writer, "ls -A .cache/cagekit/sandboxes").await, "");
    assert!(!writer.run("mv .cache moved").await.unwrap().success());
    owner.close().await.unwrap();
    assert_eq!(storage_folders(&home), [] as [PathBuf; 0]);
}

/// Returns the host's child that has its storage folder open.
fn find_keeper(host: u32, folder: &Path) -> u32 {
    let has_folder = |pid: &u32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        descriptors.flat_map(|entry| fs::read_link(entry.path())).any(|path| path == folder)
    };
    descendants(host).into_iter().find(has_folder).unwrap()
}

fn kill(pid: u32) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
}

#[tokio::test]
async fn nothing_stays_after_a_kill() {
    needs!(InThisProcess);
    const NAME: &str = "nothing_stays_after_a_kill";
    if !has_storage_folders() {
        return;
    }
    match rerun_role().as_deref() {
        Some("host") => {
            let sandbox = start(on_disk("8MiB")).await;
            sh(&sandbox, "mkdir -p a/b; echo x > a/b/c; chmod 0 a/b a").await;
            println!("\nready");
            let error = sandbox.run("sleep 2000").await.unwrap_err();
            assert_error(error, "SandboxLost", "watches its `disk` limit");
            sandbox.close().await.unwrap();
            return;
        }
        Some(_) => return start(on_disk("8MiB")).await.close().await.unwrap(),
        None => {}
    }

    let home = tempfile::tempdir().unwrap();
    let home = home.path().canonicalize().unwrap();
    for victims in ["host", "keeper", "both"] {
        let mut host = rerun_at_home(NAME, "host", &home).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"));
        let [folder] = storage_folders(&home).try_into().unwrap();
        let keeper = find_keeper(host.id(), &folder);
        let processes = descendants(host.id());

        if victims == "both" {
            // A sweep spares a folder that has a keeper, even one that looks abandoned.
            fs::File::open(&folder).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
            assert_passes(rerun_at_home(NAME, "next start", &home));
            assert!(folder.exists());
            rustix::process::kill_process(Pid::from_child(&host), Signal::STOP).unwrap();
        }
        if victims != "host" {
            kill(keeper);
        }
        if victims != "keeper" {
            kill(host.id());
        }
        lines.for_each(drop);
        assert_eq!(host.wait().unwrap().success(), victims == "keeper");
        eventually("the sandbox ends", async || processes.iter().all(|&pid| is_dead(pid))).await;

        if victims == "both" {
            assert!(folder.exists());
            assert_passes(rerun_at_home(NAME, "next start", &home));
        }
        assert_eq!(storage_folders(&home), [] as [PathBuf; 0], "{victims}");
    }
}

#[tokio::test]
async fn a_cache_folder_in_memory_is_not_used() {
    if !has_storage_folders() {
        return;
    }
    if rerun_role().is_none() {
        let home = tempfile::tempdir_in("/dev/shm").unwrap();
        assert_passes(rerun_at_home("a_cache_folder_in_memory_is_not_used", "host", home.path()));
        return;
    }
    let sandbox = start(on_disk("8MiB")).await;
    assert_eq!(storage_folders(&std::env::home_dir().unwrap()), [] as [PathBuf; 0]);
    sh(&sandbox, "echo x > file").await;
}

fn free_mebibytes(folder: &Path) -> u64 {
    let stat = rustix::fs::statvfs(folder).unwrap();
    (stat.f_bavail * stat.f_frsize) >> 20
}

/// Writes 8 MB every 50 ms, which is slow enough for a watch on a loaded machine.
async fn write_without_end(sandbox: &SandboxHandle) -> Option<Limit> {
    let script = "while head -c 8000000 /dev/zero >> big; do sleep 0.05; done";
    sandbox.run(script).await.unwrap().limit
}

/// Runs on a file system of 512MiB, whose floor is a quarter of that.
async fn fill_small_disk(disk: &Path) {
    let first = start(on_disk("400MiB")).await;
    let second = start(on_disk("400MiB")).await;
    let limits = tokio::join!(write_without_end(&first), write_without_end(&second));
    assert_eq!(limits, (Some(Limit::Disk), Some(Limit::Disk)));
    assert_eq!(first.files().write("more", "x").await.unwrap_err().code(), "ENOSPC");

    for sandbox in [&first, &second] {
        sh(sandbox, "sync big").await;
    }
    let free = free_mebibytes(disk);
    assert!((48..128).contains(&free), "{free}MiB are free");
    assert_error(on_disk("8MiB").start().await.unwrap_err(), "Exhausted", "must leave");

    first.close().await.unwrap();
    second.close().await.unwrap();
    eventually("the space comes back", async || free_mebibytes(disk) > 400).await;

    // A snapshot stores a sparse file at its full size.
    let sparse = start(on_disk("450MiB").snapshot_store(disk.join("store"))).await;
    sh(&sparse, "truncate -s 420M sparse").await;
    assert_error(sparse.snapshot().await.unwrap_err(), "Exhausted", "the last of the disk");

    // The floor holds even against files that the count does not find.
    if !has(HardDiskCap) {
        let hider = start(on_disk("64MiB")).await;
        let idle = start(on_disk("8MiB").file("kept", "kept")).await;
        let is_done = AtomicBool::new(false);
        let (output, least_free) = tokio::join!(
            async {
                let output = hider.run(fill_behind_mappings(300)).await.unwrap();
                is_done.store(true, Ordering::SeqCst);
                output
            },
            async {
                let mut least_free = u64::MAX;
                while !is_done.load(Ordering::SeqCst) {
                    least_free = least_free.min(free_mebibytes(disk));
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                least_free
            }
        );
        assert_eq!((output.limit, output.exit_code), (Some(Limit::Disk), 137), "{output:?}");
        assert!((48..140).contains(&least_free), "{least_free}MiB were free");

        // A sandbox that has no process outlasts another program that fills the disk.
        let fill = "while head -c 4000000 /dev/zero >> filler; do sleep 0.01; done; rm filler";
        Command::new("sh").args(["-c", fill]).current_dir(disk).output().unwrap();
        assert_eq!(sh(&idle, "cat kept").await, "kept");
    }
}

#[tokio::test]
async fn sandboxes_together_leave_a_floor_to_the_host() {
    const NAME: &str = "disk_storage::sandboxes_together_leave_a_floor_to_the_host";
    if let Some(disk) = rerun_role() {
        return fill_small_disk(disk.as_ref()).await;
    }
    // Only root can mount a file system on disk.
    if !has(PrivilegedCaller) || !has(HostPrograms) {
        return;
    }

    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let disk = folder.path().join("disk");
    let disk = disk.to_str().unwrap();
    let mount = r#"cd "${0%/*}"; chmod 755 .; rm -f image; truncate -s 512M image; mkdir -p disk
        mkfs.ext4 -q -m 0 -O ^has_journal image; mount -o loop image disk; chmod 1777 disk
        export HOME="$0" TMPDIR="$0"; unset XDG_CACHE_HOME; exec "$@""#;
    let on_small_disk = ["unshare", "--mount", "sh", "-ec", mount, disk];
    assert_passes(rerun(NAME, disk, &on_small_disk));
    let as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    assert_passes(rerun(NAME, disk, &[&on_small_disk[..], &as_nobody].concat()));
}

#[tokio::test]
async fn root_without_loop_devices_gets_the_watch() {
    const NAME: &str = "disk_storage::root_without_loop_devices_gets_the_watch";
    if !has(HardDiskCap) {
        return;
    }
    if rerun_role().is_none() {
        let cover = r#"mount --bind /dev/null /dev/loop-control; exec "$@""#;
        assert_passes(rerun(NAME, "host", &["unshare", "--mount", "sh", "-ec", cover, "sh"]));
        return;
    }
    let sandbox = start(on_disk("8MiB")).await;
    assert_eq!(sandbox.enforcement().get(Protection::Disk).level, Level::Approximate);
    let output = sandbox.run("head -c 9000000 /dev/zero > big").await.unwrap();
    assert_eq!(output.limit, Some(Limit::Disk));
}
