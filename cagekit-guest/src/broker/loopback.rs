//! Gives a bare sandbox what looks like its own loopback interface, on the host's.
//!
//! When the sandbox binds to `localhost` or to every address, the broker binds to an address in
//! 127.0.0.0/8 that no other sandbox has. The sandbox can connect only to ports on which it has
//! itself listened at that address.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Each sandbox takes one block of addresses from 127.128.0.0/10, which starts here.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 128, 0, 0).to_bits();
const BLOCK_SIZE: u32 = 4;
const BLOCK_COUNT: u32 = 1 << 20;
const MAX_CLAIM_ATTEMPTS: usize = 4096;

/// [Probes](Loopback::probe) use the addresses after the last block, except for the broadcast
/// address.
const FIRST_PROBE_ADDRESS: u32 = FIRST_ADDRESS + BLOCK_COUNT * BLOCK_SIZE;
const PROBE_ADDRESS_COUNT: u32 = BLOCK_COUNT * BLOCK_SIZE - 1;

/// The multiplier of Fibonacci hashing, which spreads neighbouring blocks over the probe addresses.
const HASH_MULTIPLIER: u32 = 0x9e37_79b1;

/// One sandbox's block of loopback addresses, and the ports that it uses there.
pub(crate) struct Loopback {
    /// The block's first address, which IPv4 sockets use. IPv6 sockets use the next one, because a
    /// server may bind the same port in both families.
    base_address: u32,
    /// An abstract Unix socket that is named after the block. While it is bound, no other sandbox
    /// can claim the block.
    _claim: OwnedFd,
    /// Maps a requested port to the real one, where the host uses the requested port or reserves it
    /// for root.
    substitute_ports: BTreeMap<u16, u16>,
    /// Maps a real port to the address at which the sandbox last listened on it.
    listen_addresses: BTreeMap<u16, Ipv4Addr>,
    probe_count: u16,
}

fn stream_socket(family: AddressFamily) -> Result<OwnedFd> {
    net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
}

fn abstract_prefix(base_address: u32) -> String {
    format!("cagekit/{}/", Ipv4Addr::from_bits(base_address))
}

impl Loopback {
    /// Claims a free block, starting the search at the one that this process's id suggests.
    pub(crate) fn claim() -> Result<Self> {
        let claim = stream_socket(AddressFamily::UNIX)?;
        for block in (std::process::id()..).take(MAX_CLAIM_ATTEMPTS) {
            let base_address = FIRST_ADDRESS + block % BLOCK_COUNT * BLOCK_SIZE;
            let name = SocketAddrUnix::new_abstract_name(abstract_prefix(base_address).as_bytes());
            if name.and_then(|name| net::bind(&claim, &name)).is_ok() {
                return Ok(Self {
                    base_address,
                    _claim: claim,
                    substitute_ports: BTreeMap::new(),
                    listen_addresses: BTreeMap::new(),
                    probe_count: 0,
                });
            }
        }
        Err(Errno::ADDRINUSE)
    }

    /// Returns the real address for an abstract socket name. The abstract namespace is shared with
    /// the host, so each of the sandbox's names gets a prefix, unless it already has it.
    pub(super) fn abstract_name(&self, name: &[u8]) -> Result<SocketAddrUnix> {
        let prefix = abstract_prefix(self.base_address);
        let name = match name.strip_prefix(prefix.as_bytes()) {
            Some(unprefixed) if !unprefixed.is_empty() => unprefixed,
            _ => name,
        };
        SocketAddrUnix::new_abstract_name(&[prefix.as_bytes(), name].concat())
    }

    /// Binds a TCP socket to the sandbox's address instead of the requested one.
    pub(super) fn bind(&mut self, socket: &OwnedFd, requested: SocketAddr) -> Result<()> {
        if !is_local(requested.ip()) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        let address = Ipv4Addr::from_bits(self.base_address + u32::from(requested.is_ipv6()));
        let bind =
            |port| net::bind(socket, &in_family_of(socket, SocketAddrV4::new(address, port))?);

        let port = self.real_port(requested.port());
        if port == 0 || self.probe(port).is_ok() {
            return bind(port);
        }
        // The port is not available, so let the kernel choose another, and remember which.
        bind(0)?;
        self.substitute_ports.insert(requested.port(), local_address(socket)?.port());
        Ok(())
    }

    pub(super) fn listen(&mut self, socket: &OwnedFd, backlog: i32) -> Result<()> {
        // `listen` on an unbound socket would make the kernel bind it to every address.
        let current = local_address(socket)?;
        if current.ip().is_unspecified() {
            self.bind(socket, SocketAddr::new(current.ip(), 0))?;
        }

        let bound = local_address(socket)?;
        let IpAddr::V4(address) = bound.ip().to_canonical() else { return Err(Errno::INVAL) };
        net::listen(socket, backlog)?;
        self.listen_addresses.insert(bound.port(), address);
        Ok(())
    }

    /// Returns the address to connect to instead of the requested one, and a [probe](Self::probe)
    /// to keep open until the handshake is over.
    pub(super) fn route(
        &mut self,
        socket: &OwnedFd,
        requested: SocketAddr,
    ) -> Result<(SocketAddr, OwnedFd)> {
        if !is_local(requested.ip()) {
            return Err(Errno::NETUNREACH);
        }
        let port = self.real_port(requested.port());
        let address = *self.listen_addresses.get(&port).ok_or(Errno::CONNREFUSED)?;
        let probe = self.probe(port).map_err(|_| Errno::CONNREFUSED)?;
        Ok((in_family_of(socket, SocketAddrV4::new(address, port))?, probe))
    }

    fn real_port(&self, requested: u16) -> u16 {
        self.substitute_ports.get(&requested).copied().unwrap_or(requested)
    }

    /// Binds a socket to `port` at an address that nothing else uses.
    ///
    /// Once the sandbox's server has gone, a host server that listens on every address would
    /// receive the sandbox's connections. The probe's `bind` fails if there is such a server, and
    /// while the probe is open no such server can bind the port.
    fn probe(&mut self, port: u16) -> Result<OwnedFd> {
        let probe = stream_socket(AddressFamily::INET)?;

        // Many probes may hold the same port at once, so each takes a different address.
        self.probe_count = self.probe_count.wrapping_add(1);
        let hash = self.base_address.wrapping_mul(HASH_MULTIPLIER) >> 10;
        let offset = hash.wrapping_add(self.probe_count.into()) % PROBE_ADDRESS_COUNT;
        let address = Ipv4Addr::from_bits(FIRST_PROBE_ADDRESS + offset);

        net::bind(&probe, &SocketAddrV4::new(address, port))?;
        Ok(probe)
    }
}

fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.to_canonical().is_unspecified()
}

fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}

/// Converts `address` to the socket's family. IPv6 has only one loopback address, so an IPv6 socket
/// uses the IPv4-mapped form of the sandbox's address.
fn in_family_of(socket: &OwnedFd, address: SocketAddrV4) -> Result<SocketAddr> {
    if local_address(socket)?.is_ipv4() {
        return Ok(address.into());
    }
    // A mapped address needs `IPV6_V6ONLY` off. Setting that fails on a bound socket, but there it
    // was already turned off for the `bind`.
    let _ = net::sockopt::set_ipv6_v6only(socket, false);
    Ok((address.ip().to_ipv6_mapped(), address.port()).into())
}
