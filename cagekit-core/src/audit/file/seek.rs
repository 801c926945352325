//! Finding a record by its `seq`, without reading those before it.

use std::ops::Range;

use super::retry::Attempt;
use crate::audit::record::LINE_START;

/// How many of a line's first bytes hold its `seq`, however large that is.
pub(super) const SEQ_PREFIX_BYTES: usize = 64;

/// What lies at a position in a log, or first after it. A position is a byte offset or a row id.
pub(super) enum Probe {
    Record { position: u64, seq: u64 },
    NotARecord,
}

impl Probe {
    /// `start` is the beginning of the line at `position`.
    pub(super) fn of_line(position: u64, start: &[u8]) -> Self {
        let seq = start.strip_prefix(LINE_START.as_bytes()).and_then(|rest| {
            let digits = rest.split(|byte| *byte == b',').next()?;
            str::from_utf8(digits).ok()?.parse().ok()
        });
        match seq {
            Some(seq) => Self::Record { position, seq },
            None => Self::NotARecord,
        }
    }
}

/// The position from which to read the records from `wanted` on, found by binary search.
///
/// `positions` runs from the first line's to the last line's. If the lines that are looked at are
/// damaged or out of order, the answer is the first, so that the whole log is read.
pub(super) fn position_of(
    wanted: u64,
    positions: Range<u64>,
    mut probe: impl FnMut(u64) -> Attempt<Probe>,
) -> Attempt<u64> {
    let first = positions.start;
    let (Probe::Record { seq: mut low_seq, .. }, Probe::Record { seq: mut high_seq, .. }) =
        (probe(first)?, probe(positions.end)?)
    else {
        return Ok(first);
    };
    if wanted <= low_seq {
        return Ok(first);
    }

    // The record at `low` is before the wanted one. No line between `high` and the one that has
    // `high_seq` is left to look at.
    let (mut low, mut high) = (first, positions.end);
    while high.saturating_sub(low) > 1 {
        let middle = low + (high - low) / 2;
        match probe(middle)? {
            Probe::Record { position, .. } if position >= high => high = middle,
            Probe::Record { position, seq } if low_seq < seq && seq < high_seq => {
                if seq < wanted {
                    (low, low_seq) = (position, seq);
                } else {
                    (high, high_seq) = (middle, seq);
                }
            }
            _ => return Ok(first),
        }
    }
    Ok(low)
}
