//! Exact replacement in a text file.
//!
//! An edit never encodes a file again. It finds the old text in the decoded file, works out which
//! bytes each place stands for, and replaces only those. `places` finds the text and chooses the
//! line ends. `undeclared` decides what can be done when the encoding is not known.

mod matching;
mod undeclared;

use std::ops::Range;

use encoding_rs::{Encoding, ISO_2022_JP};

use self::matching::{LineEnds, Pattern};
use crate::files::encoding::{self, NAME_THE_ENCODING, TextCursor};
use crate::text::quoted;
use crate::{Error, Files, Result};

const MAX_EDITED_BYTES: usize = 32 << 20;

/// A replacement, for [`Files::edit_with`].
///
/// ```
/// let edit = cagekit_core::Edit::new("\\", "/").all().encoding("shift_jis");
/// assert_eq!(edit.encoding, Some("shift_jis"));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Edit<'a> {
    /// The text to find.
    pub old: &'a str,
    /// The text to put in its place.
    pub new: &'a str,
    /// Whether it may be there more than once.
    pub all: bool,
    /// The file's encoding, as a WHATWG label. A byte-order mark overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<&'a str>,
}

impl<'a> Edit<'a> {
    /// Replaces `old`, which must be in the file exactly once, by `new`.
    pub fn new(old: &'a str, new: &'a str) -> Self {
        Self { old, new, all: false, encoding: None }
    }

    /// Replaces it in every place.
    #[must_use]
    pub fn all(self) -> Self {
        Self { all: true, ..self }
    }

    /// Names the file's encoding with a WHATWG label, such as `shift_jis`.
    #[must_use]
    pub fn encoding(self, label: &'a str) -> Self {
        Self { encoding: Some(label), ..self }
    }

    /// Returns how many places were changed.
    #[doc(hidden)]
    pub async fn apply(self, files: Files<'_>, path: &str) -> Result<usize> {
        if self.old.is_empty() {
            return Err(Error::invalid_argument(
                "the text to replace is empty",
                "give some, or write the file",
            ));
        }
        let named = self.encoding.map(encoding::for_label).transpose()?;
        let bytes = files.read_range(path, 0, MAX_EDITED_BYTES as u64 + 1).await?;
        if bytes.len() > MAX_EDITED_BYTES {
            return Err(Refusal::TooLarge.into_error(path));
        }
        // Millions of places take seconds, and the runtime's other calls must not wait for that.
        let (old, new, all) = (self.old.to_owned(), self.new.to_owned(), self.all);
        let editing = tokio::task::spawn_blocking(move || {
            Edit { all, ..Edit::new(&old, &new) }.on_bytes(&bytes, named)
        });
        let stopped = |error| Error::exhausted(format!("the edit stopped: {error}"), "try again");
        let edited = editing.await.map_err(stopped)?.map_err(|refusal| refusal.into_error(path))?;
        if edited.count > 0 {
            files.write(path, edited.bytes).await?;
        }
        Ok(edited.count)
    }

    fn on_bytes(self, bytes: &[u8], named: Option<&'static Encoding>) -> Result<Edited, Refusal> {
        if encoding::has_utf32_mark(bytes) {
            return Err(Refusal::Utf32);
        }
        let encoding = match encoding::declared(bytes, named) {
            Some(encoding) => encoding,
            None => undeclared::encoding_for(bytes, self)?,
        };
        if encoding == ISO_2022_JP {
            return Err(Refusal::Stateful);
        }
        let text = encoding::decode(bytes, encoding);
        let pattern = Pattern::new(&text, self.old);
        match pattern.places().count() {
            0 => return Err(Refusal::NotFound),
            count if !self.all && pattern.is_ambiguous() => {
                return Err(Refusal::Ambiguous(count.max(2)));
            }
            _ => {}
        }

        let mut cursor = TextCursor::new(bytes, encoding);
        let mut line_ends = LineEnds::new(&pattern, self.new);
        let mut new_bytes = Splice::new(bytes);
        let mut new_text = Splice::new(&text);
        let mut count = 0;
        for place in pattern.places() {
            let replacement = line_ends.replacement_at(&place);
            if replacement.as_bytes() == &text[place.clone()] {
                continue;
            }
            let start = cursor.seek(place.start).ok_or(Refusal::ChangesNeighbours)?;
            let end = cursor.seek(place.end).ok_or(Refusal::ChangesNeighbours)?;
            let encoded = encoding::encode(&replacement, encoding)
                .ok_or_else(|| Refusal::unencodable(&replacement, encoding))?;
            new_bytes.replace(start..end, &encoded);
            new_text.replace(place, replacement.as_bytes());
            if new_bytes.inserted > MAX_EDITED_BYTES {
                return Err(Refusal::TooLarge);
            }
            count += 1;
        }
        // A stray lead byte could take the start of the new text as its trail byte.
        let bytes = new_bytes.finish();
        if encoding::decode(&bytes, encoding) != new_text.finish() {
            return Err(Refusal::ChangesNeighbours);
        }
        Ok(Edited { bytes, count })
    }
}

struct Edited {
    bytes: Vec<u8>,
    /// How many places were changed.
    count: usize,
}

/// A copy of some bytes, in which ranges are replaced from first to last.
struct Splice<'a> {
    original: &'a [u8],
    /// How much of the original has been copied or replaced.
    done: usize,
    inserted: usize,
    copy: Vec<u8>,
}

impl<'a> Splice<'a> {
    fn new(original: &'a [u8]) -> Self {
        Self { original, done: 0, inserted: 0, copy: Vec::with_capacity(original.len()) }
    }

    fn replace(&mut self, range: Range<usize>, replacement: &[u8]) {
        self.copy.extend_from_slice(&self.original[self.done..range.start]);
        self.copy.extend_from_slice(replacement);
        self.done = range.end;
        self.inserted += replacement.len();
    }

    fn finish(mut self) -> Vec<u8> {
        self.copy.extend_from_slice(&self.original[self.done..]);
        self.copy
    }
}

/// Why a file is left as it is.
enum Refusal {
    TooLarge,
    NotFound,
    /// The old text is in this many places.
    Ambiguous(usize),
    Unencodable(char, &'static Encoding),
    ChangesNeighbours,
    Stateful,
    Utf32,
    /// The result depends on the encoding, for this reason.
    NeedsEncoding(&'static str),
}

impl Refusal {
    fn unencodable(text: &str, encoding: &'static Encoding) -> Self {
        let is_missing = |c: &char| encoding::encode(&c.to_string(), encoding).is_none();
        Self::Unencodable(text.chars().find(is_missing).unwrap_or_default(), encoding)
    }

    fn into_error(self, path: &str) -> Error {
        const CONVERT: &str = "convert the file to UTF-8 with iconv";
        let (why, cure) = match self {
            Self::TooLarge => {
                ("is or would be larger than 32 MiB".to_owned(), "edit it with a command")
            }
            Self::NotFound => (
                "does not have that text".to_owned(),
                "read it, and copy the text with its exact spaces",
            ),
            Self::Ambiguous(count) => (
                format!("has that text in {count} places"),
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
            Self::Stateful => {
                ("has the `encoding` ISO-2022-JP, which cannot be edited".to_owned(), CONVERT)
            }
            Self::Utf32 => ("is UTF-32, an `encoding` that is not supported".to_owned(), CONVERT),
            Self::NeedsEncoding(why) => (why.to_owned(), NAME_THE_ENCODING),
        };
        Error::invalid_argument(format!("{} {why}", quoted(path)), cure)
    }
}
