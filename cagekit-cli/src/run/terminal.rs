//! The caller's terminal, while a command has one inside.

use cagekit::policy::ResolvedPolicy;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions, QueueSelector, Termios};

const USUAL_SIZE: (u16, u16) = (80, 24);

/// Leaves the alternate screen without moving the cursor, shows the cursor, and turns off colours,
/// mouse and focus reports, and bracketed paste.
const PLAIN_SCREEN: &[u8] = b"\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000;1002;1003;1004;1006;2004l";

/// It passes every key on. Dropping this restores it.
pub(super) struct Terminal(Termios);

pub(super) fn size() -> (u16, u16) {
    let found = termios::tcgetwinsize(stdout()).or_else(|_| termios::tcgetwinsize(stdin()));
    found.ok().filter(|size| size.ws_col > 0).map_or(USUAL_SIZE, |size| (size.ws_col, size.ws_row))
}

/// Whether standard input is a terminal that another job has now.
pub(super) fn is_in_the_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// The variables that say what kind it is, unless the policy sets them.
pub(super) fn description(policy: &ResolvedPolicy) -> impl Iterator<Item = (&'static str, String)> {
    let value = |name| policy.env.get(name).cloned().or_else(|| std::env::var(name).ok());
    ["TERM", "COLORTERM", "NO_COLOR"].into_iter().filter_map(move |name| Some((name, value(name)?)))
}

impl Terminal {
    /// Gives none if standard input is not one.
    pub(super) fn take_over() -> Option<Self> {
        termios::tcgetattr(stdin()).ok().map(Self).inspect(Self::make_raw)
    }

    pub(super) fn make_raw(&self) {
        let mut raw = self.0.clone();
        raw.make_raw();
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &raw);
    }

    /// Unread input is dropped: the command may have had the terminal type an answer, for the
    /// caller's shell to run.
    pub(super) fn give_back(&self) {
        let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }

    /// For a program that was killed before it could.
    pub(super) fn undo_screen_modes(&self) {
        if termios::isatty(stdout()) {
            let _ = rustix::io::write(stdout(), PLAIN_SCREEN);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.give_back();
    }
}
