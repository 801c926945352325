//! Runs the host's clients and reads their files, out of any sandbox's reach. All of it blocks.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cagekit_core::policy::ResolvedPolicy;

pub(super) const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const GLANCE: Duration = Duration::from_millis(5);
const MOST_BYTES: u64 = 1 << 20;

/// These often point into a project, and would have a client load code or settings from it.
const STEERING: [&str; 8] = [
    "BUNDLE_GEMFILE",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PYENV_DIR",
    "PYTHONPATH",
    "RBENV_DIR",
    "RUBYLIB",
    "RUBYOPT",
];

pub(super) fn writable_folders(policy: &ResolvedPolicy) -> Vec<PathBuf> {
    let mounts = policy.mounts.iter().filter(|mount| !mount.readonly);
    mounts.map(|mount| &mount.source).chain(&policy.workspace).cloned().collect()
}

pub(super) fn path_folders() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    Vec::from_iter(env::split_paths(&path).filter(|folder| folder.is_absolute())).into_iter()
}

/// The programs on `PATH`, less any that the sandbox could have written.
pub(super) struct Programs {
    writable: Vec<PathBuf>,
}

impl Programs {
    pub(super) fn outside(writable: Vec<PathBuf>) -> Self {
        Self { writable }
    }

    fn is_safe(&self, path: &Path) -> bool {
        let is_outside = |path: &Path| !self.writable.iter().any(|one| path.starts_with(one));
        // A link on the way may be in a writable folder, wherever it leads for now.
        path.ancestors().all(|part| part.canonicalize().is_ok_and(|real| is_outside(&real)))
    }

    pub(super) fn command(&self, name: &str) -> Result<Command, String> {
        let folders = Vec::from_iter(path_folders().filter(|folder| self.is_safe(folder)));
        let mut candidates = folders.iter().map(|folder| folder.join(name));
        let program = candidates.find(|path| is_program(path) && self.is_safe(path));
        let missing = || format!("there is no `{name}` on `PATH` that the sandbox cannot write to");
        let mut command = Command::new(program.ok_or_else(missing)?);
        // Clients look for settings in every folder above their own, and this one has none above.
        command.current_dir("/").env("PWD", "/").env("NO_COLOR", "1");
        command.env("PATH", env::join_paths(folders).unwrap_or_else(|_| OsString::new()));
        for name in STEERING {
            command.env_remove(name);
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(command)
    }
}

fn is_program(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 == 0 {
        return false;
    }
    metadata.is_file()
}

/// A client's process, which ends when this is dropped.
pub(super) struct Running(pub(super) Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a command prints, if it succeeds.
pub(super) fn output(command: &mut Command) -> Result<String, String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let shown = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
    let failed = |error| format!("`{shown}` cannot run: {error}");
    let late = || format!("`{shown}` did not end within {} seconds", PATIENCE.as_secs());

    let deadline = Instant::now() + PATIENCE;
    let mut running = Running(command.stdout(Stdio::piped()).spawn().map_err(failed)?);
    let (stdout, (sender, receiver)) = (running.0.stdout.take(), mpsc::channel());
    // A read from a pipe has no time limit of its own.
    let reading = move || drop(sender.send(stdout.and_then(bounded)));
    thread::Builder::new().spawn(reading).map_err(failed)?;
    let text = receiver.recv_timeout(PATIENCE).map_err(|_| late())?;
    let text = text.ok_or_else(|| format!("`{shown}` printed more than {MOST_BYTES} bytes"))?;
    while Instant::now() < deadline {
        match running.0.try_wait().map_err(failed)? {
            Some(status) if status.success() => return Ok(text),
            Some(status) => return Err(format!("`{shown}` failed ({status})")),
            None => thread::sleep(GLANCE),
        }
    }
    Err(late())
}

/// A settings file, or nothing if it cannot be read.
pub(super) fn read(path: &Path) -> Option<String> {
    let is_usable = path.is_absolute() && path.is_file();
    bounded(is_usable.then(|| fs::File::open(path))?.ok()?)
}

/// The path that a variable gives, or else this one in the home folder.
pub(super) fn path_from(variable: &str, in_home: &str) -> PathBuf {
    let named = env::var_os(variable).filter(|path| !path.is_empty());
    named.map_or_else(|| env::home_dir().unwrap_or_default().join(in_home), PathBuf::from)
}

fn bounded(source: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    let length = source.take(MOST_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (length as u64 <= MOST_BYTES).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
