//! Prints cagekit's own messages.
//!
//! A message may quote text that a sandbox chose, so everything is escaped before it is printed.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use cagekit::Result;
use clap::builder::styling::{AnsiColor, Style};
use rustix::process::Signal;

use crate::exit_code;
use crate::host::host_error;

/// Whether a character can control a terminal, or change the order in which it shows text.
fn needs_escape(c: char) -> bool {
    let is_control = c.is_control() && c != '\n' && c != '\t';
    // Bidirectional marks, embeddings, overrides and isolates, and line and paragraph separators.
    let changes_layout = matches!(
        c,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    is_control || changes_layout
}

/// Makes text safe to show on a terminal. The escapes are JSON's `\uXXXX`, so JSON keeps its
/// meaning.
pub(crate) fn escape(text: impl Display) -> String {
    let mut escaped = String::new();
    for c in text.to_string().chars() {
        if needs_escape(c) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Prints a line to standard output. If the reader has gone, exits as if killed by SIGPIPE.
pub(crate) fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", escape(line)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            std::process::exit(exit_code::killed_by(Signal::PIPE))
        }
        result => result.map_err(host_error("printing")),
    }
}

/// Prints a message to standard error.
pub(crate) fn note(text: impl Display) {
    print_to_stderr(Style::new().bold(), text);
}

/// Prints an error to standard error.
pub(crate) fn error(error: impl Display) {
    print_to_stderr(AnsiColor::Red.on_default().bold(), error);
}

/// anstream strips the style if `NO_COLOR` is set, or if standard error is not a terminal.
fn print_to_stderr(prefix_style: Style, text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{prefix_style}cagekit:{prefix_style:#} {}", escape(text));
}
