//! `socket`, `bind`, `listen` and `connect`. Landlock can restrict at most the port of these calls,
//! and not the address.
//!
//! The broker creates each socket, gives it to the caller, and keeps a duplicate. It makes the
//! other three calls on the duplicate, with an address of its own choosing. Both descriptors refer
//! to the same socket, so the caller sees the effect. The broker closes its duplicate once the
//! socket is listening or connected.
//!
//! The seccomp filter allows only TCP and connection-oriented Unix sockets, so no other call takes
//! an address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};

use super::caller::{Caller, proc_fd_path};
use super::{Loopback, WritablePaths, is_child};
use crate::marks::{MarkRange, all_processes};
use crate::sys::broker::{Response, pin_to_loopback};

const MAX_DUPLICATES: usize = 4096;

/// The fewest duplicates at which creating a socket starts a [sweep](Sockets::sweep).
const MIN_SWEEP_THRESHOLD: usize = 64;

/// How long a sweep may take. The sandbox can have millions of descriptors, and every other call
/// waits during a sweep.
const SWEEP_TIMEOUT: Duration = Duration::from_millis(500);

const MAX_CONNECT_THREADS: usize = 256;
const CONNECT_THREAD_STACK_BYTES: usize = 64 * 1024;

/// The bits of `socket`'s second argument that hold the type. The others are flags.
const SOCK_TYPE_MASK: i32 = 0xf;

/// The broker's duplicates of the sandbox's sockets, by inode number.
type Duplicates = Arc<Mutex<BTreeMap<u64, OwnedFd>>>;

pub(super) struct Sockets {
    duplicates: Duplicates,
    /// The number of duplicates at which the next [sweep](Self::sweep) is due.
    sweep_threshold: usize,
    mark_range: MarkRange,
    loopback: Loopback,
}

/// A decoded `struct sockaddr`.
enum Address<'a> {
    Internet(SocketAddr),
    /// A Unix socket in the file system.
    Path(&'a [u8]),
    /// A Unix socket in the abstract namespace.
    Abstract(&'a [u8]),
    Netlink,
}

fn lock(duplicates: &Duplicates) -> MutexGuard<'_, BTreeMap<u64, OwnedFd>> {
    duplicates.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the inode number of the file behind the caller's descriptor `fd`.
fn inode_of(caller: &Caller, fd: i32) -> Result<u64> {
    Ok(rustix::fs::fstat(caller.open_descriptor(fd)?)?.st_ino)
}

impl Sockets {
    pub(super) fn new(mark_range: MarkRange, loopback: Loopback) -> Self {
        Self { duplicates: Duplicates::default(), sweep_threshold: 0, mark_range, loopback }
    }

    /// Handles `socket`.
    pub(super) fn create(&mut self, family: i32, type_and_flags: i32) -> Result<Response> {
        let flags = SocketFlags::from_bits_truncate(type_and_flags as u32) & SocketFlags::NONBLOCK;
        let new_socket =
            |family, kind| net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None);

        let file = match (family, type_and_flags & SOCK_TYPE_MASK) {
            // A netlink socket is only for listing the network interfaces. The broker binds it at
            // once, and so needs no duplicate.
            (libc::AF_NETLINK, _) => {
                let socket = new_socket(AddressFamily::NETLINK, SocketType::RAW)?;
                net::bind(&socket, &SocketAddrNetlink::new(0, 0))?;
                socket
            }
            (libc::AF_UNIX, kind @ (libc::SOCK_STREAM | libc::SOCK_SEQPACKET)) => {
                let socket = new_socket(AddressFamily::UNIX, SocketType::from_raw(kind as u32))?;
                self.keep_duplicate(&socket)?;
                socket
            }
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM) => {
                let socket =
                    new_socket(AddressFamily::from_raw(family as u16), SocketType::STREAM)?;
                pin_to_loopback(socket.as_fd())?;
                self.keep_duplicate(&socket)?;
                socket
            }
            // A datagram socket takes its address in `sendto`, which the broker does not see.
            _ => return Err(Errno::ACCESS),
        };
        Ok(Response::Descriptor { file, closes_on_exec: type_and_flags & libc::SOCK_CLOEXEC != 0 })
    }

    fn keep_duplicate(&mut self, socket: &OwnedFd) -> Result<()> {
        if lock(&self.duplicates).len() >= self.sweep_threshold.max(MIN_SWEEP_THRESHOLD) {
            self.sweep();
        }

        let mut duplicates = lock(&self.duplicates);
        if duplicates.len() >= MAX_DUPLICATES {
            return Err(Errno::MFILE);
        }
        let inode = rustix::fs::fstat(socket)?.st_ino;
        duplicates.insert(inode, rustix::io::fcntl_dupfd_cloexec(socket, 3)?);
        Ok(())
    }

    /// Closes the duplicates of the sockets that the sandbox has closed.
    ///
    /// The broker is not told about a `close`, and a duplicate would keep its port bound. So the
    /// sweep looks through the descriptors of all the sandbox's processes.
    fn sweep(&mut self) {
        let mut duplicates = lock(&self.duplicates);
        let started = Instant::now();
        let mut unseen: BTreeSet<u64> = duplicates.keys().copied().collect();

        let members =
            all_processes().filter(|&pid| self.mark_range.has_process(pid) || is_child(pid));
        let fd_entries =
            members.flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
        for entry in fd_entries {
            if started.elapsed() > SWEEP_TIMEOUT {
                // An unfinished sweep does not show that any socket is closed.
                unseen.clear();
                break;
            }
            if let Ok(metadata) = entry.and_then(|entry| entry.path().metadata()) {
                unseen.remove(&metadata.ino());
            }
        }

        duplicates.retain(|inode, _| !unseen.contains(inode));
        self.sweep_threshold = (duplicates.len() * 2).min(MAX_DUPLICATES);
    }

    /// Handles `bind`.
    pub(super) fn bind(&mut self, caller: &Caller, fd: i32, address: &[u8]) -> Result<Response> {
        let inode = inode_of(caller, fd)?;
        match self.bind_duplicate(caller, inode, parse_address(address)?) {
            // The address may be held only by the duplicate of a socket that has been closed.
            Err(Errno::ADDRINUSE) => {
                self.sweep();
                self.bind_duplicate(caller, inode, parse_address(address)?)?;
            }
            result => result?,
        }
        Ok(Response::Done)
    }

    fn bind_duplicate(&mut self, caller: &Caller, inode: u64, address: Address<'_>) -> Result<()> {
        match (address, lock(&self.duplicates).get(&inode)) {
            // `create` has already bound a netlink socket.
            (Address::Netlink, _) => Ok(()),
            (_, None) => Err(Errno::INVAL),
            (Address::Internet(address), Some(socket)) => self.loopback.bind(socket, address),
            (Address::Abstract(name), Some(socket)) => {
                net::bind(socket, &self.loopback.abstract_name(name)?)
            }
            // The path needs no check, because the broker's own Landlock rules let it create a
            // socket file only where the sandbox can.
            (Address::Path(path), Some(socket)) => {
                rustix::process::fchdir(caller.open_descriptor(libc::AT_FDCWD)?)?;
                net::bind(socket, &SocketAddrUnix::new(path)?)
            }
        }
    }

    /// Handles `listen`.
    pub(super) fn listen(&mut self, caller: &Caller, fd: i32, backlog: i32) -> Result<Response> {
        let inode = inode_of(caller, fd)?;
        let mut duplicates = lock(&self.duplicates);
        // A socket without a duplicate is taken to be listening already. A second `listen` would
        // only change its backlog, so the call succeeds without effect.
        if let Some(socket) = duplicates.get(&inode) {
            if net::getsockname(socket)?.address_family() == AddressFamily::UNIX {
                net::listen(socket, backlog)?;
            } else {
                self.loopback.listen(socket, backlog)?;
            }
            duplicates.remove(&inode);
        }
        Ok(Response::Done)
    }

    /// Handles `connect`, which blocks while the server's queue is full. A new thread therefore
    /// makes the call, and passes the result to `respond`. If this function fails, `respond` is not
    /// called.
    pub(super) fn connect(
        &mut self,
        caller: &Caller,
        fd: i32,
        address: &[u8],
        writable: &WritablePaths,
        respond: impl FnOnce(Result<Response>) + Send + 'static,
    ) -> Result<()> {
        // Each connecting thread holds one reference.
        if Arc::strong_count(&self.duplicates) > MAX_CONNECT_THREADS {
            return Err(Errno::AGAIN);
        }

        let inode = inode_of(caller, fd)?;
        let mut duplicates = lock(&self.duplicates);
        let socket = duplicates.get(&inode).ok_or(Errno::ISCONN)?;
        let (target, target_guard): (SocketAddrAny, _) = match parse_address(address)? {
            Address::Internet(address) => {
                let (target, probe) = self.loopback.route(socket, address)?;
                (target.into(), Some(probe))
            }
            Address::Abstract(name) => (self.loopback.abstract_name(name)?.into(), None),
            Address::Path(path) => {
                let file = caller.resolve_path(libc::AT_FDCWD, path, true)?;
                writable.check(&file)?;
                (SocketAddrUnix::new(proc_fd_path(&file))?.into(), Some(file))
            }
            Address::Netlink => return Err(Errno::AFNOSUPPORT),
        };

        let connection = PendingConnect {
            socket: duplicates.remove(&inode).ok_or(Errno::ISCONN)?,
            inode,
            target,
            target_guard,
            duplicates: Arc::clone(&self.duplicates),
        };
        let thread = std::thread::Builder::new().stack_size(CONNECT_THREAD_STACK_BYTES);
        match thread.spawn(move || connection.run(respond)) {
            Ok(_) => Ok(()),
            Err(_) => Err(Errno::AGAIN),
        }
    }
}

/// A `connect` that has been checked, and that a thread is about to make.
struct PendingConnect {
    /// The broker's duplicate, which is out of `duplicates` during the call.
    socket: OwnedFd,
    inode: u64,
    target: SocketAddrAny,
    /// Keeps `target` leading to what was checked. This is the loopback probe that reserves the
    /// port, or the handle that a `/proc/self/fd` path names.
    target_guard: Option<OwnedFd>,
    duplicates: Duplicates,
}

impl PendingConnect {
    fn run(self, respond: impl FnOnce(Result<Response>)) {
        let Self { socket, inode, target, target_guard, duplicates } = self;
        let result = net::connect(&socket, &target);

        // Close the duplicate before responding, where possible. If it were still open when the
        // caller closes its socket, the peer would not see the connection end.
        let mut still_connecting = None;
        match result {
            Ok(()) => drop(socket),
            Err(Errno::INPROGRESS) => {
                if wait_for_handshake(&socket, Some(&Timespec::default())) {
                    drop(socket);
                } else {
                    still_connecting = Some(socket);
                }
            }
            // Keep the duplicate, since the caller may try again.
            Err(_) => {
                lock(&duplicates).insert(inode, socket);
            }
        }
        respond(result.map(|()| Response::Done));

        // The target address must keep its meaning until the handshake is over.
        if let Some(socket) = still_connecting {
            wait_for_handshake(&socket, None);
        }
        drop(target_guard);
    }
}

/// Waits until a non-blocking `connect` has succeeded or failed. Returns whether it did so within
/// the timeout.
fn wait_for_handshake(socket: &OwnedFd, timeout: Option<&Timespec>) -> bool {
    rustix::event::poll(&mut [PollFd::new(socket, PollFlags::OUT)], timeout) == Ok(1)
}

/// Decodes a `struct sockaddr`, which is two bytes of address family and then that family's fields.
fn parse_address(bytes: &[u8]) -> Result<Address<'_>> {
    let (&family, fields) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let port = || bytes_at(fields, 0).map(u16::from_be_bytes);
    match i32::from(u16::from_ne_bytes(family)) {
        // The port, then the address.
        libc::AF_INET => Ok(Address::Internet((bytes_at::<4>(fields, 2)?, port()?).into())),
        // The port, four bytes of flow information, then the address.
        libc::AF_INET6 => Ok(Address::Internet((bytes_at::<16>(fields, 6)?, port()?).into())),
        libc::AF_UNIX => match fields {
            // For an empty address the kernel would choose an abstract name, which would not have
            // the sandbox's prefix.
            [] => Err(Errno::INVAL),
            [0, name @ ..] => Ok(Address::Abstract(name)),
            path => Ok(Address::Path(path.split(|&byte| byte == 0).next().unwrap_or(path))),
        },
        libc::AF_NETLINK => Ok(Address::Netlink),
        _ => Err(Errno::AFNOSUPPORT),
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}
