//! Messages over a Unix socket that can carry file descriptors. Both ends of the
//! [plan](super::plan) exchange use them.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most file descriptors that one packet can carry.
const MAX_FDS: usize = 8;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FDS), ScmCredentials(1));

/// Creates two connected `SOCK_SEQPACKET` sockets.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

/// Sends one message, with up to eight file descriptors.
pub fn send(socket: impl AsFd, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let bytes = super::encode(message);
    let mut control_space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut control_space);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors for one packet"));
    }

    let parts = [IoSlice::new(&bytes)];
    retry_on_intr(|| rustix::net::sendmsg(&socket, &parts, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Makes the kernel add the sender's ids to each packet that arrives at `socket` from now on.
pub fn ask_for_senders(socket: impl AsFd) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_passcred(socket, true)?)
}

/// Receives one message of at most `limit` bytes, with its file descriptors. If any descriptor was
/// lost on the way, none is returned.
pub fn receive<T: DeserializeOwned>(
    socket: impl AsFd,
    limit: usize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let packet = receive_packet(socket, limit)?;
    Ok((super::decode(&packet.bytes).map_err(io::Error::other)?, packet.fds))
}

/// A packet that has not been decoded.
pub(crate) struct Packet {
    pub(crate) bytes: Vec<u8>,
    pub(crate) fds: Vec<OwnedFd>,
    /// Present after [`ask_for_senders`].
    pub(crate) sender: Option<rustix::net::UCred>,
}

pub(crate) fn receive_packet(socket: impl AsFd, limit: usize) -> io::Result<Packet> {
    let mut bytes = vec![0; limit];
    let mut control_space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut control_space);
    let received = retry_on_intr(|| {
        let parts = &mut [IoSliceMut::new(&mut bytes)];
        rustix::net::recvmsg(&socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;

    let mut fds = Vec::new();
    let mut sender = None;
    for message in control.drain() {
        match message {
            RecvAncillaryMessage::ScmRights(received_fds) => fds.extend(received_fds),
            RecvAncillaryMessage::ScmCredentials(credentials) => sender = Some(credentials),
            _ => {}
        }
    }
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // The kernel drops descriptors that do not fit in the receiver's table, and sets `MSG_CTRUNC`.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        fds.clear();
    }

    bytes.truncate(received.bytes);
    Ok(Packet { bytes, fds, sender })
}
