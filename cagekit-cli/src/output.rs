//! cagekit's own words. Whatever they quote stays text.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use cagekit::{Error, Result};
use clap::builder::styling::{AnsiColor, Style};

/// Whether a character can steer a terminal, or change the order in which it shows text.
fn is_live(c: char) -> bool {
    (c.is_control() && c != '\n')
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// It escapes as JSON does, so JSON keeps its meaning.
pub(crate) fn inert(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        let _ = if is_live(c) && c != '\t' {
            write!(shown, "\\u{:04x}", u32::from(c))
        } else {
            shown.write_char(c)
        };
    }
    shown
}

/// Prints a line to standard output. If nobody reads it any more, the process ends.
pub(crate) fn print(line: impl Display) -> Result<()> {
    const AS_IF_BY_SIGPIPE: i32 = 141;
    match writeln!(io::stdout(), "{}", inert(line)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            std::process::exit(AS_IF_BY_SIGPIPE)
        }
        printed => printed.map_err(crate::failed("printing")),
    }
}

pub(crate) fn note(text: impl Display) {
    say(Style::new().bold(), text);
}

pub(crate) fn error(error: &Error) {
    say(AnsiColor::Red.on_default().bold(), error);
}

/// The stream drops the style under `NO_COLOR`, and off a terminal.
fn say(style: Style, text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{style}cagekit:{style:#} {}", inert(text));
}
