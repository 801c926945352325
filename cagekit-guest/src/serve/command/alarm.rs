//! Keeps the time of one piece of a long-lived command's work, such as an interpreter's cell.

use std::time::{Duration, Instant};

/// An alarm that the command itself turns off, by printing a mark on standard error.
pub(in crate::serve) struct Alarm {
    pub(super) due: Instant,
    mark: Vec<u8>,
    /// The last bytes that were printed, since the mark may come in two pieces.
    recent: Vec<u8>,
}

impl Alarm {
    /// Gives none for a time that never comes.
    pub(in crate::serve) fn new(after: Duration, mark: Vec<u8>) -> Option<Self> {
        Some(Self { due: Instant::now().checked_add(after)?, mark, recent: Vec::new() })
    }

    /// Takes the next bytes of standard error. Returns whether the mark has come.
    pub(super) fn finds_mark(&mut self, printed: &[u8]) -> bool {
        self.recent.extend(printed);
        let is_found = self.recent.windows(self.mark.len().max(1)).any(|bytes| bytes == self.mark);
        self.recent.drain(..self.recent.len().saturating_sub(self.mark.len()));
        is_found
    }
}
