//! A record as one line for a person to read.

use std::fmt::{self, Display, Formatter, Write};

use super::event::{Decision, Event};
use super::record::Record;

const MAX_SHOWN_CHARS: usize = 160;

impl Display for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_micros(self.time());
        write!(f, "{} {time} {} {}", self.seq(), Tame(self.sandbox()), Tame(self.event_name()))?;
        match self.event() {
            Event::Created { backend, .. } => write!(f, " {}", Tame(backend)),
            Event::Call { tool, arguments, decision, parent } => {
                write!(f, " {}", Tame(tool))?;
                if let Some(parent) = parent {
                    write!(f, " from #{parent}")?;
                }
                match decision {
                    Decision::Allowed => f.write_str(" allowed")?,
                    Decision::Denied { reason } => write!(f, " denied ({})", Tame(reason))?,
                    Decision::Unknown => f.write_str(" (unknown decision)")?,
                }
                write!(f, " {}", Tame(arguments))
            }
            Event::Outcome { call, tool, duration, result } => {
                write!(f, " {} of #{call} after {duration:?} {}", Tame(tool), Tame(result))
            }
            Event::Closed { reason } => write!(f, " {}", Tame(reason)),
            Event::Unknown => Ok(()),
        }
    }
}

/// Shows untrusted text shortened, with all that is not printable escaped. Unlike
/// [`quoted`](crate::text::quoted) it leaves quotes alone, so JSON stays readable.
struct Tame<T>(T);

impl<T: Display> Display for Tame<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let mut chars = text.chars();
        for c in chars.by_ref().take(MAX_SHOWN_CHARS) {
            match c {
                '"' | '\'' | '\\' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_debug())?,
            }
        }
        chars.next().map_or(Ok(()), |_| f.write_str("..."))
    }
}
