//! Helpers that try forbidden actions inside a sandbox and on the host.
//!
//! An *attempt* is one line of Python. Its result is `ok`, the name of its error (such as `EPERM`),
//! or the name of the signal that killed it. A *case* is an attempt with the result that is
//! expected inside the sandbox.

use std::process::Command;

use cagekit::SandboxHandle;

use super::{Capability, has};

/// A Python program that runs each of its arguments in a forked process, and prints each result.
///
/// Attempts can use the modules that it imports, `libc`, and `syscall`, whose first two arguments
/// are the system call's numbers on x86-64 and on AArch64.
const ATTEMPT_RUNNER: &str = r#"
import ctypes, errno, fcntl, mmap, os, platform, resource, signal, socket, struct, sys, termios
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
def syscall(x86_64, aarch64, *args):
    number = x86_64 if platform.machine() == 'x86_64' else aarch64
    result = libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *args)))
    if result < 0:
        raise OSError(ctypes.get_errno(), '')
    return result
for line in sys.argv[1:]:
    if os.fork() == 0:
        me = os.getpid()
        try:
            exec(line)
            result = 'ok'
        except OSError as error:
            result = errno.errorcode[error.errno]
        if os.getpid() == me:
            print(result, flush=True)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status:
        print(signal.Signals(-status).name if status < 0 else 'crashed', flush=True)
"#;

fn python_arguments(lines: &[impl AsRef<str>]) -> Vec<&str> {
    let mut arguments = vec!["-c", ATTEMPT_RUNNER];
    arguments.extend(lines.iter().map(AsRef::as_ref));
    arguments
}

/// Runs each line of Python inside the sandbox, and returns the results.
pub(crate) async fn attempts(sandbox: &SandboxHandle, lines: &[impl AsRef<str>]) -> Vec<String> {
    let command = [vec!["python3"], python_arguments(lines)].concat();
    let output = sandbox.run(command).await.unwrap();
    assert!(output.success() && output.stderr.is_empty(), "{output:?}");
    output.stdout_text().lines().map(str::to_owned).collect()
}

/// Runs each line of Python on the host, in a scratch folder, and returns the results.
pub(crate) fn unconfined_attempts(lines: &[impl AsRef<str>]) -> Vec<String> {
    let scratch = tempfile::tempdir().unwrap();
    let mut python = Command::new("/usr/bin/python3");
    let output = python.args(python_arguments(lines)).current_dir(&scratch).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

/// Asserts that each case's line fails inside the sandbox, with exactly that case's error.
pub(crate) async fn assert_refused(sandbox: &SandboxHandle, cases: &[(impl AsRef<str>, &str)]) {
    let results = attempts(sandbox, &lines_of(cases)).await;
    assert_eq!(results.len(), cases.len(), "{results:?}");
    let mut mismatches = Vec::new();
    for ((line, refusal), result) in cases.iter().zip(results) {
        if result != *refusal {
            mismatches.push(format!("expected {refusal}, got {result}: {}", line.as_ref()));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

/// Asserts that each line works on the host. This is the control for [`assert_refused`].
pub(crate) fn assert_works_unconfined(cases: &[(impl AsRef<str>, &str)]) {
    let lines = lines_of(cases);
    assert_eq!(unconfined_attempts(&lines), vec!["ok"; lines.len()], "the control of {lines:?}");
}

/// Asserts that each line works in `sandbox`. This is the control for [`assert_refused`] when the
/// lines cannot be run on the host.
pub(crate) async fn assert_works_in(sandbox: &SandboxHandle, cases: &[(impl AsRef<str>, &str)]) {
    let lines = lines_of(cases);
    assert_eq!(
        attempts(sandbox, &lines).await,
        vec!["ok"; lines.len()],
        "the control of {lines:?}"
    );
}

/// Asserts that each line is refused inside, and then that it works on the host.
pub(crate) async fn assert_contained(sandbox: &SandboxHandle, cases: &[(impl AsRef<str>, &str)]) {
    assert_refused(sandbox, cases).await;
    assert_works_unconfined(cases);
}

fn lines_of<'a>(cases: &'a [(impl AsRef<str>, &str)]) -> Vec<&'a str> {
    cases.iter().map(|(line, _)| line.as_ref()).collect()
}

/// The error for opening a path of the host's that the sandbox was not given.
pub(crate) fn host_path_error() -> &'static str {
    if has(Capability::OwnRoot) { "ENOENT" } else { "EACCES" }
}

/// The error for writing to a folder that the sandbox may only read.
pub(crate) fn read_only_error() -> &'static str {
    if has(Capability::OwnRoot) { "EROFS" } else { "EACCES" }
}

/// The error in bare mode for signalling a thread or a process group outside the sandbox. Where
/// Landlock does not refuse the signal, the broker looks for the target among the sandbox's
/// processes and does not find it.
pub(crate) fn foreign_signal_error() -> &'static str {
    if has(Capability::LandlockSignalScope) { "EPERM" } else { "ESRCH" }
}

/// Asserts that a shell script fails, and that its standard error gives this reason.
pub(crate) async fn assert_fails_with(sandbox: &SandboxHandle, script: &str, reason: &str) {
    assert_fails_with_one_of(sandbox, script, &[reason]).await;
}

/// Like [`assert_fails_with`], but accepts any of `reasons`. Use it when several checks refuse an
/// action, and kernels differ in which check comes first.
pub(crate) async fn assert_fails_with_one_of(
    sandbox: &SandboxHandle,
    script: &str,
    reasons: &[&str],
) {
    let output = sandbox.run(script).await.unwrap();
    let has_reason = reasons.iter().any(|reason| output.stderr_text().contains(reason));
    assert!(output.exit_code != 0 && has_reason, "{script}: expected {reasons:?}, got {output:?}");
}

/// Asserts that a snapshot was refused as damaged. A server keeps the cause to its own log, because
/// it names the store's files.
pub(crate) fn assert_damaged(error: cagekit::Error) {
    let cause = if super::has(super::InThisProcess) { "damaged" } else { "in its log" };
    super::assert_error(error, "SnapshotFailed", cause);
}
