//! Exact replacement in a text file, in the file's own encoding and line ends.

use crate::text::quoted;
use crate::{Error, Files, Result};

const MAX_EDITED_BYTES: usize = 32 << 20;

/// A replacement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Edit<'a> {
    /// The text to find.
    pub old: &'a str,
    /// The text to put in its place.
    pub new: &'a str,
    /// Whether it may be there more than once.
    pub all: bool,
}

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16 {
        is_big_endian: bool,
    },
    /// Any other, whose bytes are kept by taking each for one character.
    Latin1,
}

impl Edit<'_> {
    /// Returns how many places were changed.
    #[doc(hidden)]
    pub async fn apply(self, files: Files<'_>, path: &str) -> Result<usize> {
        let refusal = |why: &str, cure: &str| {
            Error::invalid_argument(format!("{} {why}", quoted(path)), cure)
        };
        if self.old.is_empty() {
            return Err(Error::invalid_argument(
                "the text to replace is empty",
                "give some, or write the file",
            ));
        }
        let bytes = files.read_range(path, 0, MAX_EDITED_BYTES as u64 + 1).await?;
        let too_large = || refusal("is or would be larger than 32 MiB", "edit it with a command");
        let (text, encoding) =
            decode(Some(bytes).filter(|b| b.len() <= MAX_EDITED_BYTES).ok_or_else(too_large)?);

        let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
        let is_crlf = text.matches("\r\n").count() * 2 > text.matches('\n').count();
        let spellings = if is_crlf {
            [with_crlf(self.old), self.old.into()]
        } else {
            [self.old.into(), with_crlf(self.old)]
        };
        let Some((old, first)) = spellings.iter().find_map(|old| Some((old, text.find(old)?)))
        else {
            return Err(refusal(
                "does not have that text",
                "read it, and copy the text with its exact spaces",
            ));
        };
        // A second place may overlap the first.
        let is_ambiguous = text[text.ceil_char_boundary(first + 1)..].contains(old);
        let count = text.matches(old).count();
        if is_ambiguous && !self.all {
            let why = format!("has that text in {} places", count.max(2));
            return Err(refusal(
                &why,
                "add the lines around the one that is meant, or replace all",
            ));
        }
        let wants_crlf = if old.contains('\n') { old.contains("\r\n") } else { is_crlf };
        let new = if wants_crlf { with_crlf(self.new) } else { self.new.to_owned() };
        if count.saturating_mul(new.len()) > MAX_EDITED_BYTES {
            return Err(too_large());
        }
        let unencodable =
            || refusal("is not UTF-8, and cannot hold the new text", "convert it with iconv");
        files
            .write(path, encode(text.replace(old, &new), encoding).ok_or_else(unencodable)?)
            .await?;
        Ok(count)
    }
}

/// A byte-order mark stays in the text, and so in the file.
fn decode(bytes: Vec<u8>) -> (String, Encoding) {
    if let (pairs @ [mark @ ([0xff, 0xfe] | [0xfe, 0xff]), ..], []) = bytes.as_chunks() {
        let is_big_endian = mark[0] == 0xfe;
        let unit = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        if let Ok(text) = char::decode_utf16(pairs.iter().copied().map(unit)).collect() {
            return (text, Encoding::Utf16 { is_big_endian });
        }
    }
    match String::from_utf8(bytes) {
        Ok(text) => (text, Encoding::Utf8),
        Err(error) => {
            (error.as_bytes().iter().copied().map(char::from).collect(), Encoding::Latin1)
        }
    }
}

fn encode(text: String, encoding: Encoding) -> Option<Vec<u8>> {
    match encoding {
        Encoding::Utf8 => Some(text.into_bytes()),
        Encoding::Utf16 { is_big_endian } => {
            let pair = if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
            Some(text.encode_utf16().flat_map(pair).collect())
        }
        Encoding::Latin1 => text.chars().map(|character| character.try_into().ok()).collect(),
    }
}
