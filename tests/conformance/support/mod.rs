//! Helpers that the conformance suite and the soak tests share.
//!
//! Most tests start a sandbox with [`sandbox`], or with [`builder`] and [`start`], and run scripts
//! in it with [`sh`] or [`python`]. A test that needs a process of its own, for example to change
//! the environment or to measure memory, starts itself again with [`rerun`]. It then asks
//! [`rerun_role`] which of the two processes it is in.
//!
//! `capabilities` says what each kind of sandbox can do. `attempts` tries forbidden actions and
//! checks their errors. `project` is for tests of the files that a sandbox leaves behind.
//! `tool_calls` calls the tools as a model does. `remote` puts each sandbox on a server.

mod attempts;
mod capabilities;
mod project;
#[cfg(feature = "remote")]
mod remote;
mod tool_calls;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use cagekit::{Builder, SandboxHandle, json};
use cagekit_landlock::Landlock;

pub(crate) use self::attempts::*;
pub(crate) use self::capabilities::Capability::*;
pub(crate) use self::capabilities::{Capability, backend, has, needs};
use self::capabilities::{abi_cap, landlock_mode};
pub(crate) use self::project::*;
pub(crate) use self::tool_calls::*;

/// A timeout far longer than any test should need, even under emulation. It only keeps a bug from
/// hanging the suite.
pub(crate) const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// The environment variable in which [`rerun`] passes a role to the child process.
pub(crate) const ROLE_VARIABLE: &str = "CAGEKIT_TEST_ROLE";

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns a builder for the backend under test.
pub(crate) fn builder() -> Builder {
    with_test_backend(cagekit::builder())
}

/// Points `builder` at the backend under test, as the `CAGEKIT_TEST_*` variables describe it.
pub(crate) fn with_test_backend(builder: Builder) -> Builder {
    let mut builder = builder.backend(backend()).landlock_mode(landlock_mode().as_str());
    if let Some(abi) = abi_cap() {
        builder = builder.custom_backend(Landlock::new().up_to_abi(abi));
    }
    if let Ok(image) = std::env::var("CAGEKIT_TEST_IMAGE") {
        builder = builder.image(image);
    }
    if has(RootInside) {
        builder = builder.user("root");
    }
    if let Ok(address) = std::env::var("CAGEKIT_TEST_DOCKER_HOST") {
        builder = builder.docker_host(address);
    }
    // The tests' pods would not fit on the test cluster if each reserved all of its memory.
    if std::env::var_os("CAGEKIT_TEST_CLUSTER").is_some() {
        let sandbox =
            json!({ "name": "sandbox", "resources": { "requests": { "memory": "8Mi" } } });
        builder = builder.kubernetes_pod(json!({ "spec": { "containers": [sandbox] } }));
    }
    if let Ok(program) = std::env::var("CAGEKIT_TEST_RUNSC") {
        builder = builder.runsc(program);
    }
    builder
}

/// Starts a sandbox, and panics if that fails.
pub(crate) async fn start(builder: Builder) -> SandboxHandle {
    try_start(builder).await.unwrap()
}

/// Starts a sandbox: on a server if `CAGEKIT_TEST_SERVER` is set, and otherwise in this process.
pub(crate) async fn try_start(builder: Builder) -> cagekit::Result<SandboxHandle> {
    match std::env::var_os("CAGEKIT_TEST_SERVER") {
        None => builder.start().await,
        #[cfg(feature = "remote")]
        Some(program) => remote::start_on_a_server(&program, builder).await,
        #[cfg(not(feature = "remote"))]
        Some(_) => panic!("a run on a server needs the cargo feature `remote`"),
    }
}

/// Starts a sandbox whose policy can only be applied with mounts. In bare mode, which has no
/// mounts, asserts that the start is refused and returns `None`.
pub(crate) async fn start_with_mounts(builder: Builder) -> Option<SandboxHandle> {
    if has(NestedMounts) {
        return Some(start(builder).await);
    }
    let error = builder.start().await.unwrap_err();
    assert!(
        error.code() == "ConfigError" && error.to_string().contains("bare mode cannot"),
        "{error}"
    );
    None
}

/// Returns the sandbox's folder for temporary files.
pub(crate) async fn temporary_folder(sandbox: &SandboxHandle) -> String {
    sh(sandbox, "echo ${TMPDIR:-/tmp}").await
}

/// Returns the sandbox's private writable folders, as words for a shell script.
pub(crate) fn private_folders() -> &'static [&'static str] {
    if has(OwnRoot) {
        &["/workspace", "$HOME", "/tmp", "/var/tmp", "/dev/shm"]
    } else {
        &["$PWD", "$HOME", "$TMPDIR"]
    }
}

/// Returns the guest's process id, as commands see it.
pub(crate) async fn guest_pid(sandbox: &SandboxHandle) -> u32 {
    sh(sandbox, "echo $PPID").await.parse().unwrap()
}

/// Starts a sandbox with the default policy on the backend under test.
pub(crate) async fn sandbox() -> SandboxHandle {
    start(builder()).await
}

/// Runs a shell script that must succeed, and returns its output without trailing white space.
pub(crate) async fn sh(sandbox: &SandboxHandle, script: &str) -> String {
    let output = sandbox.run(script).await.unwrap();
    assert!(output.success(), "{script}: {output:?}");
    output.stdout_text().trim_end().to_owned()
}

/// Runs Python code that must succeed, and returns its output without trailing white space.
pub(crate) async fn python(sandbox: &SandboxHandle, code: &str) -> String {
    let output = sandbox.run(["python3", "-c", code]).await.unwrap();
    assert!(output.success(), "{code}: {output:?}");
    output.stdout_text().trim_end().to_owned()
}

/// Creates a host folder with one file, `canary`, which contains `alive`. Tests use the file to see
/// whether a sandbox could read or change it.
pub(crate) fn canary_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("canary"), "alive").unwrap();
    folder
}

/// Reads a text file on the host.
pub(crate) fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// Polls until `condition` is true. After [`HANG_TIMEOUT`], panics with `description`.
pub(crate) async fn eventually(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + HANG_TIMEOUT;
    while !condition().await {
        assert!(Instant::now() < deadline, "never happened: {description}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Counts the sandbox's processes that have exactly this command line.
pub(crate) async fn count_processes(sandbox: &SandboxHandle, command_line: &str) -> usize {
    // In bare mode `/proc` lists the host's processes too. The script tells them apart by the upper
    // 32 bits of the hard `RLIMIT_RSS`, which are unique to the sandbox.
    let list_command_lines = r#"mark() { while read -r a b c d e f; do
            [ "$b" != resident ] || { mark=$((${e#unlimited} + 0 >> 32)); return; }
        done < $1/limits; mark=none; }
        mark /proc/self; own=$mark
        for p in /proc/[0-9]*; do
            [ -z "$TMPDIR" ] || { mark $p; [ $mark = $own ]; } || continue
            tr '\0' ' ' < $p/cmdline; echo
        done 2>/dev/null"#;
    let command_lines = sh(sandbox, list_command_lines).await;
    command_lines.lines().filter(|line| line.trim_end() == command_line).count()
}

/// Waits until exactly `count` of the sandbox's processes have this command line.
pub(crate) async fn await_processes(sandbox: &SandboxHandle, command_line: &str, count: usize) {
    let description = format!("{count} of `{command_line}`");
    eventually(&description, async || count_processes(sandbox, command_line).await == count).await;
}

/// Returns the role that [`rerun`] gave this process, or `None` in the original test process.
pub(crate) fn rerun_role() -> Option<String> {
    std::env::var(ROLE_VARIABLE).ok()
}

/// Builds a command that runs one test again in a child process, where [`rerun_role`] returns
/// `role`.
///
/// `test` is the test's full name, with its modules. `wrapper` is a command to run the child under,
/// such as `unshare -r`, or is empty.
pub(crate) fn rerun(test: &str, role: &str, wrapper: &[&str]) -> Command {
    let test_program = std::env::current_exe().unwrap();
    let argv =
        [wrapper, &[test_program.to_str().unwrap(), "--exact", test, "--nocapture"]].concat();
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).env(ROLE_VARIABLE, role);
    command
}

/// Runs a command from [`rerun`], and asserts that it ran one test, which passed.
pub(crate) fn assert_passes(mut rerun: Command) {
    let output = rerun.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}\n{stderr}");
}

/// Returns this process's peak resident memory, in MiB.
pub(crate) fn peak_memory_mib() -> u64 {
    let status = read("/proc/self/status");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

/// Returns a host process's state letter and its parent's id, or `None` if the process is gone.
pub(crate) fn state_and_parent(pid: u32) -> Option<(char, u32)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit(')').next()?.split_whitespace();
    let state = fields.next()?.chars().next()?;
    let parent = fields.next()?.parse().ok()?;
    Some((state, parent))
}

/// Whether a host process has exited. Threads are counted too, because a process shows as a zombie
/// once its first thread has exited, while others may still run.
pub(crate) fn is_dead(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    state_and_parent(pid).is_none_or(|(state, _)| state == 'Z') && threads <= 1
}

/// Returns every process below `ancestor`, including zombies.
pub(crate) fn descendants(ancestor: u32) -> BTreeSet<u32> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let ancestors_of =
        |pid| std::iter::successors(Some(pid), |&pid| Some(state_and_parent(pid)?.1)).skip(1);
    pids.filter(|&pid| ancestors_of(pid).any(|parent| parent == ancestor)).collect()
}

/// The launchers of a host whose sandboxes all have a PID namespace on Landlock. They are its live
/// children that are not the first process of such a namespace.
pub(crate) fn launchers_of(host: u32) -> Vec<u32> {
    let is_launcher = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let ids = status.lines().find(|line| line.starts_with("NSpid:"));
        ids.is_some_and(|ids| !ids.ends_with("\t1"))
            && state_and_parent(*pid).is_some_and(|(state, parent)| parent == host && state != 'Z')
    };
    descendants(host).into_iter().filter(is_launcher).collect()
}

/// Runs the `docker` command on the tests' daemon.
pub(crate) fn docker(arguments: &[&str]) -> String {
    let host = std::env::var("CAGEKIT_TEST_DOCKER_HOST").unwrap();
    let output = Command::new("docker").args(["--host", &host]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Returns the id of the container of the sandbox with this id, or an empty string if there is
/// none.
pub(crate) fn container_id(id: &str) -> String {
    docker(&["ps", "--all", "--quiet", "--filter", &format!("label=cagekit.id={id}")])
}

/// Runs `child` in a forked copy of this process, as Python's multiprocessing would.
#[allow(unsafe_code)]
pub(crate) fn fork(child: impl FnOnce()) -> u32 {
    // SAFETY: the callers run alone in their process, whose other threads are idle and hold no lock.
    match unsafe { libc::fork() } {
        0 => {
            child();
            // SAFETY: `_exit` takes no pointers, and skips the parent's exit handlers as intended.
            unsafe { libc::_exit(0) }
        }
        pid => pid.try_into().unwrap(),
    }
}
