//! Finds the old text in a decoded file, and gives the new text the line endings of each match.
//!
//! If the old text has only `\n`, each `\n` matches whichever line ending the file has there. If
//! the old text has a `\r`, the caller means particular line endings, so it is matched literally.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;

/// The old text, and the file's text in which to find it.
pub(super) struct Pattern<'a> {
    text: &'a [u8],
    /// The text that is searched. It is `text`, with each CRLF shortened to LF if the line endings
    /// in `old` match both kinds.
    searched: Cow<'a, [u8]>,
    old: Cow<'a, str>,
    /// Whether `old` has a `\r` and occurs exactly as written. The new text is then used as written
    /// too.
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
                // The caller may have copied only some of the CRLFs exactly, so make them all CRLF.
                pattern.old = old.replace("\r\n", "\n").replace('\n', "\r\n").into();
            }
        } else if old.contains('\n') {
            pattern.searched = crlf_to_lf(text).into();
        }
        pattern
    }

    /// Returns the matching ranges of the text, in order and without overlaps.
    pub(super) fn matches(&self) -> impl Iterator<Item = Range<usize>> {
        let mut position = Position::default();
        memmem::find_iter(&self.searched, self.old.as_bytes()).map(move |start| {
            let end = start + self.old.len();
            let start_in_text = self.offset_in_text(&mut position, start);
            let end_in_text = self.offset_in_text(&mut position, end);
            start_in_text..end_in_text
        })
    }

    /// Whether there is a second match, even one that overlaps the first.
    pub(super) fn is_ambiguous(&self) -> bool {
        let old = self.old.as_bytes();
        memmem::find(&self.searched, old) != memmem::rfind(&self.searched, old)
    }

    /// Converts an offset in `searched` to the offset in `text`. Each call goes on from `position`,
    /// so offsets must not decrease.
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

/// One position, as an offset in each of the two forms of the text.
#[derive(Default)]
struct Position {
    in_searched: usize,
    in_text: usize,
}

fn crlf_to_lf(text: &[u8]) -> Vec<u8> {
    let mut shortened = Vec::with_capacity(text.len());
    let mut consumed = 0;
    for crlf in memmem::find_iter(text, b"\r\n") {
        shortened.extend_from_slice(&text[consumed..crlf]);
        consumed = crlf + 1;
    }
    shortened.extend_from_slice(&text[consumed..]);
    shortened
}

/// Chooses the line endings of the new text. The matches must be given in order.
pub(super) struct LineEndings<'a> {
    text: &'a [u8],
    new: &'a str,
    /// Whether the new text is used as written.
    is_literal: bool,
    /// The offset of the LF that was found last, or the text's length if there are no more. It is
    /// cached so that a long line with many matches is searched only once.
    next_lf: Option<usize>,
    /// The file's final line ending.
    last_line_ending: &'static str,
}

impl<'a> LineEndings<'a> {
    pub(super) fn new(pattern: &Pattern<'a>, new: &'a str) -> Self {
        let text = pattern.text;
        let last_line_ending =
            memchr::memrchr(b'\n', text).map_or("\n", |lf| line_ending_at(text, lf));
        let is_literal = pattern.is_literal || !new.contains('\n');
        Self { text, new, is_literal, next_lf: None, last_line_ending }
    }

    /// Returns the new text for the match at `range`.
    ///
    /// The LFs of the new text become the match's line endings in order, and any further LFs repeat
    /// the last one. If the match lies within one line, they all become that line's ending. A CRLF
    /// in the new text is kept.
    pub(super) fn replacement_at(&mut self, range: &Range<usize>) -> Cow<'a, str> {
        if self.is_literal {
            return self.new.into();
        }

        let mut line_ending = self.ending_of_line_at(range.start);
        let mut lfs_in_match = memchr::memchr_iter(b'\n', &self.text[range.clone()]);
        let mut replacement = String::with_capacity(self.new.len());
        for line in self.new.split_inclusive('\n') {
            if let Some(lf) = lfs_in_match.next() {
                line_ending = line_ending_at(self.text, range.start + lf);
            }
            match line.strip_suffix('\n') {
                Some(content) if !content.ends_with('\r') => {
                    replacement.push_str(content);
                    replacement.push_str(line_ending);
                }
                _ => replacement.push_str(line),
            }
        }
        replacement.into()
    }

    /// Returns the ending of the line at `offset`. A last line that has none gets that of the line
    /// before it.
    fn ending_of_line_at(&mut self, offset: usize) -> &'static str {
        let lf = match self.next_lf {
            Some(lf) if lf >= offset => lf,
            _ => memchr::memchr(b'\n', &self.text[offset..])
                .map_or(self.text.len(), |distance| offset + distance),
        };
        self.next_lf = Some(lf);
        if lf < self.text.len() { line_ending_at(self.text, lf) } else { self.last_line_ending }
    }
}

/// Returns the line ending whose LF is at the offset `lf`.
fn line_ending_at(text: &[u8], lf: usize) -> &'static str {
    if text[..lf].ends_with(b"\r") { "\r\n" } else { "\n" }
}
