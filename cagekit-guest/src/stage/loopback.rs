//! The loopback interface's second address. With 127.0.0.1 alone, glibc's `AI_ADDRCONFIG` concludes
//! that there is no IPv4.

use std::io;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const ADDRESS: [u8; 4] = [127, 0, 0, 2];
const LOOPBACK_INDEX: u32 = 1;

/// It goes through netlink, which both Linux and gVisor understand.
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
        &ADDRESS,
    ];
    let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;
    // A header, and then the negated error number.
    let mut answer = [0; 20];
    rustix::net::recv(&socket, &mut answer, RecvFlags::empty())?;
    match answer {
        [.., 0, 0, 0, 0] => Ok(()),
        [.., a, b, c, d] => Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d]))),
    }
}
