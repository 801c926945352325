//! The raw system calls with which the set-up stage builds a boundary.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use super::check;

/// Like `fork`, with extra `CLONE_*` flags such as those that create namespaces. Returns the
/// child's id in the parent, and `None` in the child.
pub(crate) fn fork_with_flags(flags: c_int) -> io::Result<Option<Pid>> {
    let flags = (flags & !(libc::CLONE_VM | libc::CLONE_FILES)) | libc::SIGCHLD;
    // SAFETY: `CLONE_VM` and `CLONE_FILES` are cleared above, so the child gets its own copy of the
    // memory and the descriptors. The stage has only one thread, so the child cannot inherit a lock
    // that another thread holds.
    let pid = check(unsafe {
        libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize)
    })?;
    Ok(Pid::from_raw(pid as i32))
}

/// Moves this process into new namespaces, of the kinds that the `CLONE_NEW*` flags name.
pub(crate) fn enter_namespaces(flags: c_int) -> io::Result<()> {
    // SAFETY: The call takes no pointers. Without `CLONE_VM` and `CLONE_FILES`, it leaves the memory
    // and the descriptor table as they are.
    check(unsafe { libc::unshare(flags & !(libc::CLONE_VM | libc::CLONE_FILES)) }).map(drop)
}

/// A change to a mount's attributes, in the layout of the kernel's `struct mount_attr`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct MountChange {
    pub(crate) set: u64,
    pub(crate) clear: u64,
    pub(crate) propagation: u64,
    /// The descriptor of the user namespace to map ids through, if `set` has `MOUNT_ATTR_IDMAP`.
    pub(crate) user_namespace: u64,
}

impl MountChange {
    /// Changes `mount`, but not the mounts below it.
    pub(crate) fn apply(&self, mount: BorrowedFd<'_>) -> io::Result<()> {
        self.set_attributes(mount, 0)
    }

    /// Changes `mount` and every mount below it. A plain remount would miss those.
    pub(crate) fn apply_to_tree(&self, mount: BorrowedFd<'_>) -> io::Result<()> {
        self.set_attributes(mount, libc::AT_RECURSIVE)
    }

    fn set_attributes(&self, mount: BorrowedFd<'_>, flags: c_int) -> io::Result<()> {
        let fd = mount.as_raw_fd();
        let flags = flags | libc::AT_EMPTY_PATH;
        // SAFETY: The path is a valid C string. `self` has the layout of `struct mount_attr` and
        // the size that is passed, and the kernel only reads it.
        check(unsafe {
            libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, self, size_of::<Self>())
        })
        .map(drop)
    }
}

/// Brings the loopback interface up.
pub(crate) fn bring_up_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // Build a `struct ifreq`: the interface's name, then its flags, then padding.
    let mut request = b"lo".to_vec();
    request.resize(libc::IFNAMSIZ, 0);
    request.extend(((libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as i16).to_ne_bytes());
    request.resize(size_of::<libc::ifreq>(), 0);
    // SAFETY: The kernel reads one `struct ifreq`, and `request` has that size. For `SIOCSIFFLAGS`
    // the structure holds no pointers.
    check(unsafe {
        libc::syscall(libc::SYS_ioctl, socket.as_raw_fd(), libc::SIOCSIFFLAGS, request.as_ptr())
    })
    .map(drop)
}
