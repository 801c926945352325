//! Tells a driver's frames from what the code prints around them.

use cagekit_core::HeadAndTail;
use memchr::memmem;

/// Its kind, and its length in hex.
const HEADER_BYTES: usize = 5;

/// One output stream of one cell.
pub(super) struct Splitter {
    /// How a frame starts. Code cannot print it by chance, nor by printing the driver's variables.
    start: Vec<u8>,
    pub(super) unread: Vec<u8>,
    pub(super) printed: HeadAndTail,
    pub(super) has_ended: bool,
}

impl Splitter {
    pub(super) fn new(mark: &str, unread: Vec<u8>, limit: u64) -> Self {
        let start = [b"\x1e", mark.as_bytes()].concat();
        Self { start, unread, printed: HeadAndTail::new(limit), has_ended: false }
    }

    /// Takes what it can of `unread`. What follows the cell's end is left for the next.
    pub(super) fn split(&mut self, mut on_frame: impl FnMut(u8, &[u8])) {
        let mut rest = self.unread.as_slice();
        while !self.has_ended {
            let found = memmem::find(rest, &self.start);
            let (printed, frame) =
                rest.split_at(found.unwrap_or(rest.len().saturating_sub(self.start.len())));
            self.printed.keep(printed);
            rest = frame;
            let header =
                found.and_then(|_| frame[self.start.len()..].split_first_chunk::<HEADER_BYTES>());
            let Some(([kind, digits @ ..], body)) = header else { break };
            let length =
                str::from_utf8(digits).ok().and_then(|hex| usize::from_str_radix(hex, 16).ok());
            let Some((data, after)) = body.split_at_checked(length.unwrap_or(0)) else { break };
            self.has_ended = *kind == b'.';
            on_frame(*kind, data);
            rest = after;
        }
        self.unread.drain(..self.unread.len() - rest.len());
    }
}
