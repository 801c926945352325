//! Turns a request into an `execve`: the program's path, its arguments and its environment.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::process::{Pid, Resource};

use crate::sys::Seccomp;
use crate::sys::spawn::{Launch, SpawnError, spawn};
use crate::wire::{Program, Setup, Spawn};

const SHELL: &str = "/bin/sh";
const BASH: [&str; 2] = ["/bin/bash", "/usr/bin/bash"];

/// Linux refuses a single argument of 128 KiB or more.
const LONGEST_ARGUMENT: usize = 128 * 1024 - 1;

/// How many more threads the host may start before a running command is refused one.
const ROOM_FOR_THE_HOST: u64 = 4096;

/// Standard input, if any, then standard output and standard error.
pub(super) type Stdio<'a> = (Option<BorrowedFd<'a>>, BorrowedFd<'a>, BorrowedFd<'a>);

pub(in crate::serve) struct Launcher {
    /// Each name with its `NAME=value`.
    env: BTreeMap<String, CString>,
    null: File,
    cgroups: Vec<OwnedFd>,
    process_limit: Option<u64>,
    mark_key: u64,
    /// There is one in bare mode.
    fence: Option<OwnedFd>,
    filter: Option<Seccomp>,
}

impl Launcher {
    pub(in crate::serve) fn new(
        setup: Setup,
        cgroups: Vec<OwnedFd>,
        fence: Option<OwnedFd>,
    ) -> io::Result<Self> {
        // The guest runs as the same user, so it is counted too.
        let process_limit = u64::from(setup.limits.processes) + 1;
        Ok(Self {
            env: entries(&setup.env)?,
            null: File::open("/dev/null")?,
            cgroups,
            mark_key: setup.mark_key,
            fence,
            process_limit: setup.limits.limit_processes.then_some(process_limit),
            filter: setup.command_filter.as_ref().map(Seccomp::new),
        })
    }

    /// Outside a user namespace the limit counts all of the user's threads, of which a container
    /// sees only some. So there it is only a backstop, above what the whole machine has now.
    fn process_limit(&self) -> Option<u64> {
        let others = || u64::from(rustix::system::sysinfo().procs) + ROOM_FOR_THE_HOST;
        let limit = self.process_limit? + self.fence.as_ref().map_or(0, |_| others());
        Some(
            rustix::process::getrlimit(Resource::Nproc)
                .maximum
                .map_or(limit, |most| most.min(limit)),
        )
    }

    /// Starts the command with `mark` as its hard `RLIMIT_RSS`.
    pub(super) fn launch(
        &self,
        request: &Spawn,
        (stdin, stdout, stderr): Stdio<'_>,
        mark: u64,
    ) -> Result<Pid, SpawnError> {
        let own_env = entries(&request.env).map_err(SpawnError::Confine)?;
        let inherited = self.env.iter().filter(|(name, _)| !own_env.contains_key(*name));
        let env: Vec<&CStr> =
            inherited.chain(&own_env).map(|(_, entry)| entry.as_c_str()).collect();
        let cwd = request.cwd.as_deref().map(c_string).transpose().map_err(SpawnError::Cwd)?;

        let exec = |path: &CStr, argv: &[CString]| {
            spawn(&Launch {
                path,
                argv,
                env: &env,
                cwd: cwd.as_deref(),
                stdio: [stdin.unwrap_or(self.null.as_fd()), stdout, stderr],
                on_a_terminal: request.terminal.is_some(),
                cgroups: &self.cgroups,
                mark: (mark, self.mark_key),
                process_limit: self.process_limit(),
                fence: self.fence.as_ref().map(AsFd::as_fd),
                filter: self.filter.as_ref(),
            })
        };
        let (path, mut argv) = resolve(request, &env).map_err(SpawnError::Exec)?;
        match exec(&path, &argv) {
            // As with execvp, an executable file with no `#!` line is a shell script.
            Err(SpawnError::Exec(error)) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                let shell = c_string(SHELL).map_err(SpawnError::Exec)?;
                argv.splice(..argv.len().min(1), [shell.clone(), path]);
                exec(&shell, &argv)
            }
            launched => launched,
        }
    }
}

fn c_string(text: impl Into<Vec<u8>>) -> io::Result<CString> {
    Ok(CString::new(text)?)
}

fn entries(env: &[(String, String)]) -> io::Result<BTreeMap<String, CString>> {
    env.iter()
        .map(|(name, value)| Ok((name.clone(), c_string(format!("{name}={value}"))?)))
        .collect()
}

fn resolve(request: &Spawn, env: &[&CStr]) -> io::Result<(CString, Vec<CString>)> {
    match &request.program {
        Program::Shell(script) => shell_invocation(SHELL, script),
        Program::Bash(script) => {
            shell_invocation(BASH.into_iter().find(is_program).unwrap_or(SHELL), script)
        }
        Program::Argv(argv) => {
            // gVisor has another error for this.
            if argv.iter().any(|argument| argument.len() > LONGEST_ARGUMENT) {
                return Err(io::Error::from_raw_os_error(libc::E2BIG));
            }
            let name = argv.first().map_or("", String::as_str);
            let search_path =
                env.iter().find_map(|entry| entry.to_str().ok()?.strip_prefix("PATH="));
            let path = find_program(name, search_path.unwrap_or(""), request.cwd.as_deref())?;
            let argv = argv.iter().map(|arg| c_string(arg.as_str())).collect::<io::Result<_>>()?;
            Ok((c_string(path.into_os_string().into_vec())?, argv))
        }
    }
}

/// A script too long for one argument travels in several, and the shell joins them again. That
/// needs no file and no descriptor, so it works on a full disk and leaves nothing to clean up.
fn shell_invocation(shell: &str, script: &str) -> io::Result<(CString, Vec<CString>)> {
    let mut argv = vec![c_string(shell)?, c_string("-c")?, c_string("--")?];
    if script.len() <= LONGEST_ARGUMENT {
        argv.push(c_string(script)?);
    } else {
        let pieces = script.as_bytes().chunks(LONGEST_ARGUMENT);
        let joined: String = (1..=pieces.len()).map(|index| format!("${{{index}}}")).collect();
        argv.extend([c_string(format!("eval \"set --;{joined}\""))?, c_string(shell)?]);
        for piece in pieces {
            argv.push(c_string(piece)?);
        }
    }
    Ok((c_string(shell)?, argv))
}

fn find_program(name: &str, search_path: &str, cwd: Option<&[u8]>) -> io::Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let cwd = Path::new(OsStr::from_bytes(cwd.unwrap_or(b".")));
    search_path
        .split(':')
        .map(|folder| Path::new(folder).join(name))
        .find(|candidate| is_program(&cwd.join(candidate)))
        .ok_or(io::Error::from_raw_os_error(libc::ENOENT))
}

fn is_program(path: &impl AsRef<Path>) -> bool {
    rustix::fs::access(path.as_ref(), Access::EXEC_OK).is_ok() && path.as_ref().is_file()
}
