//! Asks the kernel how much memory each socket holds, as `ss -m` does. See sock_diag(7).

use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const MESSAGE_HEADER_BYTES: usize = 16;
const ATTRIBUTE_HEADER_BYTES: usize = 4;
/// The kernel sends a listing in datagrams of at most this size.
const DATAGRAM_BYTES: usize = 32 << 10;

// The types of the attributes in a reply.
const UNIX_DIAG_PEER: u16 = 2;
const UNIX_DIAG_RQLEN: u16 = 4;
const UNIX_DIAG_MEMINFO: u16 = 5;
const INET_DIAG_SKMEMINFO: u16 = 7;
const NETLINK_DIAG_MEMINFO: u16 = 0;

// The flags with which a request asks for those attributes.
const UDIAG_SHOW_PEER: u32 = 0x04;
const UDIAG_SHOW_RQLEN: u32 = 0x10;
const UDIAG_SHOW_MEMINFO: u32 = 0x20;
const INET_SHOW_SKMEMINFO: u8 = 1 << (INET_DIAG_SKMEMINFO - 1);
const NDIAG_SHOW_MEMINFO: u32 = 0x01;

/// The bit of `TCP_TIME_WAIT` in a request's mask of socket states.
const TCPF_TIME_WAIT: u32 = 1 << 6;

/// The kinds of socket that the seccomp filter allows.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unix,
    Internet { family: i32, protocol: i32 },
    Netlink,
}

const KINDS: [Kind; 6] = [
    Kind::Unix,
    Kind::Internet { family: libc::AF_INET, protocol: libc::IPPROTO_TCP },
    Kind::Internet { family: libc::AF_INET, protocol: libc::IPPROTO_UDP },
    Kind::Internet { family: libc::AF_INET6, protocol: libc::IPPROTO_TCP },
    Kind::Internet { family: libc::AF_INET6, protocol: libc::IPPROTO_UDP },
    Kind::Netlink,
];

/// The positions of the fields in the kernel's message about one socket.
struct Layout {
    inode_offset: usize,
    attributes_offset: usize,
    /// The type of the attribute that holds the socket's `SK_MEMINFO_*` array.
    memory_attribute: u16,
}

/// A netlink socket for `sock_diag` requests.
pub(in crate::serve) struct SocketBuffers(OwnedFd);

impl SocketBuffers {
    /// Opens the socket. Call this before installing the seccomp filter, which refuses it. Returns
    /// `None` on gVisor, which has no `sock_diag`.
    pub(in crate::serve) fn open() -> Option<Self> {
        let protocol = Some(netlink::SOCK_DIAG);
        let family = AddressFamily::NETLINK;
        rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)
            .ok()
            .map(Self)
    }

    /// Calls `visit` with the inode number and the buffered bytes of each socket in the network
    /// namespace.
    pub(super) fn visit_all(&self, visit: &mut dyn FnMut(u64, u64)) {
        let mut datagram = vec![0; DATAGRAM_BYTES];
        for kind in KINDS {
            if rustix::net::send(&self.0, &kind.request(), SendFlags::empty()).is_err() {
                continue;
            }
            // The kernel queues each datagram of the reply while the previous one is read, so there
            // is never a need to wait.
            while let Ok((length, _)) =
                rustix::net::recv(&self.0, &mut datagram[..], RecvFlags::DONTWAIT)
            {
                visit_messages(kind, &datagram[..length], visit);
            }
        }
    }
}

impl Kind {
    /// Builds the request for a listing of all sockets of this kind.
    fn request(self) -> Vec<u8> {
        let body = match self {
            // unix_diag_req: family and padding, states, inode, what to show, and a cookie
            Self::Unix => [
                &[libc::AF_UNIX as u8, 0, 0, 0][..],
                &u32::MAX.to_ne_bytes(),
                &[0; 4],
                &(UDIAG_SHOW_PEER | UDIAG_SHOW_RQLEN | UDIAG_SHOW_MEMINFO).to_ne_bytes(),
                &[0; 8],
            ]
            .concat(),
            // inet_diag_req_v2: family, protocol, what to show and padding, states, and any address
            Self::Internet { family, protocol } => [
                &[family as u8, protocol as u8, INET_SHOW_SKMEMINFO, 0][..],
                &(!TCPF_TIME_WAIT).to_ne_bytes(),
                &[0; 48],
            ]
            .concat(),
            // netlink_diag_req: family, protocol and padding, inode, what to show, and a cookie
            Self::Netlink => [
                &[libc::AF_NETLINK as u8, libc::NETLINK_ROUTE as u8, 0, 0][..],
                &[0; 4],
                &NDIAG_SHOW_MEMINFO.to_ne_bytes(),
                &[0; 8],
            ]
            .concat(),
        };

        let length = (MESSAGE_HEADER_BYTES + body.len()) as u32;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let message_type = SOCK_DIAG_BY_FAMILY.to_ne_bytes();
        // nlmsghdr: length, type, flags, sequence and port
        [&length.to_ne_bytes()[..], &message_type, &flags.to_ne_bytes(), &[0; 8], &body].concat()
    }

    fn layout(self) -> Layout {
        match self {
            Self::Unix => Layout {
                inode_offset: 4,       // unix_diag_msg.udiag_ino
                attributes_offset: 16, // sizeof(unix_diag_msg)
                memory_attribute: UNIX_DIAG_MEMINFO,
            },
            Self::Internet { .. } => Layout {
                inode_offset: 68,      // inet_diag_msg.idiag_inode
                attributes_offset: 72, // sizeof(inet_diag_msg)
                memory_attribute: INET_DIAG_SKMEMINFO,
            },
            Self::Netlink => Layout {
                inode_offset: 16,      // netlink_diag_msg.ndiag_ino
                attributes_offset: 28, // sizeof(netlink_diag_msg)
                memory_attribute: NETLINK_DIAG_MEMINFO,
            },
        }
    }
}

/// Calls `visit` for each socket that one datagram of the reply describes.
fn visit_messages(kind: Kind, mut datagram: &[u8], visit: &mut dyn FnMut(u64, u64)) {
    while let Some(length) = u32_at(datagram, 0).map(|length| length as usize)
        && let Some(body) = datagram.get(MESSAGE_HEADER_BYTES..length)
    {
        if u16_at(datagram, 4) == Some(SOCK_DIAG_BY_FAMILY)
            && let Some((inode, bytes)) = inode_and_bytes(kind, body)
        {
            visit(inode, bytes);
        }
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
}

fn inode_and_bytes(kind: Kind, body: &[u8]) -> Option<(u64, u64)> {
    let layout = kind.layout();
    let attributes = body.get(layout.attributes_offset..)?;
    let memory = attribute(attributes, layout.memory_attribute)?;
    let meminfo = |index: i32| u32_at(memory, index as usize * 4).unwrap_or(0);
    let send_bytes =
        meminfo(libc::SK_MEMINFO_WMEM_ALLOC).max(meminfo(libc::SK_MEMINFO_WMEM_QUEUED));
    let mut bytes =
        meminfo(libc::SK_MEMINFO_RMEM_ALLOC) + send_bytes + meminfo(libc::SK_MEMINFO_OPTMEM);

    if kind == Kind::Unix {
        // The kernel charges a Unix socket's unread bytes to the socket that sent them. Once the
        // sender is closed it is not listed, so count them here instead.
        let first_u32 = |attribute_type| {
            attribute(attributes, attribute_type).and_then(|value| u32_at(value, 0))
        };
        if first_u32(UNIX_DIAG_PEER).unwrap_or(0) == 0 {
            bytes += first_u32(UNIX_DIAG_RQLEN).unwrap_or(0);
        }
    }
    Some((u32_at(body, layout.inode_offset)?, bytes))
}

/// Finds the value of a netlink attribute. Each attribute is its length, its type and its value,
/// padded to a multiple of four bytes.
fn attribute(mut attributes: &[u8], attribute_type: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16_at(attributes, 0)?);
        let value = attributes.get(ATTRIBUTE_HEADER_BYTES..length)?;
        if u16_at(attributes, 2)? == attribute_type {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Reads a `u32`, and widens it so that several can be added without overflow.
fn u32_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?).into())
}
