//! Sends requests to a systemd service manager, by running `systemctl` and `busctl`.
//!
//! A process makes only a few such requests, which does not justify a D-Bus library.

use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use cagekit_core::Error;
use cagekit_core::host::WritableGrants;
use cagekit_core::text::quoted;
use rustix::io::Errno;

use super::parents::NoCgroup;

/// How long a manager may take to answer. After a login, it may have to start its bus first.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 4096;

/// The folders in which system programs are looked for. The last one is for NixOS.
///
/// `PATH` is not used, because it may lead to a project that another process's sandbox has written
/// to.
const PROGRAM_FOLDERS: [&str; 3] = ["/usr/bin", "/bin", "/run/current-system/sw/bin"];

/// A systemd service manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Manager {
    System,
    /// The manager of the user with this id.
    User(u32),
}

impl Manager {
    /// The option that makes `systemctl` and `busctl` talk to this manager.
    pub(super) fn flag(self) -> &'static str {
        match self {
            Self::System => "--system",
            Self::User(_) => "--user",
        }
    }

    /// The environment variable through which `systemctl` and `busctl` find this manager. The
    /// caller's own variables are not used, because they may name some other bus.
    pub(super) fn environment(self) -> Option<(&'static str, String)> {
        match self {
            Self::System => None,
            Self::User(uid) => Some(("XDG_RUNTIME_DIR", format!("/run/user/{uid}"))),
        }
    }

    /// Fails if the manager's bus has no socket. This check runs no program.
    pub(super) fn require_bus(self) -> Result<(), NoCgroup> {
        let (socket, reason) = match self.environment() {
            Some((_, folder)) => (
                Path::new(&folder).join("bus"),
                "this user has no systemd manager on D-Bus; install dbus-user-session and log in again",
            ),
            None => (
                PathBuf::from("/run/dbus/system_bus_socket"),
                "systemd is not on D-Bus; start it with `systemd-run --scope -p Delegate=yes`",
            ),
        };
        if socket.exists() { Ok(()) } else { Err(NoCgroup::unavailable(reason)) }
    }

    /// The value of one of a unit's properties, as `systemctl show` prints it.
    pub(super) fn property(self, unit: &str, name: &str) -> Result<String, NoCgroup> {
        let answer = self.run("systemctl", &["show", "--property", name, "--", unit])?;
        let value = answer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value.map(str::to_owned).ok_or_else(|| unexpected_answer(&answer))
    }

    /// Asks for a delegated scope that holds the process `pid`. A `max_tasks` of `u64::MAX` means
    /// no limit.
    pub(super) fn start_scope(
        self,
        name: &str,
        slice: &str,
        pid: u32,
        max_tasks: u64,
    ) -> Result<(), NoCgroup> {
        let pid = pid.to_string();
        let max_tasks = max_tasks.to_string();
        // Each property is a name, a D-Bus type and a value. An array starts with its length.
        let properties: [&[&str]; 6] = [
            &["Description", "s", "A program and its cagekit sandboxes"],
            &["PIDs", "au", "1", &pid],
            &["Delegate", "b", "true"],
            &["Slice", "s", slice],
            &["TasksMax", "t", &max_tasks],
            &["CollectMode", "s", "inactive-or-failed"],
        ];
        let count = properties.len().to_string();
        let mut arguments = vec!["--allow-interactive-authorization=no", "--", "call"];
        arguments.extend(["org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
        arguments.extend(["org.freedesktop.systemd1.Manager", "StartTransientUnit"]);
        arguments.extend(["ssa(sv)a(sa(sv))", name, "fail", &count]);
        arguments.extend(properties.concat());
        // There are no auxiliary units.
        arguments.push("0");

        // The answer is the object path of the job that starts the scope.
        let answer = self.run("busctl", &arguments)?;
        if answer.lines().any(|line| line.starts_with("o ")) {
            Ok(())
        } else {
            Err(unexpected_answer(&answer))
        }
    }

    /// Runs `program` against this manager, and returns its standard output and error together.
    ///
    /// The exit status is not used, because it is lost if the host program reaps all children.
    fn run(self, program: &str, arguments: &[&str]) -> Result<String, NoCgroup> {
        let (output, child_end) = UnixStream::pair()?;
        output.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut child = system_command(program)?
            .arg(self.flag())
            .args(arguments)
            .envs(self.environment())
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(child_end.try_clone()?))
            .stderr(OwnedFd::from(child_end))
            .spawn()?;

        let mut answer = Vec::new();
        let read_result = output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
        if matches!(child.try_wait(), Ok(None)) {
            let _ = child.kill();
            let _ = child.wait();
        }
        match read_result {
            Ok(_) => Ok(String::from_utf8_lossy(&answer).into_owned()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(NoCgroup::unavailable(format!(
                    "systemd did not answer in {ANSWER_TIMEOUT:?}; check `systemctl {} status`, and \
                 start this program again",
                    self.flag()
                )))
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn unexpected_answer(answer: &str) -> NoCgroup {
    NoCgroup::unavailable(format!(
        "asking systemd for a cgroup failed with {}",
        quoted(answer.trim())
    ))
}

/// A command for one of the system's programs, with none of the caller's environment variables.
pub(super) fn system_command(name: &str) -> Result<Command, NoCgroup> {
    let mut command = Command::new(system_program(name)?);
    command.env_clear().current_dir("/");
    Ok(command)
}

/// The path of one of the system's programs, provided that no sandbox could have written it.
pub(super) fn system_program(name: &str) -> Result<PathBuf, NoCgroup> {
    let writable_grants = WritableGrants::of_earlier_sandboxes();
    for folder in PROGRAM_FOLDERS {
        match writable_grants.program_at(&Path::new(folder).join(name)) {
            Ok(Some(program)) if writable_grants.trusts(&program) => return Ok(program.written),
            Err(Error::Exhausted { .. }) => return Err(NoCgroup::Shortage(Errno::MFILE.into())),
            _ => {}
        }
    }
    Err(NoCgroup::unavailable(format!(
        "asking systemd for a cgroup needs `{name}` in /usr/bin, where no sandbox can write it"
    )))
}
