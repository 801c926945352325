//! The raw calls that the broker hears of system calls with, and makes them with.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::Pid;

use super::check;

/// Seccomp's user notification requests, which are the same on x86_64 and aarch64.
const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const IS_VALID: u32 = 0x4008_2102;
const ADD_DESCRIPTOR: u32 = 0x4018_2103;
const SET_FLAGS: u32 = 0x4008_2104;

/// Hears of each system call that the filter holds back.
pub(crate) struct Listener(pub(crate) OwnedFd);

/// A system call whose thread waits for an [`Answer`].
pub(crate) struct Notice {
    pub(crate) id: u64,
    pub(crate) thread: Pid,
    pub(crate) number: i64,
    pub(crate) arguments: [u64; 6],
}

/// What a call that did not fail gives.
pub(crate) enum Answer {
    Done,
    Descriptor {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// The kernel makes the call. Only for a decision that rests on registers alone: another thread
    /// can change memory and descriptors before the kernel reads them again.
    Proceed,
}

impl Listener {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: usize = 1;
        // SAFETY: the request takes no pointer. It only makes a round trip quicker, from Linux 6.6.
        unsafe { libc::syscall(libc::SYS_ioctl, fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    fn request<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        assert_eq!(size_of::<T>(), (request >> 16 & 0x3fff) as usize);
        let (fd, argument) = (self.0.as_raw_fd(), std::ptr::from_mut(argument));
        // SAFETY: the kernel touches as many bytes as the request's number says, and every `T` given
        // here is made of plain numbers.
        check(unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) }).map(drop)
    }

    /// Gives `None` if a signal has withdrawn the call.
    pub(crate) fn receive(&self) -> Option<Notice> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        self.request(RECEIVE, &mut raw).ok()?;
        let thread = Pid::from_raw(raw.pid.try_into().ok()?)?;
        Some(Notice { id: raw.id, thread, number: raw.data.nr.into(), arguments: raw.data.args })
    }

    /// While it waits, its thread's number cannot have passed to another.
    pub(crate) fn is_waiting(&self, mut id: u64) -> bool {
        self.request(IS_VALID, &mut id).is_ok()
    }

    /// An answer to a thread that has died goes nowhere.
    pub(crate) fn answer(&self, id: u64, answer: Result<Answer, Errno>) {
        const PROCEED: u32 = 1;
        const AS_THE_RESULT: u32 = 2;
        let (error, flags) = match answer {
            Ok(Answer::Done) => (0, 0),
            Ok(Answer::Proceed) => (0, PROCEED),
            Ok(Answer::Descriptor { file, closes_on_exec }) => {
                let mut raw = libc::seccomp_notif_addfd {
                    id,
                    flags: AS_THE_RESULT,
                    srcfd: file.as_raw_fd().unsigned_abs(),
                    newfd: 0,
                    newfd_flags: if closes_on_exec { libc::O_CLOEXEC.unsigned_abs() } else { 0 },
                };
                let Err(error) = self.request(ADD_DESCRIPTOR, &mut raw) else { return };
                (error.raw_os_error().unwrap_or(libc::EMFILE), 0)
            }
            Err(errno) => (errno.raw_os_error(), 0),
        };
        let _ =
            self.request(SEND, &mut libc::seccomp_notif_resp { id, val: 0, error: -error, flags });
    }
}

fn outcome(result: libc::c_long) -> Result<(), Errno> {
    check(result).map(drop).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}

/// Sends a signal, given by its number, to the process behind a pidfd.
pub(crate) fn signal_process(process: BorrowedFd<'_>, signal: i32) -> Result<(), Errno> {
    let fd = process.as_raw_fd();
    // SAFETY: the only pointer is null, and no caller gives this process's own pidfd.
    outcome(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal, 0_usize, 0) })
}

/// Sends a signal to a thread, if it is one of that process's.
pub(crate) fn signal_thread(process: Pid, thread: i32, signal: i32) -> Result<(), Errno> {
    // SAFETY: the call takes no pointers, and no caller gives this process.
    outcome(unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw_pid(), thread, signal) })
}

/// Keeps a socket's packets on loopback. Only `CAP_NET_RAW` can undo it.
pub(crate) fn pin_to_loopback(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    let (fd, level, name) = (socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
    // SAFETY: the kernel reads the three bytes of the name.
    outcome(unsafe { libc::syscall(libc::SYS_setsockopt, fd, level, name, c"lo".as_ptr(), 3) })
}
