//! The raw calls that the set-up stage builds a boundary with.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use super::check;

/// Like `fork`, with `CLONE_*` flags that make namespaces. The child gets `None`.
pub(crate) fn fork_into(flags: c_int) -> io::Result<Option<Pid>> {
    let flags = (flags & !(libc::CLONE_VM | libc::CLONE_FILES)) | libc::SIGCHLD;
    // SAFETY: memory and descriptors are copied and not shared, and there is no other thread whose
    // locks the copy could find held.
    let pid = check(unsafe {
        libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize)
    })?;
    Ok(Pid::from_raw(pid as i32))
}

/// Moves this process into a new user namespace.
pub(crate) fn enter_user_namespace() -> io::Result<()> {
    // SAFETY: the call takes no pointers, and this flag unshares no memory and no descriptor.
    check(unsafe { libc::unshare(libc::CLONE_NEWUSER) }).map(drop)
}

/// Moves this process into a new network namespace.
pub(crate) fn enter_network_namespace() -> io::Result<()> {
    // SAFETY: the call takes no pointers, and this flag unshares no memory and no descriptor.
    check(unsafe { libc::unshare(libc::CLONE_NEWNET) }).map(drop)
}

/// A change to a mount: the kernel's `struct mount_attr`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct MountChange {
    pub(crate) set: u64,
    pub(crate) clear: u64,
    pub(crate) propagation: u64,
    /// The user namespace to map ids through, if `set` has `MOUNT_ATTR_IDMAP`.
    pub(crate) user_namespace: u64,
}

impl MountChange {
    /// Changes this one mount.
    pub(crate) fn apply(&self, mount: BorrowedFd<'_>) -> io::Result<()> {
        self.set_attributes(mount, 0)
    }

    /// Changes this mount and all below it, which a remount would miss.
    pub(crate) fn apply_to_tree(&self, mount: BorrowedFd<'_>) -> io::Result<()> {
        self.set_attributes(mount, libc::AT_RECURSIVE)
    }

    fn set_attributes(&self, mount: BorrowedFd<'_>, flags: c_int) -> io::Result<()> {
        let (fd, flags) = (mount.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
        // SAFETY: the path is a C string, and `self` has the layout and the size given.
        check(unsafe {
            libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, self, size_of::<Self>())
        })
        .map(drop)
    }
}

/// Brings the loopback interface up.
pub(crate) fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut request = b"lo".to_vec();
    request.resize(libc::IFNAMSIZ, 0);
    request.extend(((libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as i16).to_ne_bytes());
    request.resize(size_of::<libc::ifreq>(), 0);
    // SAFETY: the kernel reads one `struct ifreq` with no pointers in it, and `request` is one.
    check(unsafe {
        libc::syscall(libc::SYS_ioctl, socket.as_raw_fd(), libc::SIOCSIFFLAGS, request.as_ptr())
    })
    .map(drop)
}
