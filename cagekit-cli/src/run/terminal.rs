//! Manages the caller's terminal while the command has a pseudo-terminal in the sandbox.

use cagekit::policy::ResolvedPolicy;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions, QueueSelector, Termios};

const DEFAULT_SIZE: (u16, u16) = (80, 24);

/// Leaves the alternate screen without moving the cursor, shows the cursor, and turns off colours,
/// mouse and focus reports, and bracketed paste.
const RESET_SCREEN_MODES: &[u8] =
    b"\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000;1002;1003;1004;1006;2004l";

/// Returns the terminal's columns and rows, or a default if there is no terminal.
pub(super) fn size() -> (u16, u16) {
    match termios::tcgetwinsize(stdout()).or_else(|_| termios::tcgetwinsize(stdin())) {
        Ok(size) if size.ws_col > 0 => (size.ws_col, size.ws_row),
        _ => DEFAULT_SIZE,
    }
}

/// Whether standard input is a terminal that has another job in the foreground.
pub(super) fn is_background_job() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// Returns the variables that describe the terminal. The policy's values win over the caller's.
pub(super) fn env_vars(policy: &ResolvedPolicy) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    for name in ["TERM", "COLORTERM", "NO_COLOR"] {
        if let Some(value) = policy.env.get(name).cloned().or_else(|| std::env::var(name).ok()) {
            variables.push((name, value));
        }
    }
    variables
}

/// Keeps the caller's terminal in raw mode, so that every key reaches the command. Dropping this
/// guard restores the terminal.
pub(super) struct RawTerminal {
    original_settings: Termios,
}

impl RawTerminal {
    /// Puts the terminal in raw mode. Returns `None` if standard input is not a terminal.
    pub(super) fn enter() -> Option<Self> {
        let terminal = Self { original_settings: termios::tcgetattr(stdin()).ok()? };
        terminal.make_raw();
        Some(terminal)
    }

    pub(super) fn make_raw(&self) {
        let mut settings = self.original_settings.clone();
        settings.make_raw();
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &settings);
    }

    /// Discards unread input, and restores the original settings.
    ///
    /// The command can send escape sequences that make the terminal type a reply. If that reply
    /// were left unread, the caller's shell would run it.
    pub(super) fn restore(&self) {
        let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.original_settings);
    }

    /// Resets the screen after a program that was killed before it could do so itself.
    pub(super) fn reset_screen_modes(&self) {
        if termios::isatty(stdout()) {
            let _ = rustix::io::write(stdout(), RESET_SCREEN_MODES);
        }
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        self.restore();
    }
}
