//! Edits of a file that has no byte-order mark, and whose encoding the caller has not named.
//!
//! Valid UTF-8 is UTF-8. For any other file no encoding is guessed. The edit goes ahead only if its
//! result is the same in all of them, or if finding the old text shows which one the caller means.

use encoding_rs::mem::is_str_latin1;
use encoding_rs::{
    BIG5, EUC_KR, Encoding, GB18030, ISO_2022_JP, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE,
    WINDOWS_1252,
};
use memchr::memmem;

use super::matching::Pattern;
use super::{Edit, Refusal};
use crate::files::encoding::{self, MALFORMED, TextCursor};

const NOT_FOUND: Refusal = Refusal::NeedsEncoding("is not UTF-8, and does not have that text");
const UNKNOWN_BYTES: Refusal =
    Refusal::NeedsEncoding("is not UTF-8, so the bytes for the new text are unknown");
const MAYBE_PART_OF_A_CHARACTER: Refusal =
    Refusal::NeedsEncoding("has that text where it may be a part of another character");

/// The encodings in which a character's later bytes can be those of ASCII or Latin-1.
fn multi_byte_encodings() -> [&'static Encoding; 4] {
    [SHIFT_JIS, GB18030, BIG5, EUC_KR]
}

/// An encoding in which this edit is right.
pub(super) fn encoding_for(bytes: &[u8], edit: Edit<'_>) -> Result<&'static Encoding, Refusal> {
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
        // It reads each byte as one character, and so can join no two.
        return Ok(WINDOWS_1252);
    }
    refuse_multi_byte(bytes, edit.old)?;
    shown_by_old_text(bytes, edit)
}

/// If UTF-16 with no mark is read a byte at a time, a single character is found in it, beside a NUL.
fn refuse_utf16(bytes: &[u8], old: &str) -> Result<(), Refusal> {
    if let Some(byte) = latin1_byte(old)
        && bytes.windows(2).any(|pair| pair == [byte, 0] || pair == [0, byte])
    {
        return Err(MAYBE_PART_OF_A_CHARACTER);
    }
    let has_it_as = |encoding| has(&encoding::decode(bytes, encoding), old);
    if !has(bytes, old) && [UTF_16LE, UTF_16BE].into_iter().any(has_it_as) {
        return Err(Refusal::NeedsEncoding("has that text only as UTF-16"));
    }
    Ok(())
}

/// ISO-2022-JP is valid UTF-8 too, but after these sequences its bytes are halves of characters.
fn has_iso_2022_shifts(bytes: &[u8]) -> bool {
    let is_in_file = |shift: &&[u8; 3]| memmem::find(bytes, *shift).is_some();
    bytes.is_ascii() && [b"\x1b$B", b"\x1b$@", b"\x1b(I"].iter().any(is_in_file)
}

/// ASCII has the same bytes everywhere. But `encodings` also use such bytes inside other characters,
/// so each must find the old text in the same places.
fn check_ascii_edit(
    bytes: &[u8],
    edit: Edit<'_>,
    encodings: &[&'static Encoding],
) -> Result<(), Refusal> {
    let in_bytes = Pattern::new(bytes, edit.old);
    if in_bytes.places().next().is_none() {
        return Err(NOT_FOUND);
    }
    if !edit.new.is_ascii() {
        return Err(UNKNOWN_BYTES);
    }
    for &encoding in encodings {
        let text = encoding::decode(bytes, encoding);
        let in_text = Pattern::new(&text, edit.old);
        let mut cursor = TextCursor::new(bytes, encoding);
        let ends = in_text.places().map(|place| cursor.seek(place.end));
        if !ends.eq(in_bytes.places().map(|place| Some(place.end))) {
            return Err(MAYBE_PART_OF_A_CHARACTER);
        }
    }
    Ok(())
}

/// Finding the old text proves nothing if a multi-byte encoding has it too. Nor does finding one
/// byte, in a file that is sound in such an encoding and has bytes beyond ASCII side by side.
fn refuse_multi_byte(bytes: &[u8], old: &str) -> Result<(), Refusal> {
    let may_be_half = latin1_byte(old).is_some_and(|byte| bytes.contains(&byte))
        && bytes.windows(2).any(|pair| !pair[0].is_ascii() && !pair[1].is_ascii());
    for encoding in multi_byte_encodings() {
        let text = encoding::decode(bytes, encoding);
        if has(&text, old) {
            return Err(Refusal::NeedsEncoding("is not UTF-8, and may be in several encodings"));
        }
        if may_be_half && !text.contains(&MALFORMED) {
            return Err(MAYBE_PART_OF_A_CHARACTER);
        }
    }
    Ok(())
}

/// Old text beyond ASCII has other bytes in UTF-8 than in Latin-1, so the file has it in one only.
fn shown_by_old_text(bytes: &[u8], edit: Edit<'_>) -> Result<&'static Encoding, Refusal> {
    let is_there_as_utf8 = has(bytes, edit.old);
    let latin1_text = encoding::decode(bytes, WINDOWS_1252);
    let as_latin1 = Pattern::new(&latin1_text, edit.old);
    let mut cursor = TextCursor::new(bytes, WINDOWS_1252);
    let mut is_there_as_latin1 = false;
    let mut splits_utf8 = false;
    for place in as_latin1.places() {
        let mut is_inside =
            |offset| cursor.seek(offset).is_some_and(|at| is_inside_utf8(bytes, at));
        if is_inside(place.start) || is_inside(place.end) {
            splits_utf8 = true;
        } else {
            is_there_as_latin1 = true;
        }
    }
    match (is_there_as_utf8, is_there_as_latin1) {
        (true, false) => Ok(UTF_8),
        (true, true) => Err(Refusal::NeedsEncoding("has that text both as UTF-8 and as Latin-1")),
        (false, _) if splits_utf8 => Err(MAYBE_PART_OF_A_CHARACTER),
        (false, false) => Err(NOT_FOUND),
        // Latin-1's relatives have other bytes than Windows-1252 for the rest, such as €.
        (false, true) if !is_str_latin1(edit.old) => Err(MAYBE_PART_OF_A_CHARACTER),
        (false, true) if !is_str_latin1(edit.new) => Err(UNKNOWN_BYTES),
        (false, true) => Ok(WINDOWS_1252),
    }
}

/// The byte for `text`, if that is a single character of Latin-1.
fn latin1_byte(text: &str) -> Option<u8> {
    u8::try_from(text.parse::<char>().ok()?).ok()
}

fn has(text: &[u8], old: &str) -> bool {
    Pattern::new(text, old).places().next().is_some()
}

/// Whether `offset` lies between two bytes of a valid UTF-8 character.
fn is_inside_utf8(bytes: &[u8], offset: usize) -> bool {
    const MAX_LENGTH: usize = 4;
    (offset.saturating_sub(MAX_LENGTH - 1)..offset).any(|start| {
        let window = &bytes[start..bytes.len().min(start + MAX_LENGTH)];
        let first = window.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
        first.is_some_and(|character| start + character.len_utf8() > offset)
    })
}
