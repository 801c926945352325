//! Decodes a file's bytes with encoding_rs, and keeps track of where in the file the text lies.

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE};

use crate::text::quoted;
use crate::{Error, Result};

/// Stands for a malformed sequence in decoded text. No UTF-8 has this byte, so no search finds it.
pub(crate) const MALFORMED: u8 = 0xff;

/// How many bytes at a file's start [`declared`] needs.
pub(crate) const MARK_BYTES: usize = 4;

/// The cure for text that is in an unknown encoding.
pub(crate) const NAME_THE_ENCODING: &str =
    "pass `encoding`, such as utf-8, windows-1252, shift_jis or utf-16le";

/// The most bytes that are decoded in one step.
const MAX_STEP: usize = 4096;

/// A step gives less than this many bytes of text for each byte that it reads.
const MAX_GROWTH: usize = 8;

/// The encoding that a WHATWG label names.
pub(crate) fn for_label(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid_argument(
            format!("the `encoding` {} is not supported", quoted(label)),
            "use a WHATWG label, such as utf-8, windows-1252, shift_jis, gbk, euc-kr or utf-16le",
        )
    })
}

/// The encoding of a file's byte-order mark, or else the one that the caller named.
pub(crate) fn declared(
    bytes: &[u8],
    named: Option<&'static Encoding>,
) -> Option<&'static Encoding> {
    match Encoding::for_bom(bytes) {
        Some((marked, _)) if !has_utf32_mark(bytes) => Some(marked),
        _ => named,
    }
}

/// encoding_rs has no UTF-32, and would take its little-endian mark for UTF-16's.
pub(crate) fn has_utf32_mark(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\xff\xfe\0\0") || bytes.starts_with(b"\0\0\xfe\xff")
}

pub(crate) fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

/// The bytes for `text`, unless they would be read back as other text.
pub(crate) fn encode(text: &str, encoding: &'static Encoding) -> Option<Vec<u8>> {
    // encoding_rs only decodes UTF-16.
    if encoding == UTF_16LE {
        return Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
    }
    if encoding == UTF_16BE {
        return Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    }
    // An encoder writes `&#233;` for a character that it lacks, and Shift_JIS's turns ¥ into \.
    let (bytes, _, _) = encoding.encode(text);
    let read_back = encoding.decode_without_bom_handling_and_without_replacement(&bytes)?;
    if read_back == text { Some(bytes.to_vec()) } else { None }
}

/// The text as UTF-8, with [`MALFORMED`] for each malformed sequence. A byte-order mark stays.
pub(crate) fn decode(bytes: &[u8], encoding: &'static Encoding) -> Vec<u8> {
    let mut cursor = TextCursor::new(bytes, encoding);
    let mut text = Vec::with_capacity(bytes.len());
    while !cursor.is_at_end() {
        text.extend_from_slice(cursor.step(MAX_STEP));
    }
    text
}

/// Moves forward through a file's bytes and through the text that [`decode`] gives for them.
pub(crate) struct TextCursor<'a> {
    bytes: &'a [u8],
    decoder: Decoder,
    byte_offset: usize,
    text_offset: usize,
    /// The text of the last step.
    buffer: Vec<u8>,
}

impl<'a> TextCursor<'a> {
    pub(crate) fn new(bytes: &'a [u8], encoding: &'static Encoding) -> Self {
        Self {
            bytes,
            decoder: encoding.new_decoder_without_bom_handling(),
            byte_offset: 0,
            text_offset: 0,
            buffer: vec![0; MAX_STEP * MAX_GROWTH],
        }
    }

    pub(crate) fn byte_offset(&self) -> usize {
        self.byte_offset
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.byte_offset == self.bytes.len()
    }

    /// The text of the next character, or nothing at the end.
    pub(crate) fn next_character(&mut self) -> &[u8] {
        let mut length = 0;
        while length == 0 && !self.is_at_end() {
            length = self.step(1).len();
        }
        &self.buffer[..length]
    }

    /// Moves to an offset in the text, and gives the same place as an offset in the bytes. There is
    /// none between two characters that the encoding writes as one, as Big5 does with a few.
    pub(crate) fn seek(&mut self, text_offset: usize) -> Option<usize> {
        while self.text_offset < text_offset && !self.is_at_end() {
            // The steps shrink as the place nears, so that none can pass it.
            let distance = text_offset - self.text_offset;
            self.step((distance / MAX_GROWTH).clamp(1, MAX_STEP));
        }
        (self.text_offset == text_offset).then_some(self.byte_offset)
    }

    /// Decodes up to `count` bytes, and stops after a malformed sequence.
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
                // The decoder holds on to those bytes. A new one takes them a step at a time.
                self.byte_offset -= usize::from(read_ahead);
                self.decoder = self.decoder.encoding().new_decoder_without_bom_handling();
            }
        }
        self.text_offset += written;
        &self.buffer[..written]
    }
}
