//! Finds the keys that end `cagekit attach` among what the user types.

use std::fmt;
use std::str::FromStr;

/// Holding Ctrl clears all but these bits of a key's code.
const CONTROL_MASK: u8 = 0x1f;

/// A sequence of keys, such as `ctrl-p,ctrl-q`, and how much of it has just been typed.
#[derive(Clone)]
pub(super) struct DetachKeys {
    text: String,
    sequence: Vec<u8>,
    /// The latest keys, if they are the start of the sequence. The next key decides what they mean.
    held_back: Vec<u8>,
}

impl DetachKeys {
    /// Adds the keys that are meant for the sandbox to `passed_on`. Returns true as soon as the
    /// sequence is complete.
    pub(super) fn filter(&mut self, typed: &[u8], passed_on: &mut Vec<u8>) -> bool {
        for &key in typed {
            self.held_back.push(key);
            while !self.sequence.starts_with(&self.held_back) {
                passed_on.push(self.held_back.remove(0));
            }
            if self.held_back == self.sequence {
                return true;
            }
        }
        false
    }
}

impl FromStr for DetachKeys {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sequence = text.split(',').map(parse_key).collect::<Option<_>>().ok_or(
            "write keys with commas between them, each a character or one such as `ctrl-p`",
        )?;
        Ok(Self { text: text.to_owned(), sequence, held_back: Vec::new() })
    }
}

impl fmt::Display for DetachKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Returns the byte that a terminal sends for a key.
fn parse_key(name: &str) -> Option<u8> {
    if let &[key] = name.as_bytes() {
        return Some(key);
    }
    match name.to_ascii_uppercase().strip_prefix("CTRL-")?.as_bytes() {
        &[key @ b'@'..=b'_'] => Some(key & CONTROL_MASK),
        _ => None,
    }
}
