//! Starts a command without copying the guest's memory.
//!
//! `std::process::Command` falls back to a full `fork` as soon as the child has work to do before
//! `exec`, and that would be a large part of what a call costs.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

use super::{Seccomp, check, set_blocked_signals};

const STACK_BYTES: usize = 64 * 1024;

/// Everything that the child needs, made ahead because the child must not allocate.
pub(crate) struct Launch<'a> {
    pub(crate) path: &'a CStr,
    pub(crate) argv: &'a [CString],
    pub(crate) env: &'a [&'a CStr],
    pub(crate) cwd: Option<&'a CStr>,
    pub(crate) stdio: [BorrowedFd<'a>; 3],
    pub(crate) on_a_terminal: bool,
    pub(crate) cgroups: &'a [OwnedFd],
    /// The command's `RLIMIT_RSS`, and the key with which the filter lets it be set.
    pub(crate) mark: (u64, u64),
    pub(crate) process_limit: Option<u64>,
    /// A Landlock ruleset, for a domain of the command's own.
    pub(crate) fence: Option<BorrowedFd<'a>>,
    pub(crate) filter: Option<&'a Seccomp>,
}

/// The step at which the child gave up. The program did not run.
#[derive(Debug)]
pub(crate) enum SpawnError {
    Confine(io::Error),
    Cwd(io::Error),
    Exec(io::Error),
}

struct Shared<'a> {
    launch: &'a Launch<'a>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    error: Option<SpawnError>,
}

/// Starts the command as the leader of a new session.
pub(crate) fn spawn(launch: &Launch<'_>) -> Result<Pid, SpawnError> {
    let mut shared = Shared {
        launch,
        argv: launch.argv.iter().map(|arg| arg.as_ptr()).chain([ptr::null()]).collect(),
        env: launch.env.iter().map(|entry| entry.as_ptr()).chain([ptr::null()]).collect(),
        error: None,
    };
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this, the only thread, until the child execs or exits, so the
    // child is the sole user of `shared` and both it and the aligned stack outlive that use. No
    // signal handler is installed that could run in the child.
    let pid = check(unsafe { libc::clone(child, top.cast(), flags, (&raw mut shared).cast()) })
        .map_err(SpawnError::Confine)?;
    match (Pid::from_raw(pid), shared.error) {
        (Some(pid), None) => Ok(pid),
        (Some(pid), Some(error)) => {
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
            Err(error)
        }
        (None, _) => Err(SpawnError::Confine(io::ErrorKind::Other.into())),
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed a pointer to its `Shared`, and is suspended until this process ends.
    let shared = unsafe { &mut *shared.cast::<Shared<'_>>() };
    let Err(error) = exec(shared);
    shared.error = Some(error);
    127
}

fn exec(shared: &Shared<'_>) -> Result<Infallible, SpawnError> {
    let launch = shared.launch;
    if let Some(cwd) = launch.cwd {
        rustix::process::chdir(cwd).map_err(|errno| SpawnError::Cwd(errno.into()))?;
    }
    confine(launch).map_err(SpawnError::Confine)?;
    // SAFETY: both arrays end with a null pointer, and `launch` keeps their strings alive.
    unsafe { libc::execve(launch.path.as_ptr(), shared.argv.as_ptr(), shared.env.as_ptr()) };
    Err(SpawnError::Exec(io::Error::last_os_error()))
}

fn confine(launch: &Launch<'_>) -> io::Result<()> {
    rustix::process::setsid()?;
    let [stdin, stdout, stderr] = launch.stdio;
    if launch.on_a_terminal {
        rustix::process::ioctl_tiocsctty(stdin)?;
    }
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    let (mark, key) = launch.mark;
    // SAFETY: the kernel reads two 64-bit numbers and writes nothing. Only the filter sees `key`.
    check(unsafe {
        libc::syscall(libc::SYS_prlimit64, 0, libc::RLIMIT_RSS, &[mark; 2], 0_usize, key)
    })?;
    if let limit @ Some(_) = launch.process_limit {
        rustix::process::setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?;
    }
    for cgroup in launch.cgroups {
        rustix::io::write(cgroup, b"0")?;
    }
    if let Some(fence) = launch.fence {
        // SAFETY: the call takes no pointers.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, fence.as_raw_fd(), 0) })?;
    }
    set_blocked_signals(0)?;
    // Last, because the policy may deny any of the calls above.
    launch.filter.map_or(Ok(()), Seccomp::install)
}
