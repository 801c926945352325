//! `socket`, `bind`, `listen` and `connect`. Landlock sees at most a port of these.
//!
//! The broker makes each socket and keeps a copy, on which it makes the other three calls with an
//! address of its own choosing. It lets the copy go once the socket listens or is connected. The
//! filter allows only TCP and connected Unix sockets, so nothing else takes an address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};

use super::caller::{Caller, path_to};
use super::{Loopback, Writable, is_child};
use crate::marks::{Marks, all_processes};
use crate::sys::broker::{Answer, pin_to_loopback};

const MOST_HELD: usize = 4096;
const MOST_CONNECTING: usize = 256;
/// The sandbox can have millions of descriptors, and every other call waits meanwhile.
const SWEEP_TIME: Duration = Duration::from_millis(500);

/// The copies, by inode.
type Held = Arc<Mutex<BTreeMap<u64, OwnedFd>>>;

pub(super) struct Sockets {
    held: Held,
    /// How many may be held before those that the sandbox has closed are looked for.
    next_sweep: usize,
    marks: Marks,
    loopback: Loopback,
}

enum Address<'a> {
    Internet(SocketAddr),
    Path(&'a [u8]),
    Abstract(&'a [u8]),
    Netlink,
}

fn lock(held: &Held) -> MutexGuard<'_, BTreeMap<u64, OwnedFd>> {
    held.lock().unwrap_or_else(PoisonError::into_inner)
}

fn inode(socket: OwnedFd) -> Result<u64> {
    Ok(rustix::fs::fstat(socket)?.st_ino)
}

impl Sockets {
    pub(super) fn new(marks: Marks, loopback: Loopback) -> Self {
        Self { held: Held::default(), next_sweep: 0, marks, loopback }
    }

    pub(super) fn create(&mut self, family: i32, kind: i32) -> Result<Answer> {
        let flags = SocketFlags::from_bits_truncate(kind as u32) & SocketFlags::NONBLOCK;
        let make =
            |family, kind| net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None);
        let file = match (family, kind & 0xf) {
            // It only lists the interfaces, and is ready for that.
            (libc::AF_NETLINK, _) => {
                let socket = make(AddressFamily::NETLINK, SocketType::RAW)?;
                net::bind(&socket, &SocketAddrNetlink::new(0, 0)).map(|()| socket)?
            }
            (libc::AF_UNIX, kind @ (libc::SOCK_STREAM | libc::SOCK_SEQPACKET)) => {
                self.hold(make(AddressFamily::UNIX, SocketType::from_raw(kind as u32))?)?
            }
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM) => {
                let socket = make(AddressFamily::from_raw(family as u16), SocketType::STREAM)?;
                pin_to_loopback(socket.as_fd()).and_then(|()| self.hold(socket))?
            }
            // A datagram names its address in `sendto`, which the broker does not see.
            _ => return Err(Errno::ACCESS),
        };
        Ok(Answer::Descriptor { file, closes_on_exec: kind & libc::SOCK_CLOEXEC != 0 })
    }

    fn hold(&mut self, socket: OwnedFd) -> Result<OwnedFd> {
        if lock(&self.held).len() >= self.next_sweep.max(64) {
            self.sweep();
        }
        let mut held = lock(&self.held);
        if held.len() >= MOST_HELD {
            return Err(Errno::MFILE);
        }
        held.insert(
            rustix::fs::fstat(&socket)?.st_ino,
            rustix::io::fcntl_dupfd_cloexec(&socket, 3)?,
        );
        Ok(socket)
    }

    /// Nothing tells the broker of a `close`, and a copy keeps its port.
    fn sweep(&mut self) {
        let (mut held, began) = (lock(&self.held), Instant::now());
        let mut closed = BTreeSet::from_iter(held.keys().copied());
        let members = all_processes().filter(|&pid| self.marks.are_on(pid) || is_child(pid));
        for fd in members.flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd"))).flatten() {
            if began.elapsed() > SWEEP_TIME {
                closed.clear();
                break;
            }
            fd.and_then(|fd| fd.path().metadata())
                .iter()
                .for_each(|it| _ = closed.remove(&it.ino()));
        }
        held.retain(|inode, _| !closed.contains(inode));
        self.next_sweep = (held.len() * 2).min(MOST_HELD);
    }

    pub(super) fn bind(&mut self, caller: &Caller, fd: i32, address: &[u8]) -> Result<Answer> {
        let inode = inode(caller.descriptor(fd)?)?;
        match self.bind_copy(caller, inode, parse(address)?) {
            Err(Errno::ADDRINUSE) => {
                self.sweep();
                self.bind_copy(caller, inode, parse(address)?)
            }
            bound => bound,
        }?;
        Ok(Answer::Done)
    }

    fn bind_copy(&mut self, caller: &Caller, inode: u64, address: Address<'_>) -> Result<()> {
        match (address, lock(&self.held).get(&inode)) {
            (Address::Netlink, _) => Ok(()),
            (_, None) => Err(Errno::INVAL),
            (Address::Internet(address), Some(socket)) => self.loopback.bind(socket, address),
            (Address::Abstract(name), Some(socket)) => {
                net::bind(socket, &self.loopback.abstract_name(name)?)
            }
            // The broker's own Landlock rules let it make a socket only where the sandbox can.
            (Address::Path(path), Some(socket)) => {
                rustix::process::fchdir(caller.descriptor(libc::AT_FDCWD)?)?;
                net::bind(socket, &SocketAddrUnix::new(path)?)
            }
        }
    }

    pub(super) fn listen(&mut self, caller: &Caller, fd: i32, backlog: i32) -> Result<Answer> {
        let (inode, mut held) = (inode(caller.descriptor(fd)?)?, lock(&self.held));
        // With no copy it listens already, and only its backlog would change.
        if let Some(socket) = held.get(&inode) {
            match net::getsockname(socket)?.address_family() {
                AddressFamily::UNIX => net::listen(socket, backlog),
                _ => self.loopback.listen(socket, backlog),
            }?;
            held.remove(&inode);
        }
        Ok(Answer::Done)
    }

    /// A connection waits while the server's queue is full, so a thread makes it and answers.
    pub(super) fn connect(
        &mut self,
        caller: &Caller,
        fd: i32,
        address: &[u8],
        writable: &Writable,
        answer: impl FnOnce(Result<Answer>) + Send + 'static,
    ) -> Result<()> {
        if Arc::strong_count(&self.held) > MOST_CONNECTING {
            return Err(Errno::AGAIN);
        }
        let (inode, mut held) = (inode(caller.descriptor(fd)?)?, lock(&self.held));
        let socket = held.get(&inode).ok_or(Errno::ISCONN)?;
        let (to, anchor): (SocketAddrAny, _) = match parse(address)? {
            Address::Internet(address) => {
                self.loopback.route(socket, address).map(|(to, probe)| (to.into(), Some(probe)))?
            }
            Address::Abstract(name) => (self.loopback.abstract_name(name)?.into(), None),
            Address::Path(path) => {
                let file = caller.locate(libc::AT_FDCWD, path, true)?;
                writable.check(&file)?;
                (SocketAddrUnix::new(path_to(&file))?.into(), Some(file))
            }
            Address::Netlink => return Err(Errno::AFNOSUPPORT),
        };
        let (socket, held) = (held.remove(&inode).ok_or(Errno::ISCONN)?, Arc::clone(&self.held));
        let connecting = move || {
            let connected = net::connect(&socket, &to);
            // A copy must be gone before the caller can close its own, or the peer would not see that.
            let unfinished = match connected {
                Ok(()) => Some(socket).and(None),
                Err(Errno::INPROGRESS) => Some(socket).filter(|socket| !is_settled(socket, false)),
                Err(_) => lock(&held).insert(inode, socket).and(None),
            };
            answer(connected.map(|()| Answer::Done));
            // The address must mean the same until the handshake is over.
            if let Some(socket) = unfinished {
                is_settled(&socket, true);
            }
            drop(anchor);
        };
        let thread = std::thread::Builder::new().stack_size(64 * 1024).spawn(connecting);
        thread.map(drop).or(Err(Errno::AGAIN))
    }
}

fn is_settled(socket: &OwnedFd, wait: bool) -> bool {
    let timeout = (!wait).then(Default::default);
    rustix::event::poll(&mut [PollFd::new(socket, PollFlags::OUT)], timeout.as_ref()) == Ok(1)
}

fn parse(bytes: &[u8]) -> Result<Address<'_>> {
    let (&family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let field = |start: usize| rest.get(start..).unwrap_or_default();
    let port = || rest.first_chunk().map(|&port| u16::from_be_bytes(port));
    let address = match (u16::from_ne_bytes(family).into(), rest) {
        (libc::AF_INET, _) => {
            field(2).first_chunk::<4>().copied().zip(port()).map(SocketAddr::from)
        }
        (libc::AF_INET6, _) => {
            field(6).first_chunk::<16>().copied().zip(port()).map(SocketAddr::from)
        }
        // The kernel would choose an abstract name, outside the sandbox's.
        (libc::AF_UNIX, []) => None,
        (libc::AF_UNIX, [0, name @ ..]) => return Ok(Address::Abstract(name)),
        (libc::AF_UNIX, path) => {
            return Ok(Address::Path(path.split(|&byte| byte == 0).next().unwrap_or(path)));
        }
        (libc::AF_NETLINK, _) => return Ok(Address::Netlink),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    address.map(Address::Internet).ok_or(Errno::INVAL)
}
