//! Sockets on the sandbox's loopback, held for the host. The guest moves their bytes and reads none.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::event::PollFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

use super::drains::Leftovers;
use super::event_loop::{Turn, finish};
use super::stream::{Outbox, Port};
use crate::wire::{Failure, Lane, Outcome, Socket, ToHost};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const MOST_LISTENERS: usize = 2048;
const BACKLOG: i32 = 1024;

/// A peer's address, its port, and the length of what follows.
const DATAGRAM_HEADER: usize = 8;
const LONGEST_DATAGRAM: usize = 1500;

pub(super) type Listeners = BTreeMap<SocketAddrV4, OwnedFd>;

pub(super) enum SocketCall {
    Accepting,
    /// With the IPv6 address to try next, where many servers listen for `localhost`.
    Connecting(OwnedFd, SocketAddr, Option<SocketAddr>),
    Connected {
        socket: OwnedFd,
        is_reading: bool,
        is_writing: bool,
    },
    Datagrams(OwnedFd),
}

fn bound(address: SocketAddrV4, kind: SocketType) -> Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::INET, kind, FLAGS, None)?;
    net::sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
    net::bind(&socket, &address).map(|()| socket)
}

fn listen(address: SocketAddrV4, listeners: &mut Listeners) -> Result<()> {
    if !listeners.contains_key(&address) {
        if listeners.len() == MOST_LISTENERS {
            return Err(Errno::MFILE);
        }
        let socket = bound(address, SocketType::STREAM)?;
        net::listen(&socket, BACKLOG)?;
        listeners.insert(address, socket);
    }
    Ok(())
}

impl SocketCall {
    /// Begins the call, or gives the outcome of one that needs no turn.
    pub(super) fn open(
        request: Socket,
        listeners: &mut Listeners,
        port: &Port,
        out: &mut Outbox,
    ) -> std::result::Result<Self, std::result::Result<Outcome, Failure>> {
        let opened = match request {
            Socket::Listen(address) => {
                return Err(listen(address, listeners).map(|()| Outcome::Done).map_err(Into::into));
            }
            Socket::Accept => Ok(Self::Accepting),
            Socket::Connect(number) => {
                let second = (Ipv6Addr::LOCALHOST, number).into();
                Self::connecting((Ipv4Addr::LOCALHOST, number).into(), Some(second))
            }
            Socket::Datagrams(address) => bound(address, SocketType::DGRAM).map(|socket| {
                out.send(port.stream, &ToHost::Connected(address));
                Self::Datagrams(socket)
            }),
        };
        opened.map_err(|errno| Err(errno.into()))
    }

    fn connecting(to: SocketAddr, next: Option<SocketAddr>) -> Result<Self> {
        let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        Ok(Self::Connecting(net::socket_with(family, SocketType::STREAM, FLAGS, None)?, to, next))
    }

    fn connected(socket: OwnedFd, address: SocketAddrV4, port: &Port, out: &mut Outbox) -> Self {
        let _ = net::sockopt::set_tcp_nodelay(&socket, true);
        out.send(port.stream, &ToHost::Connected(address));
        Self::Connected { socket, is_reading: true, is_writing: true }
    }

    /// What would let the call go on. One that is accepting waits on the listeners.
    pub(super) fn interest(&self, port: &Port) -> Option<(&OwnedFd, PollFlags)> {
        let (socket, wants_in, wants_out) = match self {
            Self::Accepting => return None,
            Self::Connecting(socket, ..) => (socket, false, true),
            Self::Connected { socket, is_reading, is_writing } => (
                socket,
                *is_reading && port.credit(Lane::Output) > 0,
                *is_writing && port.has_input(),
            ),
            Self::Datagrams(socket) => {
                (socket, port.credit(Lane::Output) >= DATAGRAM_HEADER + LONGEST_DATAGRAM, false)
            }
        };
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, wants_in);
        flags.set(PollFlags::OUT, wants_out);
        (!flags.is_empty()).then_some((socket, flags))
    }

    /// Takes a connection that waits at a listener.
    pub(super) fn accept(
        &mut self,
        at: (&SocketAddrV4, &OwnedFd),
        port: &Port,
        out: &mut Outbox,
    ) -> Result<()> {
        match net::accept_with(at.1, FLAGS) {
            Ok(socket) => *self = Self::connected(socket, *at.0, port, out),
            Err(Errno::AGAIN | Errno::CONNABORTED) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }

    /// Where its input goes as it is.
    pub(super) fn sink(&self) -> Option<&OwnedFd> {
        match self {
            Self::Connected { socket, is_writing: true, .. } => Some(socket),
            _ => None,
        }
    }

    pub(super) fn stop_reading(&mut self) {
        if let Self::Connected { is_reading, .. } = self {
            *is_reading = false;
        }
    }

    pub(super) fn take_turn(
        &mut self,
        port: &mut Port,
        out: &mut Outbox,
        leftovers: &mut Leftovers,
    ) -> Turn {
        let outcome = match self.advance(port, out) {
            Ok(Turn::Finished) => Ok(Outcome::Done),
            Ok(unfinished) => return unfinished,
            Err(errno) => Err(errno.into()),
        };
        if let Self::Connected { socket, .. } = std::mem::replace(self, Self::Accepting) {
            leftovers.keep_socket(socket);
        }
        finish(out, port.stream, outcome);
        Turn::Finished
    }

    fn advance(&mut self, port: &mut Port, out: &mut Outbox) -> Result<Turn> {
        match self {
            Self::Accepting => {}
            Self::Connecting(socket, to, next) => {
                *self = match net::connect(&*socket, to) {
                    Err(Errno::INPROGRESS | Errno::ALREADY) => return Ok(Turn::Wait),
                    Ok(()) | Err(Errno::ISCONN) => {
                        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, to.port());
                        Self::connected(
                            rustix::io::fcntl_dupfd_cloexec(socket, 3)?,
                            address,
                            port,
                            out,
                        )
                    }
                    Err(_) => Self::connecting(next.ok_or(Errno::CONNREFUSED)?, None)?,
                };
                return Ok(Turn::Again);
            }
            Self::Connected { socket, is_reading, is_writing } => {
                if *is_writing && port.write_input(out, &*socket) != Ok(false) {
                    *is_writing = false;
                    let _ = net::shutdown(&*socket, Shutdown::Write);
                    out.send(port.stream, &ToHost::InputClosed);
                }
                let mut read = || port.send_from(out, Lane::Output, &*socket, usize::MAX);
                if *is_reading && !matches!(read(), Ok(1..) | Err(Errno::AGAIN)) {
                    *is_reading = false;
                    out.send(port.stream, &ToHost::LaneEnd(Lane::Output));
                }
                if !*is_reading && !*is_writing {
                    return Ok(Turn::Finished);
                }
            }
            Self::Datagrams(socket) => exchange_datagrams(socket, port, out),
        }
        Ok(Turn::Wait)
    }
}

/// As with any datagram, one that cannot be delivered is lost.
fn exchange_datagrams(socket: &OwnedFd, port: &mut Port, out: &mut Outbox) {
    while let Some((&[a, b, c, d, p0, p1, l0, l1], rest)) = port.input().split_first_chunk()
        && let Some(datagram) = rest.get(..u16::from_be_bytes([l0, l1]).into())
    {
        let peer = SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([p0, p1]));
        let _ = net::sendto(socket, datagram, SendFlags::empty(), &peer);
        let length = DATAGRAM_HEADER + datagram.len();
        port.consume_input(out, length);
    }
    let mut datagram = [0; LONGEST_DATAGRAM];
    if port.credit(Lane::Output) >= DATAGRAM_HEADER + LONGEST_DATAGRAM
        && let Ok((length, _, Some(peer))) =
            net::recvfrom(socket, &mut datagram, RecvFlags::empty())
        && let Ok(peer) = SocketAddrV4::try_from(peer)
    {
        let (number, size) = (peer.port().to_be_bytes(), (length as u16).to_be_bytes());
        let record = [&peer.ip().octets()[..], &number, &size, &datagram[..length]].concat();
        port.send(out, Lane::Output, &record);
    }
}
