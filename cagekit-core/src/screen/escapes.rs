//! Acts on the control characters and sequences that move the cursor or erase text. Every other
//! sequence changes nothing in plain text, and is dropped.

use vte::{Params, Perform};

use super::grid::{Cursor, Grid, ROWS};

const BACKSPACE: u8 = 0x08;
/// The private modes that switch to the alternate screen.
const ALTERNATE_SCREEN_MODES: [u16; 3] = [47, 1047, 1049];

impl Perform for Grid {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.put(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            // A terminal shows nothing for NUL, which would run the names from `find -print0` together.
            0 => self.put('\u{2400}'),
            BACKSPACE => self.cursor.column = self.cursor.column.saturating_sub(1),
            b'\t' => self.tab(),
            b'\r' => self.cursor.column = 0,
            // The parser takes these bytes for controls, but they are usually text that is not UTF-8.
            0x80.. => self.put(char::REPLACEMENT_CHARACTER),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        let Cursor { row, column } = self.cursor;
        match (intermediates, byte) {
            ([], b'7') => self.saved_cursor = self.cursor,
            ([], b'8') => self.cursor = self.saved_cursor,
            ([], b'D') => self.move_down_or_scroll(),
            ([], b'M') if row == self.scroll_region.start => self.scroll_down(row, 1),
            ([], b'M') => self.move_to(row.saturating_sub(1), column),
            ([], b'c') => {
                self.erase_screen();
                self.cursor = Cursor::default();
                self.scroll_region = 0..ROWS;
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, intermediates: &[u8], _: bool, action: char) {
        let mut numbers = parameters.iter().flatten().copied();
        if intermediates.is_empty() {
            let first = numbers.next().unwrap_or(0).into();
            self.apply_sequence(action, first, numbers.next().unwrap_or(0).into());
        } else if intermediates == b"?" && numbers.any(|n| ALTERNATE_SCREEN_MODES.contains(&n)) {
            match action {
                'h' => self.enter_alternate_screen(),
                'l' => self.leave_alternate_screen(),
                _ => {}
            }
        }
    }
}

impl Grid {
    /// Applies `ESC [ first ; second action`, as ECMA-48 defines it. A missing number is 0.
    fn apply_sequence(&mut self, action: char, first: usize, second: usize) {
        let Cursor { row, column } = self.cursor;
        let count = first.max(1);
        match action {
            'A' => self.move_to(row.saturating_sub(count), column),
            'B' => self.move_to(row + count, column),
            'C' => self.move_to(row, column + count),
            'D' => self.move_to(row, column.saturating_sub(count)),
            'E' => self.move_to(row + count, 0),
            'F' => self.move_to(row.saturating_sub(count), 0),
            'G' => self.move_to(row, count - 1),
            'd' => self.move_to(count - 1, column),
            'H' | 'f' => {
                if std::mem::take(&mut self.is_clear_pending) {
                    self.erase_screen();
                }
                self.move_to(count - 1, second.saturating_sub(1));
            }
            's' => self.saved_cursor = self.cursor,
            'u' => self.cursor = self.saved_cursor,

            'J' => self.erase_in_screen(first),
            'K' => self.erase_in_line(first),
            'X' => self.splice_line(column..column + count, count),
            'P' => self.splice_line(column..column + count, 0),
            '@' => self.splice_line(column..column, count),

            'L' => self.scroll_down(row, count),
            'M' => self.scroll_up(row, count),
            'S' => self.scroll_up(self.scroll_region.start, count),
            'T' => self.scroll_down(self.scroll_region.start, count),
            'r' => {
                let end = if second == 0 { ROWS } else { second.min(ROWS) };
                if count < end {
                    self.scroll_region = count - 1..end;
                    self.cursor = Cursor::default();
                }
            }
            _ => {}
        }
    }

    fn erase_in_line(&mut self, part: usize) {
        let column = self.cursor.column;
        match part {
            0 => self.splice_line(column..usize::MAX, 0),
            1 => self.splice_line(0..column + 1, column + 1),
            _ => self.splice_line(0..usize::MAX, 0),
        }
    }

    fn erase_in_screen(&mut self, part: usize) {
        let row = self.cursor.row;
        match part {
            0 => {
                self.erase_in_line(0);
                self.erase_rows(row + 1..ROWS);
            }
            1 => {
                self.erase_rows(0..row);
                self.erase_in_line(1);
            }
            2 if self.cursor == Cursor::default() => self.erase_screen(),
            // Many terminals keep a cleared screen in their scrollback, so the text stays unless the
            // program goes back to draw in its place.
            2 => self.is_clear_pending = true,
            _ => self.erase_scrollback(),
        }
    }
}
