//! Finds a record by its `seq`, without reading the records before it.

use std::ops::Range;

use super::retry::Attempt;
use crate::audit::record::LINE_START;

/// How many bytes at the start of a line are enough to hold its `seq`, however large that is.
pub(super) const SEQ_PREFIX_BYTES: usize = 64;

/// The first line at or after a position in a log. A position is a byte offset or a row id.
pub(super) enum Probe {
    Record { position: u64, seq: u64 },
    NotARecord,
}

impl Probe {
    /// Reads the `seq` from `start`, which is the beginning of the line at `position`.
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

/// Finds, by binary search, a position from which reading yields every record whose `seq` is at
/// least `target_seq`.
///
/// `positions` runs from the first line's position to the last line's. If a probed line is damaged
/// or out of order, the result is the first position, so that the whole log is read.
pub(super) fn position_of(
    target_seq: u64,
    positions: Range<u64>,
    mut probe: impl FnMut(u64) -> Attempt<Probe>,
) -> Attempt<u64> {
    let first = positions.start;
    let first_line = probe(first)?;
    let last_line = probe(positions.end)?;
    let Probe::Record { seq: mut low_seq, .. } = first_line else { return Ok(first) };
    let Probe::Record { seq: mut high_seq, .. } = last_line else { return Ok(first) };
    if target_seq <= low_seq {
        return Ok(first);
    }

    // Invariants: the record at `low` comes before the wanted one, and the first line that starts
    // at or after `high` has `high_seq`.
    let mut low = first;
    let mut high = positions.end;
    while high.saturating_sub(low) > 1 {
        let middle = low + (high - low) / 2;
        match probe(middle)? {
            Probe::Record { position, .. } if position >= high => high = middle,
            Probe::Record { position, seq } if low_seq < seq && seq < high_seq => {
                if seq < target_seq {
                    low = position;
                    low_seq = seq;
                } else {
                    high = middle;
                    high_seq = seq;
                }
            }
            _ => return Ok(first),
        }
    }
    Ok(low)
}
