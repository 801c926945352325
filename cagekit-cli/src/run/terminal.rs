//! Manages the caller's terminal while the command has a pseudo-terminal in the sandbox.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, QueueSelector, SpecialCodeIndex, Termios};

use crate::output;

/// How often a background job checks whether it has been brought to the foreground.
pub(super) const FOREGROUND_POLL_INTERVAL: Duration = Duration::from_millis(100);

const DEFAULT_SIZE: (u16, u16) = (80, 24);

/// Leaves the alternate screen without moving the cursor, shows the cursor, and turns off colours,
/// mouse and focus reports, and bracketed paste.
const RESET_SCREEN_MODES: &[u8] =
    b"\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000;1002;1003;1004;1006;2004l";

/// Returns the terminal's columns and rows, or a default if there is no terminal.
pub(crate) fn size() -> (u16, u16) {
    match termios::tcgetwinsize(stdout()).or_else(|_| termios::tcgetwinsize(stdin())) {
        Ok(size) if size.ws_col > 0 => (size.ws_col, size.ws_row),
        _ => DEFAULT_SIZE,
    }
}

/// Whether standard input is a terminal that has another job in the foreground.
pub(super) fn is_background_job() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// Whether standard input is this process's controlling terminal, and has not been hung up.
pub(super) fn has_job_control() -> bool {
    termios::tcgetpgrp(stdin()).is_ok()
}

/// Opens the terminal again, for reads that never block, if it is standard input and has job control.
///
/// The kernel checks who has the foreground only when a read begins. A read that blocked would
/// therefore take the next line even after the caller's shell had the terminal back.
pub(super) fn open_without_blocking() -> Option<OwnedFd> {
    if !has_job_control() {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open("/dev/tty", flags, Mode::empty()).ok()
}

/// Returns the terminal's settings, for the sandbox's terminal to start with.
pub(super) fn encoded_settings() -> Option<Vec<u8>> {
    cagekit_guest::job::encode_settings(&termios::tcgetattr(stdin()).ok()?)
}

/// Keeps the caller's terminal in raw mode, so that every key reaches the command. Dropping this
/// guard restores the terminal.
pub(crate) struct RawTerminal {
    /// The settings to restore. `None` while the caller's shell has the terminal.
    original_settings: RefCell<Option<Termios>>,
}

impl RawTerminal {
    /// Puts the terminal in raw mode. Returns `None` if standard input is not a terminal.
    pub(crate) fn enter() -> Option<Self> {
        if !termios::isatty(stdin()) {
            return None;
        }
        let terminal = Self { original_settings: RefCell::default() };
        terminal.make_raw();
        Some(terminal)
    }

    /// Puts the terminal in raw mode, unless it is there already.
    pub(super) fn make_raw(&self) {
        let mut original_settings = self.original_settings.borrow_mut();
        if original_settings.is_none()
            && let Ok(mut settings) = termios::tcgetattr(stdin())
        {
            *original_settings = Some(settings.clone());
            settings.make_raw();
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &settings);
        }
    }

    /// Discards unread input, and restores the original settings.
    ///
    /// The command can send escape sequences that make the terminal type a reply. If that reply
    /// were left unread, the caller's shell would run it.
    pub(super) fn restore(&self) {
        if let Some(settings) = self.original_settings.take()
            && !is_background_job()
        {
            let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &settings);
        }
    }

    /// Returns the key that suspended a job before the terminal went raw, if there was one.
    pub(super) fn suspend_key(&self) -> Option<u8> {
        let key = self.original_settings.borrow().as_ref()?.special_codes[SpecialCodeIndex::VSUSP];
        (key != 0).then_some(key)
    }

    /// Prints a message on a line of its own. In raw mode a newline does not return the cursor.
    pub(crate) fn note(&self, text: &str) {
        let _ = rustix::io::write(stderr(), b"\r\n");
        output::note(text);
        let _ = rustix::io::write(stderr(), b"\r");
    }

    /// Resets the screen after a program that was killed before it could do so itself.
    pub(crate) fn reset_screen_modes(&self) {
        if termios::isatty(stdout()) && !is_background_job() {
            let _ = rustix::io::write(stdout(), RESET_SCREEN_MODES);
        }
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        self.restore();
    }
}
