//! The `TIOCGPTPEER` ioctl, which opens the other end of a pseudo-terminal.
//!
//! The host's terminals are in `/dev/pts` too, so Landlock lets the sandbox open nothing there. The
//! broker opens the sandbox's terminals for it.

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use crate::sys::broker::Response;

/// Opens the other end of a terminal whose master the caller holds.
pub(super) fn open_peer(caller: &Caller, master: i32, flags: i32) -> Result<Response> {
    let index = terminal_index(caller, master)?;
    let requested = OFlags::from_bits_retain(flags as u32);
    let flags =
        (requested & (OFlags::RWMODE | OFlags::NONBLOCK)) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(format!("/dev/pts/{index}"), flags, Mode::empty())?;

    // The caller may have closed the master in the meantime, and a host terminal may have taken its
    // index. The kernel does not reuse an index while the peer is open, so a second look settles
    // it.
    if terminal_index(caller, master)? != index {
        return Err(Errno::IO);
    }
    Ok(Response::Descriptor { file, closes_on_exec: requested.contains(OFlags::CLOEXEC) })
}

/// Returns the number in `/dev/pts` of the terminal whose master is the caller's descriptor
/// `master`.
fn terminal_index(caller: &Caller, master: i32) -> Result<i32> {
    // Only a master's `fdinfo` has this line.
    caller.read_proc_field(&format!("fdinfo/{master}"), "tty-index:").map_err(|_| Errno::NOTTY)
}
