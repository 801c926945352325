//! Random edits in many encodings, compared with a model. The model looks up each character's bytes
//! in a table, so it shares no decoder with the code under test.

use cagekit::Edit;
use fastrand::Rng;

use crate::support::*;

const SEED: u64 = 1;
const CASES: usize = 2000;

/// One character of a file, or a run of bytes that is invalid in the file's encoding.
struct Unit {
    /// `None` for invalid bytes.
    character: Option<char>,
    bytes: Vec<u8>,
}

/// An encoding, with the few characters that the test uses.
struct Charset {
    label: &'static str,
    /// The byte order mark, or nothing if the encoding has none.
    bom: &'static [u8],
    encode_ascii: fn(u8) -> Vec<u8>,
    /// Characters with their bytes. If a character is listed twice, an encoder writes the first
    /// form.
    non_ascii: &'static [(char, &'static [u8])],
    /// Bytes that are not valid in this encoding, if there are any.
    invalid_bytes: Option<&'static [u8]>,
}

/// The ASCII characters to pick from. Repeats make a character more likely.
const ASCII_ALPHABET: &str = "aab\\@1\n\n\n\r";

fn one_byte(byte: u8) -> Vec<u8> {
    vec![byte]
}

/// The encoded form of most of these characters contains a byte of `ASCII_ALPHABET`, so an edit
/// that matched bytes instead of characters would damage them.
#[rustfmt::skip]
const CHARSETS: &[Charset] = &[
    Charset { label: "utf-8", bom: b"\xef\xbb\xbf", encode_ascii: one_byte, invalid_bytes: Some(b"\xff"),
        non_ascii: &[('é', b"\xc3\xa9"), ('表', b"\xe8\xa1\xa8"), ('\u{fffd}', b"\xef\xbf\xbd")] },
    Charset { label: "windows-1252", bom: b"", encode_ascii: one_byte, invalid_bytes: None,
        non_ascii: &[('é', b"\xe9"), ('ü', b"\xfc"), ('€', b"\x80")] },
    Charset { label: "shift_jis", bom: b"", encode_ascii: one_byte, invalid_bytes: Some(b"\xff"),
        non_ascii: &[('表', b"\x95\x5c"), ('ｱ', b"\xb1"), ('≒', b"\x81\xe0"), ('≒', b"\x87\x90"), ('ァ', b"\x83\x40")] },
    Charset { label: "gb18030", bom: b"", encode_ascii: one_byte, invalid_bytes: Some(b"\xff"),
        non_ascii: &[('乗', b"\x81\x5c"), ('乤', b"\x81\x61"), ('\u{20000}', b"\x95\x32\x82\x36"), ('\u{81}', b"\x81\x30\x81\x31")] },
    Charset { label: "big5", bom: b"", encode_ascii: one_byte, invalid_bytes: Some(b"\xff"),
        non_ascii: &[('功', b"\xa5\x5c"), ('一', b"\xa4\x40"), ('十', b"\xa4\x51"), ('十', b"\xa2\xcc")] },
    Charset { label: "euc-kr", bom: b"", encode_ascii: one_byte, invalid_bytes: Some(b"\xff"),
        non_ascii: &[('가', b"\xb0\xa1"), ('갵', b"\x81\x61")] },
    Charset { label: "utf-16le", bom: b"\xff\xfe", encode_ascii: |byte| vec![byte, 0], invalid_bytes: Some(b"\x00\xdc"),
        non_ascii: &[('é', b"\xe9\x00"), ('慢', b"\x62\x61"), ('上', b"\x0a\x4e"), ('😀', b"\x3d\xd8\x00\xde")] },
    Charset { label: "utf-16be", bom: b"\xfe\xff", encode_ascii: |byte| vec![0, byte], invalid_bytes: Some(b"\xdc\x00"),
        non_ascii: &[('é', b"\x00\xe9"), ('慢', b"\x61\x62"), ('上', b"\x4e\x0a"), ('😀', b"\xd8\x3d\xde\x00")] },
];

impl Charset {
    /// Encodes a character, or returns `None` if the table does not have it.
    fn unit(&self, character: char) -> Option<Unit> {
        if character.is_ascii() {
            return Some(Unit {
                character: Some(character),
                bytes: (self.encode_ascii)(character as u8),
            });
        }
        let (_, bytes) = self.non_ascii.iter().find(|(known, _)| *known == character)?;
        Some(Unit { character: Some(character), bytes: bytes.to_vec() })
    }

    fn random_units(
        &self,
        random: &mut Rng,
        count: usize,
        invalid_bytes: Option<&[u8]>,
    ) -> Vec<Unit> {
        let mut units = Vec::new();
        for _ in 0..count {
            match (random.u8(..10), invalid_bytes) {
                (0, Some(bytes)) => units.push(Unit { character: None, bytes: bytes.to_vec() }),
                (1, _) => units.extend(['\r', '\n'].map(|end| self.unit(end).unwrap())),
                (2..=4, _) => {
                    let (character, bytes) = random.choice(self.non_ascii).unwrap();
                    units.push(Unit { character: Some(*character), bytes: bytes.to_vec() });
                }
                _ => {
                    let byte = ASCII_ALPHABET.as_bytes()[random.usize(..ASCII_ALPHABET.len())];
                    units.push(self.unit(byte.into()).unwrap());
                }
            }
        }
        units
    }
}

fn text_of(units: &[Unit]) -> String {
    units.iter().filter_map(|unit| unit.character).collect()
}

fn bytes_of(units: &[Unit]) -> Vec<u8> {
    units.iter().flat_map(|unit| unit.bytes.clone()).collect()
}

/// Returns the length of the line end that starts at `position`, if one does.
fn line_end(file: &[Unit], position: usize) -> Option<usize> {
    let character = |index: usize| file.get(index).and_then(|unit| unit.character);
    let follows_cr = position > 0 && character(position - 1) == Some('\r');
    match (character(position), character(position + 1)) {
        (Some('\r'), Some('\n')) => Some(2),
        (Some('\n'), _) if !follows_cr => Some(1),
        _ => None,
    }
}

/// If `old` matches at `position`, returns where the match ends.
fn match_at(file: &[Unit], mut position: usize, old: &str) -> Option<usize> {
    for character in old.chars() {
        if character == '\n' && !old.contains('\r') {
            position += line_end(file, position)?;
        } else if file.get(position)?.character == Some(character) {
            position += 1;
        } else {
            return None;
        }
    }
    Some(position)
}

/// Returns `new` with the line ends that docs/api.md promises for a match from `start` to `end`.
fn with_line_ends(file: &[Unit], start: usize, end: usize, new: &str) -> String {
    let mut all_line_ends = Vec::new();
    for position in 0..file.len() {
        if let Some(length) = line_end(file, position) {
            all_line_ends.push((position + length - 1, if length == 2 { "\r\n" } else { "\n" }));
        }
    }

    let mut ends: Vec<_> =
        all_line_ends.iter().filter(|(lf, _)| (start..end).contains(lf)).collect();
    if ends.is_empty() {
        ends.extend(all_line_ends.iter().find(|(lf, _)| *lf >= start).or(all_line_ends.last()));
    }

    let mut text = String::new();
    let mut line = 0;
    for character in new.chars() {
        if character == '\n' && !text.ends_with('\r') {
            text += ends.get(line).or(ends.last()).map_or("\n", |(_, end)| end);
        } else {
            text.push(character);
        }
        line += usize::from(character == '\n');
    }
    text
}

/// The model. Returns the file's bytes after the edit and the number of changes, or text that the
/// error must contain.
fn expected_outcome(
    charset: &Charset,
    file: &[Unit],
    edit: Edit<'_>,
) -> Result<(Vec<u8>, usize), &'static str> {
    let count_starts =
        |old: &str| (0..file.len()).filter_map(|position| match_at(file, position, old)).count();
    let is_literal = edit.old.contains('\r') && count_starts(edit.old) > 0;
    let mut old = edit.old.to_owned();
    if old.contains('\r') && !is_literal {
        old = old.replace("\r\n", "\n").replace('\n', "\r\n");
    }

    match count_starts(&old) {
        0 => return Err("does not have that text"),
        2.. if !edit.all => return Err("places"),
        _ => {}
    }

    let mut bytes = Vec::new();
    let mut count = 0;
    let mut position = 0;
    while position < file.len() {
        let Some(end) = match_at(file, position, &old) else {
            bytes.extend(&file[position].bytes);
            position += 1;
            continue;
        };
        let new = if is_literal {
            edit.new.into()
        } else {
            with_line_ends(file, position, end, edit.new)
        };
        if new == text_of(&file[position..end]) {
            bytes.extend(bytes_of(&file[position..end]));
        } else {
            let units: Option<Vec<Unit>> =
                new.chars().map(|character| charset.unit(character)).collect();
            bytes.extend(bytes_of(&units.ok_or("cannot hold")?));
            count += 1;
        }
        position = end;
    }
    Ok((bytes, count))
}

#[tokio::test]
async fn a_random_edit_changes_only_its_matches_or_is_refused() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    let mut random = Rng::with_seed(SEED);
    let mut changed = 0;
    let mut changed_with_unknown_encoding = 0;
    let mut needed_encoding = 0;
    for _ in 0..CASES {
        let charset = random.choice(CHARSETS).unwrap();
        let invalid_bytes = charset.invalid_bytes.filter(|_| random.bool());
        // A few files are long, so that decoding takes several steps.
        let length = if random.u8(..100) == 0 { 3000 } else { random.usize(1..24) };
        let file = charset.random_units(&mut random, length, invalid_bytes);
        let start = random.usize(..file.len());
        let mut old = text_of(&file[start..file.len().min(start + random.usize(1..5))]);
        if random.bool() {
            old = old.replace("\r\n", "\n");
        }
        let length = random.usize(..4);
        let mut new = text_of(&charset.random_units(&mut random, length, None));
        if !charset.label.starts_with("utf") && charset.label != "gb18030" && random.u8(..10) == 0 {
            new.push('😀');
        }
        if old.is_empty() {
            continue;
        }

        let bom = if random.bool() { charset.bom } else { b"" };
        let before = [bom, &bytes_of(&file)].concat();
        let is_utf8 = str::from_utf8(&before).is_ok();
        let mut edit = Edit::new(&old, &new);
        edit.all = random.u8(..4) > 0;
        // A file that is valid UTF-8 by chance cannot be told from one that is meant to be UTF-8,
        // so the edit must name its encoding.
        let must_pass_encoding = bom.is_empty()
            && (charset.label.starts_with("utf-16") || (is_utf8 && charset.label != "utf-8"));
        if must_pass_encoding || random.bool() {
            edit.encoding = Some(charset.label);
        }
        let is_encoding_known = edit.encoding.is_some() || !bom.is_empty() || is_utf8;

        files.write("file", &before).await.unwrap();
        let result = files.edit_with("file", edit).await.map_err(|error| error.to_string());
        let after = files.read("file").await.unwrap();
        let case = format!("{} {edit:?} on {}: {result:?}", charset.label, before.escape_ascii());
        match (result, expected_outcome(charset, &file, edit)) {
            (Ok(count), Ok((bytes, expected))) => {
                assert_eq!((after, count), ([bom, &bytes].concat(), expected), "{case}");
                changed += usize::from(count > 0);
                changed_with_unknown_encoding += usize::from(count > 0 && !is_encoding_known);
            }
            (Err(message), Err(expected_text)) if message.contains(expected_text) => {
                assert_eq!(after, before, "{case}");
            }
            (Err(message), _) if !is_encoding_known && message.contains("`encoding`") => {
                assert_eq!(after, before, "{case}");
                needed_encoding += 1;
            }
            (_, expected) => panic!("{case}, and not {expected:?}"),
        }
    }

    let counts = [changed, changed_with_unknown_encoding, needed_encoding];
    assert!(
        changed > CASES / 2 && changed_with_unknown_encoding > 50 && needed_encoding > 50,
        "{counts:?}"
    );
}
