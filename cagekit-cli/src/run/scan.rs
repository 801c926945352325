//! Reads the command's output as it passes, for failures that cagekit can explain.

use std::cell::RefCell;

use cagekit::policy::ResolvedPolicy;

use super::guards::RefusedWrites;
use super::missing::MissingPrograms;

/// How much of an unfinished line is kept. A longer line is scanned in parts.
const MAX_LINE_BYTES: usize = 4096;
/// How much of the end of standard output is scanned for refused writes.
const END_BYTES: usize = 4096;

/// What the scans of all the command's streams have found.
pub(crate) struct Findings<'a> {
    policy: &'a ResolvedPolicy,
    refused_writes: RefusedWrites<'a>,
    missing_programs: RefCell<MissingPrograms>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(policy: &'a ResolvedPolicy) -> Self {
        let refused_writes = RefusedWrites::new(policy);
        Self { policy, refused_writes, missing_programs: RefCell::default() }
    }

    /// Returns a scanner for one stream. `has_errors` says whether it is where errors go.
    pub(super) fn scanner(&self, has_errors: bool) -> Scanner<'_> {
        Scanner { findings: self, has_errors, unfinished_line: Vec::new(), end: Vec::new() }
    }

    /// Prints the explanations. Call this after the sandbox has closed.
    pub(super) fn report(self) {
        self.missing_programs.borrow().report(self.policy);
        self.refused_writes.report();
    }
}

/// Scans one stream. Dropping it scans the last line.
pub(super) struct Scanner<'a> {
    findings: &'a Findings<'a>,
    has_errors: bool,
    unfinished_line: Vec<u8>,
    /// The last bytes of a stream that is not for errors. Some programs end with their error there
    /// all the same, as pre-commit and Husky do.
    end: Vec<u8>,
}

impl Scanner<'_> {
    /// Scans the lines that this chunk completes, and keeps the rest for the next chunk.
    pub(super) fn scan(&mut self, chunk: &[u8]) {
        if !self.has_errors {
            self.end.extend_from_slice(&chunk[chunk.len().saturating_sub(END_BYTES)..]);
            self.end.drain(..self.end.len().saturating_sub(END_BYTES));
        }

        let mut text = std::mem::take(&mut self.unfinished_line);
        text.extend_from_slice(chunk);

        let unfinished_bytes =
            text.iter().rev().take(MAX_LINE_BYTES).take_while(|&&byte| byte != b'\n').count();
        self.unfinished_line = text.split_off(text.len() - unfinished_bytes);
        self.scan_lines(&text);
    }

    fn scan_lines(&self, lines: &[u8]) {
        // Test runners repeat a missing program's message on standard output.
        self.findings.missing_programs.borrow_mut().scan_lines(lines);
        if self.has_errors {
            self.findings.refused_writes.scan_lines(lines);
        }
    }
}

impl Drop for Scanner<'_> {
    fn drop(&mut self) {
        self.scan_lines(&self.unfinished_line);
        self.findings.refused_writes.scan_lines(&self.end);
    }
}
