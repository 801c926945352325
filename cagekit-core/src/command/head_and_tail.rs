//! Keeps the two ends of a stream of any length.

use std::collections::VecDeque;

use crate::Cut;

/// The head and the tail of one stream.
#[derive(Debug)]
pub struct HeadAndTail {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    missing: u64,
}

impl HeadAndTail {
    /// Keeps this many bytes in all.
    pub fn new(limit: u64) -> Self {
        let limit = limit.try_into().unwrap_or(usize::MAX);
        Self { limit, head: Vec::new(), tail: VecDeque::new(), missing: 0 }
    }

    /// Takes the next piece.
    pub fn keep(&mut self, piece: &[u8]) {
        let tail_limit = self.limit / 2;
        let head_room = self.limit - tail_limit - self.head.len();
        let (head, rest) = piece.split_at(piece.len().min(head_room));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(tail_limit);
        self.tail.drain(..excess);
        self.missing += excess as u64;
    }

    /// What was kept, and what is missing from it.
    pub fn finish(mut self) -> (Vec<u8>, Option<Cut>) {
        let cut = (self.missing > 0).then_some(Cut { at: self.head.len(), bytes: self.missing });
        self.head.extend(self.tail);
        (self.head, cut)
    }

    /// The same as text with the cut marked, and whether there is one.
    pub fn into_text(self) -> (String, bool) {
        let (bytes, cut) = self.finish();
        (super::output::as_text(&bytes, cut).into_owned(), cut.is_some())
    }
}
