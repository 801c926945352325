//! Numbers with units. The arithmetic is in integers, so what is printed reads back exactly.

use std::fmt;

use crate::text::quoted;
use crate::{Error, Result};

/// A unit's spellings, with the one to print first, and its worth in the smallest unit.
pub(super) type Unit = (&'static [&'static str], u128);

pub(super) struct Quantity {
    pub(super) name: &'static str,
    pub(super) cure: &'static str,
    /// In order of preference for printing. The spelling `""` marks the unit of a bare number.
    pub(super) units: &'static [Unit],
    pub(super) most: u128,
}

impl Quantity {
    /// Reads `text` as a count of the smallest unit, rounded down.
    pub(super) fn parse(&self, text: &str) -> Result<u128> {
        let refusal =
            |why| Error::config(format!("the {} {} {why}", self.name, quoted(text)), self.cure);
        let trimmed = text.trim();
        if trimmed.starts_with('-') {
            return Err(refusal("is negative"));
        }
        let unit = trimmed.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = trimmed.strip_suffix(unit).unwrap_or_default();
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if matches!(number, "" | ".") || fraction.contains('.') {
            return Err(refusal("does not start with a number"));
        }
        if unit.starts_with([',', '_']) {
            return Err(refusal("has a separator other than a decimal point"));
        }
        let is_unit = |name: &&str| name.eq_ignore_ascii_case(unit.trim_start());
        let Some(&(_, worth)) = self.units.iter().find(|(names, _)| names.iter().any(is_unit))
        else {
            return Err(refusal("has an unknown unit"));
        };
        scale(whole, fraction, worth)
            .filter(|&n| n <= self.most)
            .ok_or_else(|| refusal("is too large"))
    }

    /// Prints `count` in the first unit that divides it.
    pub(super) fn print(&self, count: u128, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |(names, worth): &&Unit| match count {
            0 => names.contains(&""),
            _ => count.is_multiple_of(*worth),
        };
        match self.units.iter().find(fits) {
            Some(([name, ..], worth)) => f.pad(&format!("{}{name}", count / worth)),
            _ => f.pad(&count.to_string()),
        }
    }
}

/// `whole.fraction` times `worth`, unless it overflows.
fn scale(whole: &str, fraction: &str, worth: u128) -> Option<u128> {
    let digit = |byte: u8| u128::from(byte - b'0');
    let whole =
        whole.bytes().try_fold(0_u128, |n, byte| n.checked_mul(10)?.checked_add(digit(byte)))?;
    let fraction = fraction.bytes().rfold(0, |carry, byte| (digit(byte) * worth + carry) / 10);
    whole.checked_mul(worth)?.checked_add(fraction)
}
