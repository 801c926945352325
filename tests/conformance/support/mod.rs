//! Helpers for the suite.

mod afterwards;
mod attempts;
mod capabilities;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use cagekit::{Builder, SandboxHandle};
use cagekit_landlock::Landlock;

pub(crate) use self::afterwards::*;
pub(crate) use self::attempts::*;
pub(crate) use self::capabilities::Capability::*;
pub(crate) use self::capabilities::{Capability, backend, has};
use self::capabilities::{abi_cap, landlock_mode};

/// Far longer than anything here should take, even under emulation. It only keeps a fault from
/// hanging the suite.
pub(crate) const LONG: Duration = Duration::from_secs(120);

pub(crate) const ROLE: &str = "CAGEKIT_TEST_ROLE";

pub(crate) fn builder() -> Builder {
    for_the_backend(cagekit::builder())
}

pub(crate) fn for_the_backend(builder: Builder) -> Builder {
    let mut builder = builder.backend(backend()).landlock_mode(landlock_mode().as_str());
    if let Some(abi) = abi_cap() {
        builder = builder.custom_backend(Landlock::new().up_to_abi(abi));
    }
    if let Ok(image) = std::env::var("CAGEKIT_TEST_IMAGE") {
        builder = builder.image(image);
    }
    if let Ok(address) = std::env::var("CAGEKIT_TEST_DOCKER_HOST") {
        builder = builder.docker_host(address);
    }
    if let Ok(program) = std::env::var("CAGEKIT_TEST_RUNSC") {
        builder = builder.runsc(program);
    }
    builder
}

pub(crate) async fn start(builder: Builder) -> SandboxHandle {
    builder.start().await.unwrap()
}

/// For a policy that only mounts can apply. Bare mode must refuse it, and then this gives nothing.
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

/// The sandbox's folder for temporary files.
pub(crate) async fn temporary_folder(sandbox: &SandboxHandle) -> String {
    sh(sandbox, "echo ${TMPDIR:-/tmp}").await
}

/// Each private folder, as a shell spells it.
pub(crate) fn private_folders() -> &'static [&'static str] {
    if has(OwnRoot) {
        &["/workspace", "$HOME", "/tmp", "/var/tmp", "/dev/shm"]
    } else {
        &["$PWD", "$HOME", "$TMPDIR"]
    }
}

/// The guest's process id, as commands see it.
pub(crate) async fn guest_of(sandbox: &SandboxHandle) -> u32 {
    sh(sandbox, "echo $PPID").await.parse().unwrap()
}

pub(crate) async fn sandbox() -> SandboxHandle {
    start(builder()).await
}

/// The output of a script that must succeed.
pub(crate) async fn sh(sandbox: &SandboxHandle, script: &str) -> String {
    let output = sandbox.run(script).await.unwrap();
    assert!(output.success(), "{script}: {output:?}");
    output.stdout_text().trim_end().to_owned()
}

/// The output of Python code that must succeed.
pub(crate) async fn python(sandbox: &SandboxHandle, code: &str) -> String {
    let output = sandbox.run(["python3", "-c", code]).await.unwrap();
    assert!(output.success(), "{code}: {output:?}");
    output.stdout_text().trim_end().to_owned()
}

/// A folder with a file named `canary` in it.
pub(crate) fn canary_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("canary"), "alive").unwrap();
    folder
}

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + LONG;
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// How many processes in the sandbox have exactly this command line.
pub(crate) async fn count_processes(sandbox: &SandboxHandle, command_line: &str) -> usize {
    // Bare mode shows the host's too. The upper bits of this limit are the sandbox's own.
    let all = r#"mark() { while read -r a b c d e f; do
            [ "$b" != resident ] || { mark=$((${e#unlimited} + 0 >> 32)); return; }
        done < $1/limits; mark=none; }
        mark /proc/self; own=$mark
        for p in /proc/[0-9]*; do
            [ -z "$TMPDIR" ] || { mark $p; [ $mark = $own ]; } || continue
            tr '\0' ' ' < $p/cmdline; echo
        done 2>/dev/null"#;
    sh(sandbox, all).await.lines().filter(|line| line.trim_end() == command_line).count()
}

pub(crate) async fn await_processes(sandbox: &SandboxHandle, command_line: &str, count: usize) {
    let what = format!("{count} of `{command_line}`");
    eventually(&what, async || count_processes(sandbox, command_line).await == count).await;
}

/// The part that this process was started to play by [`rerun`], if it was.
pub(crate) fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Runs one test again in a process of its own, under `wrapper`, where [`role`] is set.
pub(crate) fn rerun(test: &str, role: &str, wrapper: &[&str]) -> Command {
    let this = std::env::current_exe().unwrap();
    let argv = [wrapper, &[this.to_str().unwrap(), "--exact", test, "--nocapture"]].concat();
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).env(ROLE, role);
    command
}

pub(crate) fn assert_passes(mut rerun: Command) {
    let output = rerun.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}\n{stderr}");
}

/// This process's peak resident size.
pub(crate) fn peak_memory_mib() -> u64 {
    let status = read("/proc/self/status");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

pub(crate) fn state_and_parent(pid: u32) -> Option<(char, u32)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit(')').next()?.split_whitespace();
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

/// A process shows as a zombie once its first thread has exited, while others may go on.
pub(crate) fn is_dead(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    state_and_parent(pid).is_none_or(|(state, _)| state == 'Z') && threads <= 1
}

/// Every process below `ancestor`, zombies too.
pub(crate) fn descendants(ancestor: u32) -> BTreeSet<u32> {
    let names = std::fs::read_dir("/proc").unwrap().flatten();
    let pids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parents =
        |pid| std::iter::successors(Some(pid), |&pid| Some(state_and_parent(pid)?.1)).skip(1);
    pids.filter(|&pid| parents(pid).any(|parent| parent == ancestor)).collect()
}

/// Runs the `docker` command on the tests' daemon.
pub(crate) fn docker(arguments: &[&str]) -> String {
    let host = std::env::var("CAGEKIT_TEST_DOCKER_HOST").unwrap();
    let output = Command::new("docker").args(["--host", &host]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The container of a sandbox, or nothing.
pub(crate) fn container_of(id: &str) -> String {
    docker(&["ps", "--all", "--quiet", "--filter", &format!("label=cagekit.id={id}")])
}
