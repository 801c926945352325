//! Turns a program's output into the text that a person would see on a terminal.
//!
//! Colours and other escape sequences are dropped, and what the program drew over is gone, so a
//! progress bar leaves only its last state. `vte` parses the bytes, `escapes` acts on the control
//! sequences, and `grid` holds the lines that the cursor can still reach. A terminal emulator from a
//! library would not do, because it turns the tabs in a command's output into spaces.

mod escapes;
mod grid;

use std::fmt;

use self::grid::Grid;
use crate::HeadAndTail;

/// The size of the terminal that the model's processes get.
pub const TERMINAL_COLUMNS: u16 = 200;
/// The terminal's height, which is also how far back the cursor can reach in any output.
pub const TERMINAL_ROWS: u16 = 50;

/// Ends any escape sequence that is under way.
const CANCEL: &[u8] = b"\x18";

/// The most bytes that one escape sequence may hide.
const MAX_SEQUENCE_BYTES: usize = 64 * 1024;

/// A terminal's screen and its scrollback, in bounded memory.
pub struct Screen {
    parser: Box<vte::Parser>,
    grid: Grid,
    /// How many bytes have arrived since the last one that was shown.
    hidden_bytes: usize,
}

impl Screen {
    /// Creates a screen for output that was not written for a terminal of a known size. Lines keep
    /// their length and their tabs. At most `limit` bytes are kept, from the start and the end.
    pub fn for_pipe(limit: u64) -> Self {
        Self::new(Grid::new(false, limit))
    }

    /// Creates a screen for a terminal of [`TERMINAL_COLUMNS`] by [`TERMINAL_ROWS`].
    pub fn for_terminal(limit: u64) -> Self {
        Self::new(Grid::new(true, limit))
    }

    fn new(grid: Grid) -> Self {
        Self { parser: Box::default(), grid, hidden_bytes: 0 }
    }

    /// Draws the next chunk of output.
    pub fn draw(&mut self, chunk: &[u8]) {
        // A sequence ends with its line. Otherwise a stray escape in binary data would hide all the
        // output after it.
        for line in chunk.split_inclusive(|&byte| byte == b'\n') {
            let content = line.strip_suffix(b"\n");
            let printed_before = self.grid.printed_count;
            self.parser.advance(&mut self.grid, content.unwrap_or(line));

            let has_printed = self.grid.printed_count != printed_before;
            self.hidden_bytes = if has_printed { 0 } else { self.hidden_bytes + line.len() };
            if content.is_some() || self.hidden_bytes > MAX_SEQUENCE_BYTES {
                self.parser.advance(&mut self.grid, CANCEL);
                self.hidden_bytes = 0;
            }
            if content.is_some() {
                self.grid.line_feed();
            }
        }
    }

    /// Draws `text` on lines of its own.
    pub fn draw_lines(&mut self, text: &str) {
        if self.grid.cursor.column > 0 {
            self.draw(b"\n");
        }
        self.draw(text.trim_end_matches('\n').as_bytes());
        self.draw(b"\n");
    }

    /// Returns the lines that have changed since the last call, and whether their middle was cut.
    /// A program that uses the whole screen gives all of it.
    pub fn take_text(&mut self) -> (String, bool) {
        let (mut text, is_cut) = self.grid.take_unread().into_text();
        if std::mem::take(&mut self.grid.has_erased_unread) {
            text.insert_str(0, "[The program cleared the screen.]\n");
        }
        (text, is_cut)
    }
}

impl fmt::Debug for Screen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Screen").finish_non_exhaustive()
    }
}

/// Returns what a person would see of a piece of output.
pub fn render(output: &str) -> String {
    // Moving the cursor adds spaces, so the text can be longer than the output.
    let mut screen = Screen::for_pipe(output.len() as u64 * 4 + 4096);
    screen.draw(output.as_bytes());
    screen.take_text().0
}

/// Output that is kept until it is read: exactly for a program, or as it is shown for a model.
#[derive(Debug)]
pub enum KeptOutput {
    /// The bytes as they were written.
    Exact(HeadAndTail),
    /// The text as a terminal shows it.
    Shown(Screen),
}

impl KeptOutput {
    /// Adds the next chunk.
    pub fn keep(&mut self, chunk: &[u8]) {
        match self {
            Self::Exact(bytes) => bytes.keep(chunk),
            Self::Shown(screen) => screen.draw(chunk),
        }
    }

    /// Whether the text that has not been taken yet has `part`.
    pub fn contains(&self, part: &str) -> bool {
        let unread = match self {
            Self::Exact(bytes) => bytes.clone(),
            Self::Shown(screen) => screen.grid.clone().take_unread(),
        };
        unread.into_text().0.contains(part)
    }

    /// Returns the text since the last call, and whether its middle was cut.
    pub fn take_text(&mut self) -> (String, bool) {
        match self {
            Self::Exact(bytes) => bytes.take().into_text(),
            Self::Shown(screen) => screen.take_text(),
        }
    }
}
