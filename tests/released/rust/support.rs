//! Helpers that the tests share.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use cagekit::{OutputStream, SandboxHandle};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

const CHILD_VARIABLE: &str = "CAGEKIT_TEST_IS_CHILD";

/// The guest's file. It is written once, so that no test replaces it while another reads it.
pub(crate) static GUEST_FILE: LazyLock<PathBuf> =
    LazyLock::new(|| cagekit::backend::guest::file().unwrap());

pub(crate) async fn start() -> SandboxHandle {
    cagekit::builder().start().await.unwrap()
}

/// Runs a script that must succeed, and returns its standard output.
pub(crate) async fn shell(sandbox: &SandboxHandle, script: &str) -> String {
    sandbox.run(script).check(true).await.unwrap().stdout_text().into_owned()
}

/// Runs a script on the host, in `folder`.
///
/// Programs are written this way too. A file that this process had open for writing could still be
/// open in another thread's child, and could then not be executed.
pub(crate) fn host_shell(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// The code of the error that a call must have returned.
#[track_caller]
pub(crate) fn error_code<T>(result: cagekit::Result<T>) -> &'static str {
    match result {
        Ok(_) => panic!("the call succeeded"),
        Err(error) => error.code(),
    }
}

/// A temporary folder, and its path with no link in it.
pub(crate) fn temporary_folder() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = fs::canonicalize(folder.path()).unwrap();
    (folder, path)
}

/// Waits for a condition. The deadline only keeps a broken release from hanging the tests.
pub(crate) async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition().await {
        assert!(Instant::now() < deadline, "the condition never came true");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Reads one line and nothing after it, and returns it without its line end.
pub(crate) async fn read_line(stream: &mut OutputStream) -> String {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") {
        line.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(line).unwrap().trim_end().to_owned()
}

pub(crate) async fn read_all(mut stream: OutputStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

/// A name that no other run of these tests uses.
pub(crate) fn unique_name() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    format!("released_{}_{}", std::process::id(), now.as_nanos())
}

/// Whether this process was started by [`run_in_child`].
pub(crate) fn is_child() -> bool {
    env::var_os(CHILD_VARIABLE).is_some()
}

/// Runs one test again in a child process, with a new home folder and these variables.
///
/// A test that depends on the environment needs this, as threads cannot safely change their own.
pub(crate) fn run_in_child(test: &str, variables: &[(&str, &str)]) {
    let (_guard, home) = temporary_folder();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", test])
        .env_clear()
        .envs(env::vars().filter(|(name, _)| name == "PATH" || name.starts_with("CAGEKIT_TEST_")))
        .env(CHILD_VARIABLE, "1")
        .env("HOME", &home)
        .env("TMPDIR", env::temp_dir())
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}
