//! Decodes a file's bytes with encoding_rs, and maps offsets in the text back to offsets in the
//! file.

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE};

use crate::text::quoted;
use crate::{Error, Result};

/// The byte that stands for a malformed sequence in decoded text. Valid UTF-8 never has this byte,
/// so no search matches it.
pub(crate) const MALFORMED: u8 = 0xff;

/// The cure for text that is in an unknown encoding.
pub(crate) const ENCODING_ADVICE: &str =
    "pass `encoding`, such as utf-8, windows-1252, shift_jis or utf-16le";

/// The most bytes that are decoded in one step.
const MAX_STEP_BYTES: usize = 4096;

/// A decoding step writes fewer than this many bytes of text for each byte that it reads.
const MAX_EXPANSION: usize = 8;

/// Returns the encoding that a WHATWG label names.
pub(crate) fn for_label(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid_argument(
            format!("the `encoding` {} is not supported", quoted(label)),
            "use a WHATWG label, such as utf-8, windows-1252, shift_jis, gbk, euc-kr or utf-16le",
        )
    })
}

/// Returns the encoding of a file's byte-order mark, or else the one that the caller named.
pub(crate) fn declared(
    bytes: &[u8],
    named_encoding: Option<&'static Encoding>,
) -> Option<&'static Encoding> {
    match Encoding::for_bom(bytes) {
        Some((bom_encoding, _)) if !has_utf32_bom(bytes) => Some(bom_encoding),
        _ => named_encoding,
    }
}

/// Whether a file starts with a UTF-32 byte-order mark. encoding_rs does not support UTF-32, and
/// would mistake its little-endian mark for that of UTF-16.
pub(crate) fn has_utf32_bom(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\xff\xfe\0\0") || bytes.starts_with(b"\0\0\xfe\xff")
}

pub(crate) fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

/// Encodes `text`. Returns `None` if the bytes would decode to a different text.
pub(crate) fn encode(text: &str, encoding: &'static Encoding) -> Option<Vec<u8>> {
    // encoding_rs can decode UTF-16, but cannot encode it.
    if encoding == UTF_16LE {
        return Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
    }
    if encoding == UTF_16BE {
        return Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    }

    // Check the round trip. An encoder writes `&#233;` for a character that it lacks, and the
    // Shift_JIS encoder turns ¥ into \.
    let (bytes, _, _) = encoding.encode(text);
    let read_back = encoding.decode_without_bom_handling_and_without_replacement(&bytes)?;
    if read_back == text { Some(bytes.to_vec()) } else { None }
}

/// Decodes `bytes` to UTF-8, with [`MALFORMED`] for each malformed sequence. A byte-order mark is
/// kept.
pub(crate) fn decode(bytes: &[u8], encoding: &'static Encoding) -> Vec<u8> {
    let mut cursor = TextCursor::new(bytes, encoding);
    let mut text = Vec::with_capacity(bytes.len());
    while !cursor.is_at_end() {
        text.extend_from_slice(cursor.step(MAX_STEP_BYTES));
    }
    text
}

/// A position that moves forward through a file's bytes and, in step, through the text that
/// [`decode`] returns for them.
pub(crate) struct TextCursor<'a> {
    bytes: &'a [u8],
    decoder: Decoder,
    byte_offset: usize,
    text_offset: usize,
    /// The text that the latest step decoded.
    buffer: Vec<u8>,
}

impl<'a> TextCursor<'a> {
    pub(crate) fn new(bytes: &'a [u8], encoding: &'static Encoding) -> Self {
        Self {
            bytes,
            decoder: encoding.new_decoder_without_bom_handling(),
            byte_offset: 0,
            text_offset: 0,
            buffer: vec![0; MAX_STEP_BYTES * MAX_EXPANSION],
        }
    }

    pub(crate) fn byte_offset(&self) -> usize {
        self.byte_offset
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.byte_offset == self.bytes.len()
    }

    /// Decodes the next character. Returns an empty slice at the end of the file.
    pub(crate) fn next_character(&mut self) -> &[u8] {
        let mut length = 0;
        while length == 0 && !self.is_at_end() {
            length = self.step(1).len();
        }
        &self.buffer[..length]
    }

    /// Moves to an offset in the text, and returns the matching offset in the bytes.
    ///
    /// Returns `None` if there is no such offset, as between two characters that the encoding
    /// writes as one. Big5 has a few such pairs.
    pub(crate) fn seek(&mut self, text_offset: usize) -> Option<usize> {
        while self.text_offset < text_offset && !self.is_at_end() {
            // Take smaller steps as the target nears, so that no step can pass it.
            let distance = text_offset - self.text_offset;
            self.step((distance / MAX_EXPANSION).clamp(1, MAX_STEP_BYTES));
        }
        (self.text_offset == text_offset).then_some(self.byte_offset)
    }

    /// Decodes up to `count` bytes, and returns their text. The step ends early after a malformed
    /// sequence.
    fn step(&mut self, count: usize) -> &[u8] {
        let end = self.bytes.len().min(self.byte_offset + count);
        let (result, read, mut written) = self.decoder.decode_to_utf8_without_replacement(
            &self.bytes[self.byte_offset..end],
            &mut self.buffer,
            end == self.bytes.len(),
        );
        self.byte_offset += read;

        if let DecoderResult::Malformed(_, read_ahead) = result {
            self.buffer[written] = MALFORMED;
            written += 1;
            if read_ahead > 0 {
                // The decoder has buffered the bytes that it read ahead, so the offsets are out of
                // step. Go back, and let a new decoder read those bytes again.
                self.byte_offset -= usize::from(read_ahead);
                self.decoder = self.decoder.encoding().new_decoder_without_bom_handling();
            }
        }
        self.text_offset += written;
        &self.buffer[..written]
    }
}
