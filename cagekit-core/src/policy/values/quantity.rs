//! Parses and prints numbers with units. The arithmetic uses only integers, so a printed value
//! reads back exactly.

use std::fmt;

use crate::text::quoted;
use crate::{Error, Result};

/// A unit's spellings, and its multiplier: how many of the smallest unit it equals. The first
/// spelling is the one that is printed.
pub(super) type Unit = (&'static [&'static str], u128);

/// A kind of quantity, such as a size or a duration.
pub(super) struct Quantity {
    /// What error messages call the quantity.
    pub(super) name: &'static str,
    /// The advice that error messages give.
    pub(super) cure: &'static str,
    /// The units, in order of preference for printing. The spelling `""` marks the unit of a bare
    /// number.
    pub(super) units: &'static [Unit],
    /// The largest value, in the smallest unit.
    pub(super) max: u128,
}

impl Quantity {
    /// Parses `text` into a count of the smallest unit, rounded down.
    pub(super) fn parse(&self, text: &str) -> Result<u128> {
        let invalid =
            |why| Error::config(format!("the {} {} {why}", self.name, quoted(text)), self.cure);
        let trimmed = text.trim();
        if trimmed.starts_with('-') {
            return Err(invalid("is negative"));
        }

        let unit = trimmed.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = trimmed.strip_suffix(unit).unwrap_or_default();
        let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
        if matches!(number, "" | ".") || fraction.contains('.') {
            return Err(invalid("does not start with a number"));
        }
        if unit.starts_with([',', '_']) {
            return Err(invalid("has a separator other than a decimal point"));
        }

        let Some(multiplier) = self.multiplier_of(unit.trim_start()) else {
            return Err(invalid("has an unknown unit"));
        };
        match scale(integer, fraction, multiplier) {
            Some(count) if count <= self.max => Ok(count),
            _ => Err(invalid("is too large")),
        }
    }

    fn multiplier_of(&self, unit: &str) -> Option<u128> {
        for (spellings, multiplier) in self.units {
            if spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(unit)) {
                return Some(*multiplier);
            }
        }
        None
    }

    /// Prints `count` in the first unit that divides it exactly. Zero gets the unit of a bare
    /// number.
    pub(super) fn print(&self, count: u128, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |(spellings, multiplier): &&Unit| match count {
            0 => spellings.contains(&""),
            _ => count.is_multiple_of(*multiplier),
        };
        match self.units.iter().find(fits) {
            Some(([name, ..], multiplier)) => f.pad(&format!("{}{name}", count / multiplier)),
            _ => f.pad(&count.to_string()),
        }
    }
}

/// Multiplies the decimal number `integer.fraction` by `multiplier`, rounding down. Returns `None`
/// on overflow. Both strings must hold only ASCII digits.
fn scale(integer: &str, fraction: &str, multiplier: u128) -> Option<u128> {
    let digit = |byte: u8| u128::from(byte - b'0');

    let mut integer_part = 0_u128;
    for byte in integer.bytes() {
        integer_part = integer_part.checked_mul(10)?.checked_add(digit(byte))?;
    }

    // Work from the last digit to the first, so that any number of digits fits without overflow.
    let mut scaled_fraction = 0;
    for byte in fraction.bytes().rev() {
        scaled_fraction = (digit(byte) * multiplier + scaled_fraction) / 10;
    }

    integer_part.checked_mul(multiplier)?.checked_add(scaled_fraction)
}
