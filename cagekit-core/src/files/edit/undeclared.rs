//! Edits of a file that has no byte-order mark, and whose encoding the caller has not named.
//!
//! A file that is valid UTF-8 is treated as UTF-8. For any other file, the encoding is never
//! guessed. The edit goes ahead only if its result is the same in every likely encoding, or if the
//! bytes that match the old text show which encoding the caller means.

use encoding_rs::mem::is_str_latin1;
use encoding_rs::{
    BIG5, EUC_KR, Encoding, GB18030, ISO_2022_JP, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE,
    WINDOWS_1252,
};
use memchr::memmem;

use super::matching::Pattern;
use super::{Edit, EditError};
use crate::files::encoding::{self, MALFORMED, TextCursor};

const NOT_FOUND: EditError = EditError::NeedsEncoding("is not UTF-8, and does not have that text");
const UNKNOWN_BYTES: EditError =
    EditError::NeedsEncoding("is not UTF-8, so the bytes for the new text are unknown");
const MAYBE_PART_OF_A_CHARACTER: EditError =
    EditError::NeedsEncoding("has that text where it may be a part of another character");

/// The encodings in which the trailing bytes of a character can look like ASCII or Latin-1.
fn multi_byte_encodings() -> [&'static Encoding; 4] {
    [SHIFT_JIS, GB18030, BIG5, EUC_KR]
}

/// Returns an encoding in which `edit` is certain to give the right bytes, or fails if there is
/// none.
pub(super) fn encoding_for(bytes: &[u8], edit: Edit<'_>) -> Result<&'static Encoding, EditError> {
    if bytes.contains(&0) {
        refuse_utf16(bytes, edit.old)?;
    }
    if has_iso_2022_shifts(bytes) {
        check_ascii_edit(bytes, edit, &[ISO_2022_JP])?;
        return Ok(UTF_8);
    }
    if str::from_utf8(bytes).is_ok() {
        return Ok(UTF_8);
    }
    if edit.old.is_ascii() {
        check_ascii_edit(bytes, edit, &multi_byte_encodings())?;
        // Windows-1252 decodes each byte as one character, so it never joins two bytes.
        return Ok(WINDOWS_1252);
    }
    refuse_multi_byte(bytes, edit.old)?;
    infer_from_old_text(bytes, edit)
}

/// Fails if the file may be UTF-16 without a byte-order mark, and that could affect the edit.
fn refuse_utf16(bytes: &[u8], old: &str) -> Result<(), EditError> {
    // A search by bytes finds a single character in UTF-16 too, where it is next to a NUL.
    if let Some(byte) = latin1_byte(old)
        && bytes.windows(2).any(|pair| pair == [byte, 0] || pair == [0, byte])
    {
        return Err(MAYBE_PART_OF_A_CHARACTER);
    }

    let occurs_in = |encoding| contains_text(&encoding::decode(bytes, encoding), old);
    if !contains_text(bytes, old) && [UTF_16LE, UTF_16BE].into_iter().any(occurs_in) {
        return Err(EditError::NeedsEncoding("has that text only as UTF-16"));
    }
    Ok(())
}

/// Whether the file has the escape sequences of ISO-2022-JP. Such a file is valid UTF-8 too, but
/// the bytes after these sequences are halves of characters.
fn has_iso_2022_shifts(bytes: &[u8]) -> bool {
    let is_in_file = |shift: &&[u8; 3]| memmem::find(bytes, *shift).is_some();
    bytes.is_ascii() && [b"\x1b$B", b"\x1b$@", b"\x1b(I"].iter().any(is_in_file)
}

/// Checks that an edit can be made on the raw bytes, without knowing the encoding.
///
/// ASCII text has the same bytes in each of `encodings`, but they also use those bytes inside other
/// characters. So the new text must be ASCII, and every one of them must find the old text at the
/// same offsets.
fn check_ascii_edit(
    bytes: &[u8],
    edit: Edit<'_>,
    encodings: &[&'static Encoding],
) -> Result<(), EditError> {
    let byte_pattern = Pattern::new(bytes, edit.old);
    if byte_pattern.matches().next().is_none() {
        return Err(NOT_FOUND);
    }
    if !edit.new.is_ascii() {
        return Err(UNKNOWN_BYTES);
    }

    for &encoding in encodings {
        let text = encoding::decode(bytes, encoding);
        let text_pattern = Pattern::new(&text, edit.old);
        let mut cursor = TextCursor::new(bytes, encoding);
        let match_ends = text_pattern.matches().map(|range| cursor.seek(range.end));
        if !match_ends.eq(byte_pattern.matches().map(|range| Some(range.end))) {
            return Err(MAYBE_PART_OF_A_CHARACTER);
        }
    }
    Ok(())
}

/// Fails if the file may be in a multi-byte encoding, so that a match would not show its encoding.
///
/// That is so if the old text also occurs when the file is decoded in such an encoding. It is also
/// so if the old text is one Latin-1 byte, and the file is valid in such an encoding and has
/// adjacent non-ASCII bytes: the byte may then be half of a character.
fn refuse_multi_byte(bytes: &[u8], old: &str) -> Result<(), EditError> {
    let may_be_half_a_character = latin1_byte(old).is_some_and(|byte| bytes.contains(&byte))
        && bytes.windows(2).any(|pair| !pair[0].is_ascii() && !pair[1].is_ascii());
    for encoding in multi_byte_encodings() {
        let text = encoding::decode(bytes, encoding);
        if contains_text(&text, old) {
            return Err(EditError::NeedsEncoding("is not UTF-8, and may be in several encodings"));
        }
        if may_be_half_a_character && !text.contains(&MALFORMED) {
            return Err(MAYBE_PART_OF_A_CHARACTER);
        }
    }
    Ok(())
}

/// Chooses between UTF-8 and Latin-1, by which of them the old text occurs in. Text that is not
/// ASCII has different bytes in the two.
fn infer_from_old_text(bytes: &[u8], edit: Edit<'_>) -> Result<&'static Encoding, EditError> {
    let found_as_utf8 = contains_text(bytes, edit.old);
    let latin1_text = encoding::decode(bytes, WINDOWS_1252);
    let latin1_pattern = Pattern::new(&latin1_text, edit.old);
    let mut cursor = TextCursor::new(bytes, WINDOWS_1252);
    let mut found_as_latin1 = false;
    let mut splits_utf8_character = false;
    for range in latin1_pattern.matches() {
        let mut is_inside =
            |offset| cursor.seek(offset).is_some_and(|at| is_inside_utf8(bytes, at));
        if is_inside(range.start) || is_inside(range.end) {
            splits_utf8_character = true;
        } else {
            found_as_latin1 = true;
        }
    }

    match (found_as_utf8, found_as_latin1) {
        (true, false) => Ok(UTF_8),
        (true, true) => Err(EditError::NeedsEncoding("has that text both as UTF-8 and as Latin-1")),
        (false, _) if splits_utf8_character => Err(MAYBE_PART_OF_A_CHARACTER),
        (false, false) => Err(NOT_FOUND),
        // Outside Latin-1, related encodings disagree with Windows-1252, for example on the byte
        // for €.
        (false, true) if !is_str_latin1(edit.old) => Err(MAYBE_PART_OF_A_CHARACTER),
        (false, true) if !is_str_latin1(edit.new) => Err(UNKNOWN_BYTES),
        (false, true) => Ok(WINDOWS_1252),
    }
}

/// Returns the byte for `text`, if that is a single Latin-1 character.
fn latin1_byte(text: &str) -> Option<u8> {
    u8::try_from(text.parse::<char>().ok()?).ok()
}

fn contains_text(text: &[u8], old: &str) -> bool {
    Pattern::new(text, old).matches().next().is_some()
}

/// Whether `offset` lies between two bytes of one valid UTF-8 character.
fn is_inside_utf8(bytes: &[u8], offset: usize) -> bool {
    const MAX_UTF8_CHAR_BYTES: usize = 4;
    (offset.saturating_sub(MAX_UTF8_CHAR_BYTES - 1)..offset).any(|start| {
        let window = &bytes[start..bytes.len().min(start + MAX_UTF8_CHAR_BYTES)];
        let first = window.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
        first.is_some_and(|character| start + character.len_utf8() > offset)
    })
}
