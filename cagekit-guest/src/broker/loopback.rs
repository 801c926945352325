//! A loopback of the sandbox's own, on the host's.
//!
//! What the sandbox binds to `localhost`, or to every address, is bound to an address in 127/8 that
//! no other sandbox has. It can connect only to ports on which it has listened there.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Each sandbox takes four addresses from 127.128.0.0/10.
const FIRST: u32 = Ipv4Addr::new(127, 128, 0, 0).to_bits();
const BLOCKS: u32 = 1 << 20;

pub(crate) struct Loopback {
    /// For IPv4 sockets. The next is for IPv6 ones, since a server may bind a port in both.
    first: u32,
    /// An abstract socket, whose name keeps the addresses from other sandboxes.
    _claim: OwnedFd,
    /// Real ports, for those that the host has taken or reserves for root.
    substitutes: BTreeMap<u16, u16>,
    /// By real port, where the sandbox last listened on it.
    listened: BTreeMap<u16, Ipv4Addr>,
    probes: u16,
}

fn socket(family: AddressFamily) -> Result<OwnedFd> {
    net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
}

fn prefix(first: u32) -> String {
    format!("cagekit/{}/", Ipv4Addr::from_bits(first))
}

impl Loopback {
    pub(crate) fn claim() -> Result<Self> {
        let claim = socket(AddressFamily::UNIX)?;
        let name = |first| SocketAddrUnix::new_abstract_name(prefix(first).as_bytes());
        let mut blocks = (std::process::id()..).map(|block| FIRST + block % BLOCKS * 4).take(4096);
        let first = blocks.find(|&first| name(first).and_then(|it| net::bind(&claim, &it)).is_ok());
        let (first, (substitutes, listened)) = (first.ok_or(Errno::ADDRINUSE)?, Default::default());
        Ok(Self { first, _claim: claim, substitutes, listened, probes: 0 })
    }

    /// Abstract names are shared with the host, so the sandbox's all get a prefix.
    pub(super) fn abstract_name(&self, name: &[u8]) -> Result<SocketAddrUnix> {
        let prefix = prefix(self.first);
        let name = name.strip_prefix(prefix.as_bytes()).filter(|it| !it.is_empty()).unwrap_or(name);
        SocketAddrUnix::new_abstract_name(&[prefix.as_bytes(), name].concat())
    }

    pub(super) fn bind(&mut self, socket: &OwnedFd, asked: SocketAddr) -> Result<()> {
        if !is_local(asked.ip()) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        let own = Ipv4Addr::from_bits(self.first + u32::from(asked.is_ipv6()));
        let bind = |port| net::bind(socket, &for_socket(socket, SocketAddrV4::new(own, port))?);
        let port = self.real_port(asked.port());
        if port == 0 || self.probe(port).is_ok() {
            return bind(port);
        }
        bind(0)?;
        self.substitutes.insert(asked.port(), local_address(socket)?.port());
        Ok(())
    }

    pub(super) fn listen(&mut self, socket: &OwnedFd, backlog: i32) -> Result<()> {
        // The kernel would bind it to every address.
        if let unbound = local_address(socket)?
            && unbound.ip().is_unspecified()
        {
            self.bind(socket, SocketAddr::new(unbound.ip(), 0))?;
        }
        let bound = local_address(socket)?;
        let IpAddr::V4(own) = bound.ip().to_canonical() else { return Err(Errno::INVAL) };
        net::listen(socket, backlog)?;
        self.listened.insert(bound.port(), own);
        Ok(())
    }

    /// Where to connect instead, and a [probe](Self::probe) to hold until the handshake is over.
    pub(super) fn route(
        &mut self,
        socket: &OwnedFd,
        asked: SocketAddr,
    ) -> Result<(SocketAddr, OwnedFd)> {
        if !is_local(asked.ip()) {
            return Err(Errno::NETUNREACH);
        }
        let port = self.real_port(asked.port());
        let own = *self.listened.get(&port).ok_or(Errno::CONNREFUSED)?;
        let probe = self.probe(port).or(Err(Errno::CONNREFUSED))?;
        Ok((for_socket(socket, SocketAddrV4::new(own, port))?, probe))
    }

    fn real_port(&self, asked: u16) -> u16 {
        self.substitutes.get(&asked).copied().unwrap_or(asked)
    }

    /// Once the sandbox's server has gone, a host's that listens on every address would answer in
    /// its place. Binding the port at an unused address fails if there is one, and keeps one away.
    fn probe(&mut self, port: u16) -> Result<OwnedFd> {
        let probe = socket(AddressFamily::INET)?;
        // Any number of probes may hold a port at once, so each takes another address.
        self.probes = self.probes.wrapping_add(1);
        let spread = (self.first.wrapping_mul(0x9e37_79b1) >> 10).wrapping_add(self.probes.into());
        let unused = Ipv4Addr::from_bits(FIRST + BLOCKS * 4 + spread % (BLOCKS * 4 - 1));
        net::bind(&probe, &SocketAddrV4::new(unused, port)).map(|()| probe)
    }
}

fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.to_canonical().is_unspecified()
}

fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}

/// IPv6 has one loopback address, so its sockets use IPv4's.
fn for_socket(socket: &OwnedFd, address: SocketAddrV4) -> Result<SocketAddr> {
    if local_address(socket)?.is_ipv4() {
        return Ok(address.into());
    }
    // This fails on a socket that is bound, which has had it.
    let _ = net::sockopt::set_ipv6_v6only(socket, false);
    Ok((address.ip().to_ipv6_mapped(), address.port()).into())
}
