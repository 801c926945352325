//! `TIOCGPTPEER`. The host's terminals lie in `/dev/pts` too, so the sandbox may open none there.

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use crate::sys::broker::Answer;

/// Opens the other end of a terminal whose master the caller holds.
pub(super) fn open_peer(caller: &Caller, master: i32, flags: i32) -> Result<Answer> {
    // Only a master has this line.
    let index = || caller.number(&format!("fdinfo/{master}"), "tty-index:").or(Err(Errno::NOTTY));
    let (number, asked) = (index()?, OFlags::from_bits_retain(flags as u32));
    let flags = asked & (OFlags::RWMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(format!("/dev/pts/{number}"), flags, Mode::empty())?;
    // The master may have been closed meanwhile, and its number given to a terminal of the host's.
    // While the peer is open, the number stays with it.
    if index()? != number {
        return Err(Errno::IO);
    }
    Ok(Answer::Descriptor { file, closes_on_exec: asked.contains(OFlags::CLOEXEC) })
}
