//! Asks a systemd service manager for things, through systemd's own programs.
//!
//! A process does this at most a few times, which is not worth a D-Bus library.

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

/// How long a manager may stay silent. After a login, it may have to start its bus first.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 4096;

/// Not `PATH`, which may lead to a project that another process's sandbox has written to. The last
/// is NixOS's.
const PROGRAM_FOLDERS: [&str; 3] = ["/usr/bin", "/bin", "/run/current-system/sw/bin"];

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

    /// The variable by which they find it. The caller's own variables may name some other bus.
    pub(super) fn environment(self) -> Option<(&'static str, String)> {
        match self {
            Self::System => None,
            Self::User(uid) => Some(("XDG_RUNTIME_DIR", format!("/run/user/{uid}"))),
        }
    }

    /// Fails, with no program run, if the manager's bus has no socket.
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
        if socket.exists() { Ok(()) } else { Err(NoCgroup::because(reason)) }
    }

    /// The value of one of a unit's properties, as `systemctl show` prints it.
    pub(super) fn property(self, unit: &str, name: &str) -> Result<String, NoCgroup> {
        let answer = self.ask("systemctl", &["show", "--property", name, "--", unit])?;
        let value = answer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value.map(str::to_owned).ok_or_else(|| refusal(&answer))
    }

    /// Asks for a delegated scope that holds `process`. `u64::MAX` tasks means no limit.
    pub(super) fn start_scope(
        self,
        name: &str,
        slice: &str,
        process: u32,
        max_tasks: u64,
    ) -> Result<(), NoCgroup> {
        let (process, max_tasks) = (process.to_string(), max_tasks.to_string());
        // Each is a name, a D-Bus type and a value. An array starts with its length.
        let properties: [&[&str]; 6] = [
            &["Description", "s", "A program and its cagekit sandboxes"],
            &["PIDs", "au", "1", &process],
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
        let answer = self.ask("busctl", &arguments)?;
        if answer.lines().any(|line| line.starts_with("o ")) {
            Ok(())
        } else {
            Err(refusal(&answer))
        }
    }

    /// Runs `program` and gives all that it prints. Its exit status is not used, because a host
    /// program that reaps all children takes that away.
    fn ask(self, program: &str, arguments: &[&str]) -> Result<String, NoCgroup> {
        let (output, childs_end) = UnixStream::pair()?;
        output.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut child = system_command(program)?
            .arg(self.flag())
            .args(arguments)
            .envs(self.environment())
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(childs_end.try_clone()?))
            .stderr(OwnedFd::from(childs_end))
            .spawn()?;
        let mut answer = Vec::new();
        let read = output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
        if matches!(child.try_wait(), Ok(None)) {
            let _ = child.kill();
            let _ = child.wait();
        }
        match read {
            Ok(_) => Ok(String::from_utf8_lossy(&answer).into_owned()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(NoCgroup::because(format!(
                "systemd did not answer in {ANSWER_TIMEOUT:?}; check `systemctl {} status`, and \
                 start this program again",
                self.flag()
            ))),
            Err(error) => Err(error.into()),
        }
    }
}

fn refusal(answer: &str) -> NoCgroup {
    NoCgroup::because(format!("asking systemd for a cgroup failed with {}", quoted(answer.trim())))
}

/// A command for one of the system's programs, with none of the caller's variables.
pub(super) fn system_command(name: &str) -> Result<Command, NoCgroup> {
    let mut command = Command::new(system_program(name)?);
    command.env_clear().current_dir("/");
    Ok(command)
}

/// The path of one of the system's programs, provided that no sandbox could have written it.
pub(super) fn system_program(name: &str) -> Result<PathBuf, NoCgroup> {
    let writable = WritableGrants::of_earlier_sandboxes();
    for folder in PROGRAM_FOLDERS {
        match writable.program_at(&Path::new(folder).join(name)) {
            Ok(Some(program)) if writable.trusts(&program) => return Ok(program.written),
            Err(Error::Exhausted { .. }) => return Err(NoCgroup::Shortage(Errno::MFILE.into())),
            _ => {}
        }
    }
    Err(NoCgroup::because(format!(
        "asking systemd for a cgroup needs `{name}` in /usr/bin, where no sandbox can write it"
    )))
}
