//! The system calls that have no safe wrapper. All of the guest's `unsafe` is below this module.
//!
//! The guest never starts a thread, and several of the arguments here depend on that. The broker
//! does, and uses only what is in `broker`, and `hard_rss_limit`.

pub(crate) mod boundary;
pub(crate) mod broker;
pub(crate) mod ipc;
pub(crate) mod spawn;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{mem, ptr};

use rustix::process::Pid;

/// Turns the `-1` of a failed C call into its `errno`.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Sheds what the parent may have left behind: descriptors and signal settings. Call it first.
///
/// Every signal stays blocked. A broken pipe is then an error and not a death, and no handler can
/// run in a child that shares this process's memory.
pub(crate) fn start_clean() -> io::Result<()> {
    // SAFETY: nothing in this process owns a descriptor above 2 yet.
    let closed = check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) });
    // Kernels with Landlock have the call. Other runtimes pass no extra descriptors.
    if let Err(error) = closed
        && rustix::process::getpid() != Pid::INIT
    {
        return Err(error);
    }
    set_blocked_signals(u64::MAX)?;
    // The kernel's `struct sigaction`. All zeros is the default action on every architecture.
    let default_action = [0_usize; 4];
    for signal in (1..=64).filter(|&signal| signal != libc::SIGKILL && signal != libc::SIGSTOP) {
        // SAFETY: the pointer covers a whole `struct sigaction`, and installs no handler.
        check(unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default_action, 0_usize, 8)
        })?;
    }
    Ok(())
}

pub(crate) fn set_blocked_signals(mask: u64) -> io::Result<()> {
    // SAFETY: the kernel reads the 8 bytes of `mask` and writes nothing.
    check(unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, 0_usize, 8)
    })?;
    Ok(())
}

/// A descriptor that is readable when a child has changed state.
pub(crate) fn child_signals() -> io::Result<OwnedFd> {
    let mask: u64 = 1 << (libc::SIGCHLD - 1);
    let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
    // SAFETY: the kernel reads the 8 bytes of `mask` and writes nothing.
    let fd = check(unsafe { libc::syscall(libc::SYS_signalfd4, -1, &mask, 8, flags) })?;
    // SAFETY: the call just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Another process's hard `RLIMIT_RSS`.
pub(crate) fn hard_rss_limit(pid: Pid) -> io::Result<u64> {
    let mut soft_and_hard = [0_u64; 2];
    let (pid, resource) = (pid.as_raw_pid(), libc::RLIMIT_RSS);
    // SAFETY: the kernel writes two 64-bit numbers to the last pointer and reads nothing.
    check(unsafe {
        libc::syscall(libc::SYS_prlimit64, pid, resource, 0_usize, &mut soft_and_hard)
    })?;
    Ok(soft_and_hard[1])
}

/// Sends a signal, given by its number, to a process group.
pub(crate) fn signal_group(leader: Pid, signal: i32) -> io::Result<()> {
    // Group 1 is spelled -1, which means every process.
    if leader == Pid::INIT {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: the call takes no pointers, and the group is never this process's own.
    check(unsafe { libc::kill(-leader.as_raw_pid(), signal) }).map(drop)
}

/// A seccomp program in the kernel's layout.
pub(crate) struct Seccomp(Vec<libc::sock_filter>);

impl Seccomp {
    pub(crate) fn new(filter: &crate::wire::Filter) -> Self {
        Self(
            filter.iter().map(|&(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k }).collect(),
        )
    }

    /// Applies the program to this process and its future children. It does not allocate.
    pub(crate) fn install(&self) -> io::Result<()> {
        self.install_with(0).map(drop)
    }

    /// The same, for a program with calls that go to a broker. Gives the broker's listener.
    pub(crate) fn install_for_broker(&self) -> io::Result<OwnedFd> {
        // Once the broker has begun on a call, a signal must not have it made a second time.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let fd = self.install_with(flags)?;
        // SAFETY: the call just made this descriptor, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
    }

    fn install_with(&self, flags: libc::c_ulong) -> io::Result<libc::c_long> {
        let len = u16::try_from(self.0.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
        let program = libc::sock_fprog { len, filter: self.0.as_ptr().cast_mut() };
        let (mode, program) = (libc::SECCOMP_SET_MODE_FILTER, ptr::from_ref(&program));
        // SAFETY: `program` points to `len` instructions, which the kernel only copies.
        check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, program) })
    }
}

const _: () = assert!(mem::size_of::<usize>() == 8, "the guest runs on 64-bit Linux only");
