//! Random edits, against a model that knows each character's bytes from a table and decodes nothing.

use cagekit::Edit;
use fastrand::Rng;

use crate::support::*;

const SEED: u64 = 1;
const CASES: usize = 2000;

/// A character with its bytes, or with `None` bytes that are no character.
type Unit = (Option<char>, Vec<u8>);

struct Charset {
    label: &'static str,
    mark: &'static [u8],
    ascii: fn(u8) -> Vec<u8>,
    /// Where a character is listed twice, the first is what an encoder writes.
    others: &'static [(char, &'static [u8])],
    stray: Option<&'static [u8]>,
}

const ASCII: &str = "aab\\@1\n\n\n\r";

fn one_byte(byte: u8) -> Vec<u8> {
    vec![byte]
}

/// Most of these characters have a byte that is also in `ASCII`.
#[rustfmt::skip]
const CHARSETS: &[Charset] = &[
    Charset { label: "utf-8", mark: b"\xef\xbb\xbf", ascii: one_byte, stray: Some(b"\xff"),
        others: &[('é', b"\xc3\xa9"), ('表', b"\xe8\xa1\xa8"), ('\u{fffd}', b"\xef\xbf\xbd")] },
    Charset { label: "windows-1252", mark: b"", ascii: one_byte, stray: None,
        others: &[('é', b"\xe9"), ('ü', b"\xfc"), ('€', b"\x80")] },
    Charset { label: "shift_jis", mark: b"", ascii: one_byte, stray: Some(b"\xff"),
        others: &[('表', b"\x95\x5c"), ('ｱ', b"\xb1"), ('≒', b"\x81\xe0"), ('≒', b"\x87\x90"), ('ァ', b"\x83\x40")] },
    Charset { label: "gb18030", mark: b"", ascii: one_byte, stray: Some(b"\xff"),
        others: &[('乗', b"\x81\x5c"), ('乤', b"\x81\x61"), ('\u{20000}', b"\x95\x32\x82\x36"), ('\u{81}', b"\x81\x30\x81\x31")] },
    Charset { label: "big5", mark: b"", ascii: one_byte, stray: Some(b"\xff"),
        others: &[('功', b"\xa5\x5c"), ('一', b"\xa4\x40"), ('十', b"\xa4\x51"), ('十', b"\xa2\xcc")] },
    Charset { label: "euc-kr", mark: b"", ascii: one_byte, stray: Some(b"\xff"),
        others: &[('가', b"\xb0\xa1"), ('갵', b"\x81\x61")] },
    Charset { label: "utf-16le", mark: b"\xff\xfe", ascii: |byte| vec![byte, 0], stray: Some(b"\x00\xdc"),
        others: &[('é', b"\xe9\x00"), ('慢', b"\x62\x61"), ('上', b"\x0a\x4e"), ('😀', b"\x3d\xd8\x00\xde")] },
    Charset { label: "utf-16be", mark: b"\xfe\xff", ascii: |byte| vec![0, byte], stray: Some(b"\xdc\x00"),
        others: &[('é', b"\x00\xe9"), ('慢', b"\x61\x62"), ('上', b"\x4e\x0a"), ('😀', b"\xd8\x3d\xde\x00")] },
];

impl Charset {
    fn unit(&self, character: char) -> Option<Unit> {
        if character.is_ascii() {
            return Some((Some(character), (self.ascii)(character as u8)));
        }
        let (_, bytes) = self.others.iter().find(|(known, _)| *known == character)?;
        Some((Some(character), bytes.to_vec()))
    }

    fn random_units(&self, random: &mut Rng, count: usize, stray: Option<&[u8]>) -> Vec<Unit> {
        let mut units = Vec::new();
        for _ in 0..count {
            match (random.u8(..10), stray) {
                (0, Some(bytes)) => units.push((None, bytes.to_vec())),
                (1, _) => units.extend(['\r', '\n'].map(|end| self.unit(end).unwrap())),
                (2..=4, _) => {
                    let (character, bytes) = random.choice(self.others).unwrap();
                    units.push((Some(*character), bytes.to_vec()));
                }
                _ => units.extend(self.unit(ASCII.as_bytes()[random.usize(..ASCII.len())].into())),
            }
        }
        units
    }
}

fn text_of(units: &[Unit]) -> String {
    units.iter().filter_map(|unit| unit.0).collect()
}

fn bytes_of(units: &[Unit]) -> Vec<u8> {
    units.iter().flat_map(|unit| unit.1.clone()).collect()
}

/// The length of the line end that starts at `at`, if one does.
fn line_end(file: &[Unit], at: usize) -> Option<usize> {
    let character = |index: usize| file.get(index).and_then(|unit| unit.0);
    let follows_cr = at > 0 && character(at - 1) == Some('\r');
    match (character(at), character(at + 1)) {
        (Some('\r'), Some('\n')) => Some(2),
        (Some('\n'), _) if !follows_cr => Some(1),
        _ => None,
    }
}

/// Where `old` ends, if it starts at `at`.
fn match_at(file: &[Unit], mut at: usize, old: &str) -> Option<usize> {
    for character in old.chars() {
        if character == '\n' && !old.contains('\r') {
            at += line_end(file, at)?;
        } else if file.get(at)?.0 == Some(character) {
            at += 1;
        } else {
            return None;
        }
    }
    Some(at)
}

/// `new`, with the line ends that docs/api.md promises for the place from `start` to `end`.
fn with_line_ends(file: &[Unit], start: usize, end: usize, new: &str) -> String {
    let mut every_end = Vec::new();
    for at in 0..file.len() {
        if let Some(length) = line_end(file, at) {
            every_end.push((at + length - 1, if length == 2 { "\r\n" } else { "\n" }));
        }
    }
    let mut ends: Vec<_> = every_end.iter().filter(|(lf, _)| (start..end).contains(lf)).collect();
    if ends.is_empty() {
        ends.extend(every_end.iter().find(|(lf, _)| *lf >= start).or(every_end.last()));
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

/// The file's bytes after the edit and the number of changes, or the words of its refusal.
fn model(
    charset: &Charset,
    file: &[Unit],
    edit: Edit<'_>,
) -> Result<(Vec<u8>, usize), &'static str> {
    let count_starts = |old: &str| (0..file.len()).filter_map(|at| match_at(file, at, old)).count();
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
    let mut at = 0;
    while at < file.len() {
        let Some(end) = match_at(file, at, &old) else {
            bytes.extend(&file[at].1);
            at += 1;
            continue;
        };
        let new =
            if is_literal { edit.new.into() } else { with_line_ends(file, at, end, edit.new) };
        if new == text_of(&file[at..end]) {
            bytes.extend(bytes_of(&file[at..end]));
        } else {
            let units: Option<Vec<Unit>> = new.chars().map(|it| charset.unit(it)).collect();
            bytes.extend(bytes_of(&units.ok_or("cannot hold")?));
            count += 1;
        }
        at = end;
    }
    Ok((bytes, count))
}

#[tokio::test]
async fn a_random_edit_changes_only_its_places_or_is_refused() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    let mut random = Rng::with_seed(SEED);
    let mut changed = 0;
    let mut changed_unnamed = 0;
    let mut needed_encoding = 0;
    for _ in 0..CASES {
        let charset = random.choice(CHARSETS).unwrap();
        let stray = charset.stray.filter(|_| random.bool());
        // The long ones take several steps to decode.
        let length = if random.u8(..100) == 0 { 3000 } else { random.usize(1..24) };
        let file = charset.random_units(&mut random, length, stray);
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

        let mark = if random.bool() { charset.mark } else { b"" };
        let before = [mark, &bytes_of(&file)].concat();
        let is_utf8 = str::from_utf8(&before).is_ok();
        let mut edit = Edit::new(&old, &new);
        edit.all = random.u8(..4) > 0;
        // Nothing tells a file that is valid UTF-8 by chance from one that is meant to be.
        let must_name = mark.is_empty()
            && (charset.label.starts_with("utf-16") || (is_utf8 && charset.label != "utf-8"));
        if must_name || random.bool() {
            edit.encoding = Some(charset.label);
        }
        let is_known = edit.encoding.is_some() || !mark.is_empty() || is_utf8;

        files.write("file", &before).await.unwrap();
        let result = files.edit_with("file", edit).await.map_err(|error| error.to_string());
        let after = files.read("file").await.unwrap();
        let case = format!("{} {edit:?} on {}: {result:?}", charset.label, before.escape_ascii());
        match (result, model(charset, &file, edit)) {
            (Ok(count), Ok((bytes, expected))) => {
                assert_eq!((after, count), ([mark, &bytes].concat(), expected), "{case}");
                changed += usize::from(count > 0);
                changed_unnamed += usize::from(count > 0 && !is_known);
            }
            (Err(message), Err(words)) if message.contains(words) => {
                assert_eq!(after, before, "{case}");
            }
            (Err(message), _) if !is_known && message.contains("`encoding`") => {
                assert_eq!(after, before, "{case}");
                needed_encoding += 1;
            }
            (_, expected) => panic!("{case}, and not {expected:?}"),
        }
    }
    let counts = [changed, changed_unnamed, needed_encoding];
    assert!(changed > CASES / 2 && changed_unnamed > 50 && needed_encoding > 50, "{counts:?}");
}
