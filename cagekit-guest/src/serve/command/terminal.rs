//! Pseudo-terminals.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

/// The guest's end, which never blocks, and the command's.
pub(super) fn open(size: (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let ours = rustix::fs::open("/dev/ptmx", flags | OFlags::NONBLOCK, Mode::empty())?;
    rustix::pty::unlockpt(&ours)?;
    // gVisor has only the name, and bare mode only the request.
    let by_name =
        |_| rustix::fs::open(rustix::pty::ptsname(&ours, Vec::new())?, flags, Mode::empty());
    let theirs = rustix::pty::ioctl_tiocgptpeer(&ours, OpenptFlags::from_bits_retain(flags.bits()))
        .or_else(by_name)?;
    resize(&ours, size)?;
    Ok((ours, theirs))
}

pub(super) fn resize(terminal: &OwnedFd, (ws_col, ws_row): (u16, u16)) -> io::Result<()> {
    Ok(rustix::termios::tcsetwinsize(
        terminal,
        Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 },
    )?)
}
