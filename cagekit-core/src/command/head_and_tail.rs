//! Keeps the start and the end of a stream of any length, in bounded memory.

use std::collections::VecDeque;

use crate::Cut;

/// A buffer that keeps the start (head) and the end (tail) of a stream, and drops the middle.
#[derive(Debug, Clone)]
pub struct HeadAndTail {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped_bytes: u64,
}

impl HeadAndTail {
    /// Creates a buffer that keeps `limit` bytes in all: half for the head, and half for the tail.
    pub fn new(limit: u64) -> Self {
        let limit = limit.try_into().unwrap_or(usize::MAX);
        Self { limit, head: Vec::new(), tail: VecDeque::new(), dropped_bytes: 0 }
    }

    /// Adds the next chunk of the stream.
    pub fn keep(&mut self, chunk: &[u8]) {
        let tail_limit = self.limit / 2;
        let head_remaining = self.limit - tail_limit - self.head.len();
        let (head, rest) = chunk.split_at(chunk.len().min(head_remaining));
        self.head.extend_from_slice(head);

        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(tail_limit);
        self.tail.drain(..excess);
        self.dropped_bytes += excess as u64;
    }

    /// Returns what has been kept, and starts again with the same limit.
    #[doc(hidden)]
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.limit as u64))
    }

    /// Returns the head followed by the tail, and the cut between them if any bytes were dropped.
    pub fn finish(mut self) -> (Vec<u8>, Option<Cut>) {
        let cut = if self.dropped_bytes > 0 {
            Some(Cut { at: self.head.len(), bytes: self.dropped_bytes })
        } else {
            None
        };
        self.head.extend(self.tail);
        (self.head, cut)
    }

    /// Returns the kept bytes as text with the cut marked, and whether any bytes were dropped.
    pub fn into_text(self) -> (String, bool) {
        let (bytes, cut) = self.finish();
        (super::output::text_with_cut_marked(&bytes, cut).into_owned(), cut.is_some())
    }
}
