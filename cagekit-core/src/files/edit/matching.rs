//! Finds the old text in a decoded file, and gives the new text the line ends of each place.
//!
//! A caller who writes only `\n` means a line's end, whichever kind the file has there. One whose
//! old text has a `\r` is talking about line ends, and is taken literally.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;

/// The old text, and the file's text in which to find it.
pub(super) struct Pattern<'a> {
    text: &'a [u8],
    /// `text`, with each CRLF shortened to LF if a line end in `old` matches both.
    searched: Cow<'a, [u8]>,
    old: Cow<'a, str>,
    is_literal: bool,
}

impl<'a> Pattern<'a> {
    pub(super) fn new(text: &'a [u8], old: &'a str) -> Self {
        let mut pattern =
            Self { text, searched: Cow::Borrowed(text), old: old.into(), is_literal: false };
        if old.contains('\r') {
            if memmem::find(text, old.as_bytes()).is_some() {
                pattern.is_literal = true;
            } else {
                // The caller may have copied only some of the line ends exactly.
                pattern.old = old.replace("\r\n", "\n").replace('\n', "\r\n").into();
            }
        } else if old.contains('\n') {
            pattern.searched = with_lf(text).into();
        }
        pattern
    }

    /// The ranges of the text that match, in order. None overlaps another.
    pub(super) fn places(&self) -> impl Iterator<Item = Range<usize>> {
        let mut position = Position::default();
        memmem::find_iter(&self.searched, self.old.as_bytes()).map(move |start| {
            let end = start + self.old.len();
            self.offset_in_text(&mut position, start)..self.offset_in_text(&mut position, end)
        })
    }

    /// Whether there is a second place, even one that overlaps the first.
    pub(super) fn is_ambiguous(&self) -> bool {
        let old = self.old.as_bytes();
        memmem::find(&self.searched, old) != memmem::rfind(&self.searched, old)
    }

    fn offset_in_text(&self, position: &mut Position, offset: usize) -> usize {
        if self.searched.len() == self.text.len() {
            return offset;
        }
        while position.in_searched < offset {
            let is_crlf = self.text[position.in_text..].starts_with(b"\r\n");
            position.in_text += if is_crlf { 2 } else { 1 };
            position.in_searched += 1;
        }
        position.in_text
    }
}

/// One place, as an offset in each form of the text.
#[derive(Default)]
struct Position {
    in_searched: usize,
    in_text: usize,
}

fn with_lf(text: &[u8]) -> Vec<u8> {
    let mut shortened = Vec::with_capacity(text.len());
    let mut done = 0;
    for crlf in memmem::find_iter(text, b"\r\n") {
        shortened.extend_from_slice(&text[done..crlf]);
        done = crlf + 1;
    }
    shortened.extend_from_slice(&text[done..]);
    shortened
}

/// Chooses the line ends of the new text, for the places from first to last.
pub(super) struct LineEnds<'a> {
    text: &'a [u8],
    new: &'a str,
    is_literal: bool,
    /// The last LF that was looked up, or the text's length if there was no more. It is kept so
    /// that a long line with many places is searched only once.
    next_lf: Option<usize>,
    last_line_end: &'static str,
}

impl<'a> LineEnds<'a> {
    pub(super) fn new(pattern: &Pattern<'a>, new: &'a str) -> Self {
        let text = pattern.text;
        let last_line_end = memchr::memrchr(b'\n', text).map_or("\n", |lf| line_end_at(text, lf));
        let is_literal = pattern.is_literal || !new.contains('\n');
        Self { text, new, is_literal, next_lf: None, last_line_end }
    }

    /// The new text for a place. Its LFs become the place's line ends in order, and then repeat the
    /// last. A place within one line gives them that line's end. A CRLF in the new text stays.
    pub(super) fn replacement_at(&mut self, place: &Range<usize>) -> Cow<'a, str> {
        if self.is_literal {
            return self.new.into();
        }
        let mut line_end = self.end_of_line(place.start);
        let mut lfs_of_place = memchr::memchr_iter(b'\n', &self.text[place.clone()]);
        let mut replacement = String::with_capacity(self.new.len());
        for line in self.new.split_inclusive('\n') {
            if let Some(lf) = lfs_of_place.next() {
                line_end = line_end_at(self.text, place.start + lf);
            }
            match line.strip_suffix('\n') {
                Some(content) if !content.ends_with('\r') => {
                    replacement.push_str(content);
                    replacement.push_str(line_end);
                }
                _ => replacement.push_str(line),
            }
        }
        replacement.into()
    }

    /// How the line at `offset` ends. A last line with no end counts as the one before it.
    fn end_of_line(&mut self, offset: usize) -> &'static str {
        let lf = match self.next_lf {
            Some(lf) if lf >= offset => lf,
            _ => memchr::memchr(b'\n', &self.text[offset..])
                .map_or(self.text.len(), |distance| offset + distance),
        };
        self.next_lf = Some(lf);
        if lf < self.text.len() { line_end_at(self.text, lf) } else { self.last_line_end }
    }
}

fn line_end_at(text: &[u8], lf: usize) -> &'static str {
    if text[..lf].ends_with(b"\r") { "\r\n" } else { "\n" }
}
