//! A record as one line for a person to read.

use std::fmt::{self, Display, Formatter, Write};

use super::event::{Decision, Event};
use super::record::Record;

/// The most characters that are shown of each untrusted value.
const MAX_SHOWN_CHARS: usize = 160;

impl Display for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_micros(self.time());
        write!(
            f,
            "{} {time} {} {}",
            self.seq(),
            Escaped(self.sandbox()),
            Escaped(self.event_name())
        )?;
        match self.event() {
            Event::Created { backend, .. } => write!(f, " {}", Escaped(backend)),
            Event::Call { tool, arguments, decision, parent } => {
                write!(f, " {}", Escaped(tool))?;
                if let Some(parent) = parent {
                    write!(f, " from #{parent}")?;
                }
                match decision {
                    Decision::Allowed => f.write_str(" allowed")?,
                    Decision::Denied { reason } => write!(f, " denied ({})", Escaped(reason))?,
                    Decision::Unknown => f.write_str(" (unknown decision)")?,
                }
                write!(f, " {}", Escaped(arguments))
            }
            Event::Outcome { call, tool, duration, result } => {
                write!(f, " {} of #{call} after {duration:?} {}", Escaped(tool), Escaped(result))
            }
            Event::Closed { reason } => write!(f, " {}", Escaped(reason)),
            Event::Unknown => Ok(()),
        }
    }
}

/// Displays untrusted text truncated, with each unprintable character escaped. Unlike
/// [`quoted`](crate::text::quoted), it leaves quotes alone, so that JSON stays readable.
struct Escaped<T>(T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let mut chars = text.chars();
        for c in chars.by_ref().take(MAX_SHOWN_CHARS) {
            match c {
                '"' | '\'' | '\\' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_debug())?,
            }
        }
        if chars.next().is_some() {
            f.write_str("...")?;
        }
        Ok(())
    }
}
