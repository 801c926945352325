//! Opens, configures and resizes pseudo-terminals.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::{OptionalActions, Winsize};

/// Opens a terminal with these columns and rows. Returns the master, which is non-blocking and
/// stays with the guest, and its peer, which goes to the command.
pub(super) fn open(size: (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let master = rustix::fs::open("/dev/ptmx", flags | OFlags::NONBLOCK, Mode::empty())?;
    rustix::pty::unlockpt(&master)?;

    // Bare mode can open the peer only with `TIOCGPTPEER`, and gVisor only by its name.
    let peer = match rustix::pty::ioctl_tiocgptpeer(
        &master,
        OpenptFlags::from_bits_retain(flags.bits()),
    ) {
        Ok(peer) => peer,
        Err(_) => {
            let name = rustix::pty::ptsname(&master, Vec::new())?;
            rustix::fs::open(name, flags, Mode::empty())?
        }
    };
    resize(&master, size)?;
    Ok((master, peer))
}

/// Gives a terminal the settings that the host has encoded.
pub(super) fn configure(terminal: &OwnedFd, encoded_settings: &[u8]) -> io::Result<()> {
    let mut settings = rustix::termios::tcgetattr(terminal)?;
    crate::job::decode_settings(encoded_settings, &mut settings)?;
    Ok(rustix::termios::tcsetattr(terminal, OptionalActions::Now, &settings)?)
}

pub(super) fn resize(master: &OwnedFd, (columns, rows): (u16, u16)) -> io::Result<()> {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(rustix::termios::tcsetwinsize(master, size)?)
}
