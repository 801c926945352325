//! The lines on a screen, the cursor, and the text that has scrolled off unread.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::{TERMINAL_COLUMNS, TERMINAL_ROWS};
use crate::HeadAndTail;

pub(super) const ROWS: usize = TERMINAL_ROWS as usize;
/// The width at which a line from a pipe goes on in the next row, which bounds a row's memory.
const PIPE_COLUMNS: usize = 4096;
const TAB_WIDTH: usize = 8;

#[derive(Clone, Default)]
struct Line {
    cells: Vec<char>,
    /// Whether the line has changed since the text was last taken.
    is_unread: bool,
    /// Whether the line was too long for its row, and goes on in the next.
    is_wrapped: bool,
    /// Whether something was drawn over. The spaces at the line's end then only blank old text.
    is_redrawn: bool,
}

impl Line {
    fn text(&self) -> String {
        let mut text: String = self.cells.iter().collect();
        if self.is_redrawn && !self.is_wrapped {
            text.truncate(text.trim_end().len());
        }
        text
    }

    fn write_to(&self, output: &mut HeadAndTail) {
        output.keep(self.text().as_bytes());
        if !self.is_wrapped {
            output.keep(b"\n");
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cursor {
    pub(super) row: usize,
    pub(super) column: usize,
}

#[derive(Clone)]
pub(super) struct Grid {
    is_terminal: bool,
    /// Always [`ROWS`] lines.
    lines: VecDeque<Line>,
    pub(super) cursor: Cursor,
    pub(super) saved_cursor: Cursor,
    /// The rows that scroll.
    pub(super) scroll_region: Range<usize>,
    /// The ordinary screen, while a full-screen program uses the alternate one.
    main_screen: Option<(VecDeque<Line>, Cursor)>,
    /// Whether the program has asked to clear the screen, and has not yet moved back to draw over it.
    pub(super) is_clear_pending: bool,
    /// Whether the program has cleared a screen that nobody had read.
    pub(super) has_erased_unread: bool,
    scrollback: HeadAndTail,
    pub(super) printed_count: u64,
}

fn blank_lines() -> VecDeque<Line> {
    std::iter::repeat_with(Line::default).take(ROWS).collect()
}

impl Grid {
    pub(super) fn new(is_terminal: bool, limit: u64) -> Self {
        Self {
            is_terminal,
            lines: blank_lines(),
            cursor: Cursor::default(),
            saved_cursor: Cursor::default(),
            scroll_region: 0..ROWS,
            main_screen: None,
            is_clear_pending: false,
            has_erased_unread: false,
            scrollback: HeadAndTail::new(limit),
            printed_count: 0,
        }
    }

    fn columns(&self) -> usize {
        if self.is_terminal { TERMINAL_COLUMNS.into() } else { PIPE_COLUMNS }
    }

    fn current_line(&mut self) -> &mut Line {
        &mut self.lines[self.cursor.row]
    }

    pub(super) fn put(&mut self, character: char) {
        if self.cursor.column >= self.columns() {
            self.current_line().is_wrapped = true;
            self.cursor.column = 0;
            self.move_down_or_scroll();
        }
        let column = self.cursor.column;
        let line = self.current_line();
        line.is_unread = true;
        if let Some(cell) = line.cells.get_mut(column) {
            *cell = character;
            line.is_redrawn = true;
        } else {
            line.cells.resize(column, ' ');
            line.cells.push(character);
        }
        self.cursor.column += 1;
        self.is_clear_pending = false;
        self.printed_count = self.printed_count.wrapping_add(1);
    }

    pub(super) fn tab(&mut self) {
        let Cursor { row, column } = self.cursor;
        if self.is_terminal {
            self.move_to(row, (column / TAB_WIDTH + 1) * TAB_WIDTH);
        } else {
            self.put('\t');
        }
    }

    pub(super) fn line_feed(&mut self) {
        let line = self.current_line();
        line.is_wrapped = false;
        line.is_unread |= line.cells.is_empty();
        // A terminal's driver adds a carriage return, and a pipe has no driver.
        if !self.is_terminal {
            self.cursor.column = 0;
        }
        self.move_down_or_scroll();
    }

    pub(super) fn move_down_or_scroll(&mut self) {
        if self.cursor.row + 1 == self.scroll_region.end {
            self.scroll_up(self.scroll_region.start, 1);
        } else if self.cursor.row + 1 < ROWS {
            self.cursor.row += 1;
        }
    }

    pub(super) fn move_to(&mut self, row: usize, column: usize) {
        let row = row.min(ROWS - 1);
        // The cursor stays near the text, so that a few bytes cannot make thousands of spaces.
        let last_column = self.lines[row].cells.len().max(usize::from(TERMINAL_COLUMNS) - 1);
        self.cursor = Cursor { row, column: column.min(last_column) };
    }

    /// Removes lines at `row`, and adds as many at the bottom of the scroll region.
    pub(super) fn scroll_up(&mut self, row: usize, count: usize) {
        let end = self.scroll_region.end;
        for _ in 0..count.min(end.saturating_sub(row)) {
            let Some(line) = self.lines.remove(row) else { return };
            // A full-screen program on a terminal redraws what it needs. A pipe has only this copy.
            let has_scrollback = self.main_screen.is_none() || !self.is_terminal;
            if row == 0 && line.is_unread && has_scrollback {
                line.write_to(&mut self.scrollback);
            }
            let mut cells = line.cells;
            cells.clear();
            self.lines.insert(end - 1, Line { cells, ..Line::default() });
        }
    }

    /// Adds lines at `row`, and removes as many at the bottom of the scroll region.
    pub(super) fn scroll_down(&mut self, row: usize, count: usize) {
        let end = self.scroll_region.end;
        for _ in 0..count.min(end.saturating_sub(row)) {
            self.lines.remove(end - 1);
            self.lines.insert(row, Line::default());
        }
    }

    /// Replaces these columns of the cursor's line with `spaces` spaces.
    pub(super) fn splice_line(&mut self, columns: Range<usize>, spaces: usize) {
        let max_length = self.columns();
        let line = self.current_line();
        let length = line.cells.len();
        if columns.start >= length {
            return;
        }
        let spaces = if columns.end >= length { 0 } else { spaces.min(TERMINAL_COLUMNS.into()) };
        line.cells.splice(columns.start..columns.end.min(length), std::iter::repeat_n(' ', spaces));
        line.cells.truncate(max_length);
        line.is_unread = !line.cells.is_empty();
        line.is_wrapped = false;
        line.is_redrawn = true;
    }

    pub(super) fn erase_rows(&mut self, rows: Range<usize>) {
        for line in self.lines.range_mut(rows) {
            *line = Line::default();
        }
    }

    pub(super) fn erase_screen(&mut self) {
        let is_lost = |line: &Line| line.is_unread && !line.cells.is_empty();
        self.has_erased_unread |= self.main_screen.is_none() && self.lines.iter().any(is_lost);
        self.erase_rows(0..ROWS);
    }

    pub(super) fn erase_scrollback(&mut self) {
        self.scrollback.take();
    }

    pub(super) fn enter_alternate_screen(&mut self) {
        if self.main_screen.is_none() {
            self.main_screen = Some((mem::replace(&mut self.lines, blank_lines()), self.cursor));
        }
    }

    pub(super) fn leave_alternate_screen(&mut self) {
        if let Some((lines, cursor)) = self.main_screen.take() {
            self.lines = lines;
            self.cursor = cursor;
        }
    }

    pub(super) fn take_unread(&mut self) -> HeadAndTail {
        // What came before a full-screen program comes before its screen.
        if let Some((lines, cursor)) = &mut self.main_screen {
            flush_unread(lines, Some(cursor.row), &mut self.scrollback);
        }
        let cursor_row = self.main_screen.is_none().then_some(self.cursor.row);
        flush_unread(&mut self.lines, cursor_row, &mut self.scrollback);
        self.scrollback.take()
    }
}

/// Copies the lines from the first unread one to the cursor into `output`, and marks them read. With no
/// `cursor_row`, the lines are a full-screen program's, and are all copied if any has changed.
fn flush_unread(lines: &mut VecDeque<Line>, cursor_row: Option<usize>, output: &mut HeadAndTail) {
    let Some(first_unread) = lines.iter().position(|line| line.is_unread) else {
        return;
    };
    let last_with_text = lines.iter().rposition(|line| !line.cells.is_empty()).unwrap_or(0);
    let (first, last) = match cursor_row {
        Some(row) => (first_unread, last_with_text.max(row).max(first_unread)),
        None => (0, last_with_text),
    };

    for line in lines.range_mut(first..=last) {
        // Such a program fills its rows with spaces, up to the edge and beyond.
        if cursor_row.is_none() {
            line.is_redrawn = true;
            line.is_wrapped = false;
        }
    }
    for line in lines.range(first..last) {
        line.write_to(output);
    }
    output.keep(lines[last].text().as_bytes());
    for line in lines {
        line.is_unread = false;
    }
}
