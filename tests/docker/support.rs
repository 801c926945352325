//! Helpers for the suite.

use std::fmt::Debug;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cagekit::{Builder, Progress, SandboxHandle};

pub(crate) const DEBIAN: &str = "cagekit-test-debian";
pub(crate) const BUSYBOX: &str = "cagekit-test-busybox";
pub(crate) const OPINIONATED: &str = "cagekit-test-opinionated";

/// Far longer than anything here should take. It only keeps a fault from hanging the suite.
pub(crate) const LONG: Duration = Duration::from_secs(120);

const ROLE: &str = "CAGEKIT_TEST_ROLE";

pub(crate) fn host() -> String {
    std::env::var("CAGEKIT_TEST_DOCKER_HOST").expect("run this suite with `scripts/test docker`")
}

pub(crate) fn builder() -> Builder {
    cagekit::builder().backend("docker").docker_host(host()).image(BUSYBOX)
}

pub(crate) async fn start(builder: Builder) -> SandboxHandle {
    builder.start().await.unwrap()
}

/// The output of a script that must succeed.
pub(crate) async fn sh(sandbox: &SandboxHandle, script: &str) -> String {
    let output = sandbox.run(script).await.unwrap();
    assert!(output.success(), "{script}: {output:?}");
    output.stdout_text().trim_end().to_owned()
}

/// The same, in a sandbox of its own.
pub(crate) async fn once(builder: Builder, script: &str) -> String {
    let sandbox = start(builder).await;
    let output = sh(&sandbox, script).await;
    sandbox.close().await.unwrap();
    output
}

#[track_caller]
pub(crate) fn assert_error(result: cagekit::Result<impl Debug>, code: &str, phrases: &[&str]) {
    let error = result.unwrap_err();
    let has_all = phrases.iter().all(|phrase| error.to_string().contains(phrase));
    assert!(error.code() == code && has_all, "wanted {code} with {phrases:?}: {error:?}");
}

pub(crate) fn stdout_of(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub(crate) fn docker_command(host: &str, arguments: &[&str]) -> Command {
    let mut docker = Command::new("docker");
    docker.args(["--host", host]).args(arguments);
    docker
}

/// Asks the shared daemon through its own client.
pub(crate) fn docker(arguments: &[&str]) -> String {
    stdout_of(docker_command(&host(), arguments).output().unwrap())
}

/// The full ids of the containers with this label, running or not.
pub(crate) fn labelled(label: &str) -> Vec<String> {
    let found =
        docker(&["ps", "--all", "--quiet", "--no-trunc", "--filter", &format!("label={label}")]);
    found.lines().map(str::to_owned).collect()
}

pub(crate) fn containers_of(id: &str) -> Vec<String> {
    labelled(&format!("cagekit.id={id}"))
}

/// A name that no other test or run has.
pub(crate) fn unique() -> String {
    let random = std::fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap();
    format!("cagekit-test-{}", &random[..13])
}

/// Removes something from the shared daemon when it is dropped.
pub(crate) struct Undo(Vec<String>);

pub(crate) fn undo(arguments: &[&str]) -> Undo {
    Undo(arguments.iter().map(|&argument| argument.to_owned()).collect())
}

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = docker_command(&host(), &[]).args(&self.0).output();
    }
}

pub(crate) fn listening(builder: Builder) -> (Builder, Arc<Mutex<Vec<Progress>>>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&heard);
    (builder.on_progress(move |step| sink.lock().unwrap().push(step.clone())), heard)
}

pub(crate) async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + LONG;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The part that this process was started to play by [`rerun`], if it was.
pub(crate) fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Runs the current test again in a process of its own, under `wrapper`, where [`role`] is set.
pub(crate) fn rerun(role: &str, wrapper: &[&str]) -> Command {
    let (this, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let test = [this.to_str().unwrap(), "--exact", thread.name().unwrap(), "--nocapture"];
    let argv = [wrapper, &test].concat();
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).env(ROLE, role);
    command
}

/// Runs each at once, and returns what each one passed to [`answer`].
pub(crate) fn answers<const N: usize>(reruns: [&mut Command; N]) -> [String; N] {
    let running = reruns.map(|rerun| rerun.stdout(std::process::Stdio::piped()).spawn().unwrap());
    running.map(|child| {
        let stdout = stdout_of(child.wait_with_output().unwrap());
        stdout.lines().find_map(|line| line.strip_prefix("answer ")).unwrap().to_owned()
    })
}

pub(crate) fn answer(text: impl std::fmt::Display) {
    println!("\nanswer {text}");
}

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
