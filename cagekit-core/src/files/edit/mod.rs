//! Exact replacement in a text file.
//!
//! An edit never re-encodes a whole file. It finds the old text in the decoded file, works out
//! which bytes each match stands for, and replaces only those bytes.
//!
//! - `matching` finds the old text, and chooses the line endings of the new text.
//! - `undeclared` decides which edits are safe when the file's encoding is not known.

mod matching;
mod undeclared;

use std::ops::Range;

use encoding_rs::{Encoding, ISO_2022_JP};

use self::matching::{LineEndings, Pattern};
use crate::files::encoding::{self, ENCODING_ADVICE, TextCursor};
use crate::text::quoted;
use crate::{Error, Files, Result};

/// The largest file that can be edited, and the most bytes that one edit can insert.
const MAX_EDITED_BYTES: usize = 32 << 20;
const MAX_REPORTED_LINES: usize = 8;

/// A replacement of exact text in a file, for [`Files::edit_with`].
///
/// # Example
///
/// ```
/// # use cagekit_core::{Edit, Files, Result};
/// async fn use_forward_slashes(files: Files<'_>) -> Result<usize> {
///     let edit = Edit::new("\\", "/").all().encoding("shift_jis");
///     files.edit_with("paths.txt", edit).await
/// }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Edit<'a> {
    /// The text to find.
    pub old: &'a str,
    /// The text to put in its place.
    pub new: &'a str,
    /// Whether to replace every occurrence. If not, `old` must occur exactly once.
    pub all: bool,
    /// The file's encoding, as a WHATWG label. A byte-order mark overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<&'a str>,
}

impl<'a> Edit<'a> {
    /// Replaces `old`, which must occur in the file exactly once, with `new`.
    pub fn new(old: &'a str, new: &'a str) -> Self {
        Self { old, new, all: false, encoding: None }
    }

    /// Replaces every occurrence.
    #[must_use]
    pub fn all(self) -> Self {
        Self { all: true, ..self }
    }

    /// Names the file's encoding with a WHATWG label, such as `shift_jis`.
    #[must_use]
    pub fn encoding(self, label: &'a str) -> Self {
        Self { encoding: Some(label), ..self }
    }

    /// Makes this one edit, and returns the number of replacements.
    #[doc(hidden)]
    pub async fn apply(self, files: Files<'_>, path: &str) -> Result<usize> {
        Ok(Self::apply_all(&[self], files, path).await?.iter().map(|report| report.count).sum())
    }

    /// Reads the file, makes the edits in order on the host, and writes it back. All the edits have
    /// the first one's encoding.
    #[doc(hidden)]
    pub async fn apply_all(
        edits: &[Self],
        files: Files<'_>,
        path: &str,
    ) -> Result<Vec<EditReport>> {
        if edits.iter().any(|edit| edit.old.is_empty()) {
            return Err(Error::invalid_argument(
                "the text to replace is empty",
                "give some, or write the file",
            ));
        }
        let label = edits.first().and_then(|edit| edit.encoding);
        let named_encoding = label.map(encoding::for_label).transpose()?;
        let mut bytes = files.read_range(path, 0, MAX_EDITED_BYTES as u64 + 1).await?;

        let mut reports = Vec::new();
        for (index, edit) in edits.iter().enumerate() {
            let subject = match edits.len() {
                1 => quoted(path),
                _ => format!("no edit was made, because at edit {} {}", index + 1, quoted(path)),
            };
            let result = edit.apply_on_a_thread(bytes, named_encoding).await?;
            let edited = result.map_err(|error| error.into_error(&subject))?;
            bytes = edited.bytes;
            reports.push(edited.report);
        }

        if reports.iter().any(|report| report.count > 0) {
            files.write(path, bytes).await?;
        }
        Ok(reports)
    }

    /// Millions of matches take seconds, so the work is kept from blocking other calls.
    async fn apply_on_a_thread(
        self,
        bytes: Vec<u8>,
        named_encoding: Option<&'static Encoding>,
    ) -> Result<Result<Edited, EditError>> {
        let old = self.old.to_owned();
        let new = self.new.to_owned();
        let all = self.all;
        let task = tokio::task::spawn_blocking(move || {
            Edit { all, ..Edit::new(&old, &new) }.apply_to_bytes(&bytes, named_encoding)
        });
        let stopped = |error| Error::exhausted(format!("the edit stopped: {error}"), "try again");
        task.await.map_err(stopped)
    }

    fn apply_to_bytes(
        self,
        bytes: &[u8],
        named_encoding: Option<&'static Encoding>,
    ) -> Result<Edited, EditError> {
        if bytes.len() > MAX_EDITED_BYTES {
            return Err(EditError::TooLarge);
        }
        if encoding::has_utf32_bom(bytes) {
            return Err(EditError::Utf32);
        }
        let encoding = match encoding::declared(bytes, named_encoding) {
            Some(encoding) => encoding,
            None => undeclared::encoding_for(bytes, self)?,
        };
        if encoding == ISO_2022_JP {
            return Err(EditError::StatefulEncoding);
        }

        let text = encoding::decode(bytes, encoding);
        let pattern = Pattern::new(&text, self.old);
        let match_count = pattern.matches().count();
        if match_count == 0 {
            return Err(EditError::NotFound(line_that_starts_like(&text, self.old)));
        }
        let first_matches = pattern.matches().take(MAX_REPORTED_LINES);
        let lines: Vec<usize> = first_matches.map(|range| line_at(&text, range.start)).collect();
        if !self.all && pattern.is_ambiguous() {
            // `matches` skips a match that overlaps the one before, as for `aa` in `aaa`, so the
            // count may be 1. An ambiguous pattern has at least two matches, so report that many.
            return Err(EditError::Ambiguous(match_count.max(2), lines));
        }

        let mut cursor = TextCursor::new(bytes, encoding);
        let mut line_endings = LineEndings::new(&pattern, self.new);
        let mut new_bytes = Splice::new(bytes);
        let mut new_text = Splice::new(&text);
        let mut count = 0;
        for range in pattern.matches() {
            let replacement = line_endings.replacement_at(&range);
            if replacement.as_bytes() == &text[range.clone()] {
                continue;
            }
            let start = cursor.seek(range.start).ok_or(EditError::ChangesNeighbours)?;
            let end = cursor.seek(range.end).ok_or(EditError::ChangesNeighbours)?;
            let encoded = encoding::encode(&replacement, encoding)
                .ok_or_else(|| EditError::unencodable(&replacement, encoding))?;
            new_bytes.replace(start..end, &encoded);
            new_text.replace(range, replacement.as_bytes());
            if new_bytes.inserted_bytes > MAX_EDITED_BYTES {
                return Err(EditError::TooLarge);
            }
            count += 1;
        }

        // Check that the result decodes to the intended text. In a multi-byte encoding, a stray
        // lead byte before a match could join the first byte of the new text into one character.
        let bytes = new_bytes.finish();
        if encoding::decode(&bytes, encoding) != new_text.finish() {
            return Err(EditError::ChangesNeighbours);
        }
        Ok(Edited { bytes, report: EditReport { count, lines } })
    }
}

/// Returns the number of the line that has the byte at `offset`.
fn line_at(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset]).count() + 1
}

/// Finds the one line that has the first line of `old`, whatever the spaces around it.
fn line_that_starts_like(text: &[u8], old: &str) -> Option<usize> {
    let first_line = old.trim_start().lines().next()?.trim_end();
    let mut offsets = memchr::memmem::find_iter(text, first_line.as_bytes());
    let offset = offsets.next()?;
    if offsets.next().is_some() { None } else { Some(line_at(text, offset)) }
}

/// What one edit changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EditReport {
    /// The number of replacements.
    pub count: usize,
    /// The lines at which the first few matches began.
    pub lines: Vec<usize>,
}

/// Names some lines, as in `lines 3, 9, ...` when there are `count` in all.
pub(crate) fn describe_lines(lines: &[usize], count: usize) -> String {
    let numbers: Vec<String> = lines.iter().map(usize::to_string).collect();
    let plural = if lines.len() > 1 { "s" } else { "" };
    let more = if count > MAX_REPORTED_LINES { ", ..." } else { "" };
    format!("line{plural} {}{more}", numbers.join(", "))
}

/// A file's content after an edit.
struct Edited {
    bytes: Vec<u8>,
    report: EditReport,
}

/// A copy of some bytes, in which ranges are replaced from first to last.
struct Splice<'a> {
    original: &'a [u8],
    /// How much of the original has been copied or replaced.
    consumed: usize,
    /// The total length of the replacements so far.
    inserted_bytes: usize,
    copy: Vec<u8>,
}

impl<'a> Splice<'a> {
    fn new(original: &'a [u8]) -> Self {
        Self { original, consumed: 0, inserted_bytes: 0, copy: Vec::with_capacity(original.len()) }
    }

    fn replace(&mut self, range: Range<usize>, replacement: &[u8]) {
        self.copy.extend_from_slice(&self.original[self.consumed..range.start]);
        self.copy.extend_from_slice(replacement);
        self.consumed = range.end;
        self.inserted_bytes += replacement.len();
    }

    fn finish(mut self) -> Vec<u8> {
        self.copy.extend_from_slice(&self.original[self.consumed..]);
        self.copy
    }
}

/// Why an edit was refused. The file is then unchanged.
enum EditError {
    TooLarge,
    /// The old text is not there. Holds the line that has its first line, if one does.
    NotFound(Option<usize>),
    /// The old text occurs this many times, first at these lines.
    Ambiguous(usize, Vec<usize>),
    /// The new text has this character, which this encoding cannot represent.
    Unencodable(char, &'static Encoding),
    /// The edit would change how the bytes next to a match are decoded.
    ChangesNeighbours,
    /// The encoding is ISO-2022-JP, in which a byte's meaning depends on earlier escape sequences.
    StatefulEncoding,
    Utf32,
    /// The result depends on the encoding, which the caller must name. Holds the reason.
    NeedsEncoding(&'static str),
}

impl EditError {
    /// Makes the error for the first character of `text` that `encoding` cannot represent.
    fn unencodable(text: &str, encoding: &'static Encoding) -> Self {
        let is_missing = |c: &char| encoding::encode(&c.to_string(), encoding).is_none();
        Self::Unencodable(text.chars().find(is_missing).unwrap_or_default(), encoding)
    }

    /// `subject` names the file, and starts the message.
    fn into_error(self, subject: &str) -> Error {
        const CONVERT_ADVICE: &str = "convert the file to UTF-8 with iconv";
        let (reason, cure) = match self {
            Self::TooLarge => {
                ("is or would be larger than 32 MiB".to_owned(), "edit it with a command")
            }
            Self::NotFound(Some(line)) => (
                format!("does not have that text, though line {line} has its start"),
                "read from there, and copy the text with its exact spaces",
            ),
            Self::NotFound(None) => (
                "does not have that text".to_owned(),
                "read it, and copy the text with its exact spaces",
            ),
            Self::Ambiguous(count, lines) => (
                format!("has that text in {count} places ({})", describe_lines(&lines, count)),
                "add the lines around the one that is meant, or replace all",
            ),
            Self::Unencodable(character, encoding) => (
                format!("has the `encoding` {}, which cannot hold {character:?}", encoding.name()),
                "use another character, or convert the file to UTF-8 with iconv",
            ),
            Self::ChangesNeighbours => (
                "has bytes beside that text whose meaning the edit would change".to_owned(),
                "check `encoding`, or edit it with a command",
            ),
            Self::StatefulEncoding => (
                "has the `encoding` ISO-2022-JP, which cannot be edited".to_owned(),
                CONVERT_ADVICE,
            ),
            Self::Utf32 => {
                ("is UTF-32, an `encoding` that is not supported".to_owned(), CONVERT_ADVICE)
            }
            Self::NeedsEncoding(reason) => (reason.to_owned(), ENCODING_ADVICE),
        };
        Error::invalid_argument(format!("{subject} {reason}"), cure)
    }
}
