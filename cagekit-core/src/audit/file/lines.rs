//! Finding the lines of a JSON Lines file, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use serde::de::IgnoredAny;

use super::seek::{Probe, SEQ_PREFIX_BYTES};
use crate::audit::record::{LINE_START, MAX_LINE_BYTES};

/// One byte more than a record may have, so that a line cut off here is seen to be too long.
const READ_LIMIT: u64 = MAX_LINE_BYTES as u64 + 1;
const CHUNK_BYTES: u64 = 8 << 10;
/// Enough for the rest of most lines and the start of the next.
const PROBE_BYTES: usize = 2 << 10;

/// How a file ends, leaving out a torn line.
pub(super) struct Ending {
    /// The length of the file without the torn line.
    pub(super) length: u64,
    pub(super) last_line: Option<Vec<u8>>,
    pub(super) lacks_newline: bool,
}

impl Ending {
    /// The offset at which the last line starts.
    pub(super) fn last_line_start(&self) -> u64 {
        let newline = u64::from(!self.lacks_newline);
        self.last_line.as_ref().map_or(0, |line| self.length - line.len() as u64 - newline)
    }

    /// The caller holds the file's lock.
    pub(super) fn find(file: &File, length: u64) -> io::Result<Self> {
        let rest = line_before(file, length)?;
        if !rest.is_empty() && !is_torn(&rest) {
            return Ok(Self { length, last_line: Some(rest), lacks_newline: true });
        }
        let length = length - rest.len() as u64;
        let last_line = length.checked_sub(1).map(|end| line_before(file, end)).transpose()?;
        Ok(Self { length, last_line, lacks_newline: false })
    }
}

/// Whether `text` is what a killed writer leaves: the start of a record, and not all of it.
/// Anything else is somebody's data, and is never dropped.
pub(super) fn is_torn(text: &[u8]) -> bool {
    text.len() < MAX_LINE_BYTES
        && text.iter().zip(LINE_START.as_bytes()).all(|(found, expected)| found == expected)
        && serde_json::from_slice::<IgnoredAny>(text).is_err()
}

/// The next line, without its newline.
pub(super) fn next_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = reader.take(READ_LIMIT).read_until(b'\n', &mut line)?;
    line.pop_if(|last| *last == b'\n');
    Ok((length > 0).then_some(line))
}

/// The first line that starts at `offset` or after it. It moves the file's position.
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

/// The bytes between offset `end` and the newline before it.
fn line_before(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let earliest = end.saturating_sub(READ_LIMIT);
    let mut start = end;
    while start > earliest {
        let from = start.saturating_sub(CHUNK_BYTES).max(earliest);
        if let Some(newline) = read_range(file, from, start)?.iter().rposition(|&c| c == b'\n') {
            return read_range(file, from + newline as u64 + 1, end);
        }
        start = from;
    }
    read_range(file, earliest, end)
}

fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}
