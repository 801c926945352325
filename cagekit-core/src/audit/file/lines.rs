//! Finds the lines of a JSON Lines file, in bounded memory.
//!
//! A *torn* line is the incomplete record that a writer leaves when it is killed in mid-write.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use serde::de::IgnoredAny;

use super::seek::{Probe, SEQ_PREFIX_BYTES};
use crate::audit::record::{LINE_START, MAX_LINE_BYTES};

/// The most bytes that are read of one line. It is one more than a record may have, so that a line
/// that is cut off at this limit is still seen to be too long.
const READ_LIMIT: u64 = MAX_LINE_BYTES as u64 + 1;
/// How much is read at once in a backward search for a newline.
const CHUNK_BYTES: u64 = 8 << 10;
/// The buffer size for a probe: enough for the rest of most lines and the start of the next.
const PROBE_BYTES: usize = 2 << 10;

/// The end of a file, not counting a torn line.
pub(super) struct FileEnd {
    /// The length of the file without the torn line.
    pub(super) length: u64,
    /// The last complete line, without its newline.
    pub(super) last_line: Option<Vec<u8>>,
    /// Whether the last line is complete but for its newline.
    pub(super) lacks_newline: bool,
}

impl FileEnd {
    /// The offset at which the last line starts.
    pub(super) fn last_line_start(&self) -> u64 {
        let newline = u64::from(!self.lacks_newline);
        self.last_line.as_ref().map_or(0, |line| self.length - line.len() as u64 - newline)
    }

    /// Reads the end of `file`, which has `length` bytes. The caller must hold the file's lock.
    pub(super) fn find(file: &File, length: u64) -> io::Result<Self> {
        let after_last_newline = line_before(file, length)?;
        if !after_last_newline.is_empty() && !is_torn(&after_last_newline) {
            return Ok(Self { length, last_line: Some(after_last_newline), lacks_newline: true });
        }

        let length = length - after_last_newline.len() as u64;
        let last_line = if length > 0 { Some(line_before(file, length - 1)?) } else { None };
        Ok(Self { length, last_line, lacks_newline: false })
    }
}

/// Whether `text` is a torn line: the start of a record, but not valid JSON. Any other text may be
/// somebody's data, and is never removed.
pub(super) fn is_torn(text: &[u8]) -> bool {
    text.len() < MAX_LINE_BYTES
        && text.iter().zip(LINE_START.as_bytes()).all(|(found, expected)| found == expected)
        && serde_json::from_slice::<IgnoredAny>(text).is_err()
}

/// Reads the next line, without its newline.
pub(super) fn next_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = reader.take(READ_LIMIT).read_until(b'\n', &mut line)?;
    line.pop_if(|last| *last == b'\n');
    Ok((length > 0).then_some(line))
}

/// Probes the first line that starts at or after `offset`. This moves the file's position.
pub(super) fn probe(mut file: &File, offset: u64) -> io::Result<Probe> {
    let mut position = file.seek(SeekFrom::Start(offset.saturating_sub(1)))?;
    let mut reader = BufReader::with_capacity(PROBE_BYTES, file);
    if offset > 0 {
        position += reader.by_ref().take(READ_LIMIT + 1).skip_until(b'\n')? as u64;
    }
    let mut start = Vec::new();
    reader.take(SEQ_PREFIX_BYTES as u64).read_to_end(&mut start)?;
    Ok(Probe::of_line(position, &start))
}

/// Whether the line whose newline is just before offset `end` has this hash.
pub(super) fn line_has_hash(file: &File, end: u64, hash: &str) -> io::Result<bool> {
    let ending = [hash, "\"}\n"].concat();
    Ok(read_range(file, end.saturating_sub(ending.len() as u64), end)? == ending.as_bytes())
}

/// Reads the bytes between offset `end` and the newline before it, up to [`READ_LIMIT`].
fn line_before(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let earliest = end.saturating_sub(READ_LIMIT);
    let mut start = end;
    while start > earliest {
        let chunk_start = start.saturating_sub(CHUNK_BYTES).max(earliest);
        let chunk = read_range(file, chunk_start, start)?;
        if let Some(newline) = chunk.iter().rposition(|&byte| byte == b'\n') {
            return read_range(file, chunk_start + newline as u64 + 1, end);
        }
        start = chunk_start;
    }
    read_range(file, earliest, end)
}

fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}
