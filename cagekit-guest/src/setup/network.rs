//! The sandbox's network namespace, whose only interface is loopback.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::LinkNameSpaceType;

use crate::sys::boundary;
use crate::wire::plan::NamespacePlan;

const SECOND_ADDRESS: [u8; 4] = [127, 0, 0, 2];
const LOOPBACK_INDEX: u32 = 1;

/// Moves this process into a new network namespace, and returns a descriptor of that namespace.
pub(super) fn create_namespace(plan: &NamespacePlan) -> io::Result<File> {
    boundary::enter_namespaces(libc::CLONE_NEWNET)?;
    // A runtime brings its own loopback interface.
    if plan.runtime.is_none() {
        set_up_loopback()?;
    }
    // Root's own `/proc/sys` is read-only, so its first process cannot do this.
    if plan.root.is_some() {
        allow_low_ports()?;
    }
    File::open("/proc/self/ns/net")
}

/// Prepares the new network namespace that this process is in.
pub(super) fn set_up_loopback() -> io::Result<()> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    boundary::bring_up_loopback(socket.as_fd())?;
    add_second_address()
}

pub(super) fn join(namespace: OwnedFd) -> io::Result<()> {
    let kind = Some(LinkNameSpaceType::Network);
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), kind)?)
}

/// Lets unprivileged processes bind ports below 1024. The setting applies to this network namespace
/// only.
///
/// Where possible, call this under the sandbox's own `/proc`. A shared one remembers the file once for
/// each namespace, and searches them all each time.
pub(super) fn allow_low_ports() -> io::Result<()> {
    std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
}

/// Adds 127.0.0.2 to the loopback interface. If 127.0.0.1 is the only address, glibc's
/// `AI_ADDRCONFIG` concludes that the machine has no IPv4.
///
/// The request uses netlink, which both Linux and gVisor support.
pub(super) fn add_second_address() -> io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let request = [
        // nlmsghdr: length, type, flags, sequence and port
        &32_u32.to_ne_bytes()[..],
        &libc::RTM_NEWADDR.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        // ifaddrmsg: family, prefix length, flags, scope and interface
        &[libc::AF_INET as u8, 8, 0, libc::RT_SCOPE_HOST],
        &LOOPBACK_INDEX.to_ne_bytes(),
        // rtattr: length, type and value
        &8_u16.to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &SECOND_ADDRESS,
    ];
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;

    // The reply is a 16-byte header, followed by the negated error number or by 0.
    let mut reply = [0; 20];
    rustix::net::recv(&socket, &mut reply, RecvFlags::empty())?;
    match reply {
        [.., 0, 0, 0, 0] => Ok(()),
        [.., a, b, c, d] => Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d]))),
    }
}
