//! Edits and reads of files that are not plain UTF-8 with LF.

use cagekit::{Edit, SandboxHandle, Value, json};

use crate::support::*;

/// `表紙 a\b` in Shift JIS. The second byte of 表 is the same as an ASCII backslash.
const SHIFT_JIS: &[u8] = b"\x95\x5c\x8e\x86 a\\b";
/// `a表b` in ISO-2022-JP. The bytes of 表 are the same as ASCII `I=`.
const ISO_2022_JP: &[u8] = b"a\x1b$BI=\x1b(Bb";

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn replace_all<'a>(old: &'a str, new: &'a str) -> Edit<'a> {
    Edit::new(old, new).all()
}

/// Checks each case, which is the file's bytes, an edit, the expected bytes, and the expected
/// number of replacements.
async fn assert_edits(cases: &[(&[u8], Edit<'_>, &[u8], usize)]) {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    for &(before, edit, after, count) in cases {
        files.write("file", before).await.unwrap();
        let result = files.edit_with("file", edit).await.map_err(|error| error.to_string());
        let found = files.read("file").await.unwrap().escape_ascii().to_string();
        assert_eq!((result, found), (Ok(count), after.escape_ascii().to_string()), "{edit:?}");
    }
}

#[tokio::test]
async fn a_line_feed_matches_either_line_end_and_a_carriage_return_is_literal() {
    let mixed = b"a\nb\na\r\nb\r\na\nb\n";
    assert_edits(&[
        (mixed, replace_all("a\nb", "x\ny"), b"x\ny\nx\r\ny\r\nx\ny\n", 3),
        (mixed, replace_all("\r\n", "\n"), b"a\nb\na\nb\na\nb\n", 2),
        (mixed, replace_all("\n", "\r\n"), b"a\r\nb\r\na\r\nb\r\na\r\nb\r\n", 4),
        (mixed, replace_all("a\r\nb", "x"), b"a\nb\nx\r\na\nb\n", 1),
        (mixed, replace_all("b", "b"), mixed, 0),
        (b"a\r\nb\r\n", replace_all("\r\n", "\n"), b"a\nb\n", 2),
        (b"a\r\nb\r\n", replace_all("\r", ""), b"a\nb\n", 2),
        (b"a\r\nb\r\n", replace_all("\nb", ""), b"a\r\n", 1),
        (b"a\r\nb\r\nc", replace_all("a\r\nb\nc", "x\ny"), b"x\r\ny", 1),
        (b"a\r\nb\nc", replace_all("a\nb\nc", "a\nB\nc\nd"), b"a\r\nB\nc\nd", 1),
        (b"a\na\r\na", replace_all("a", "x\ny"), b"x\ny\nx\r\ny\r\nx\r\ny", 3),
    ])
    .await;
}

#[tokio::test]
async fn with_an_encoding_only_the_bytes_of_each_match_change() {
    let shift_jis = |old, new| replace_all(old, new).encoding("shift_jis");
    let lone_surrogate = |text| [&utf16("\u{feff}")[..], b"\x00\xd8", &utf16(text), b"!"].concat();
    assert_edits(&[
        (SHIFT_JIS, shift_jis("\\", "/"), b"\x95\x5c\x8e\x86 a/b", 1),
        (SHIFT_JIS, shift_jis("紙", "表"), b"\x95\x5c\x95\x5c a\\b", 1),
        // Decoding and re-encoding the file would change its first two characters to 81 E0 and FA
        // 5C.
        (b"\x87\x90\xed\x40 a\x95", shift_jis("a", "b"), b"\x87\x90\xed\x40 b\x95", 1),
        (b"\x95 a", shift_jis(" a", " b"), b"\x95 b", 1),
        (b"\x81\x30 1", replace_all("0 1", "0 2").encoding("gbk"), b"\x81\x30 2", 1),
        (b"x=1\n\xff", replace_all("x=1", "x=é").encoding("utf-8"), b"x=\xc3\xa9\n\xff", 1),
        (b"x=1\n\xff", replace_all("x=1", "x=€").encoding(" Latin1"), b"x=\x80\n\xff", 1),
        (b"\xef\xbb\xbfx\xff", replace_all("x", "é"), b"\xef\xbb\xbf\xc3\xa9\xff", 1),
        (b"\xef\xbb\xbfx", replace_all("\u{feff}", ""), b"x", 1),
        (&lone_surrogate("a"), replace_all("a", "é😀"), &lone_surrogate("é😀"), 1),
        (&utf16("a=1"), replace_all("1", "22").encoding("utf-16le"), &utf16("a=22"), 1),
        (b"\xfe\xff\0a", replace_all("a", "é").encoding("utf-16"), b"\xfe\xff\0\xe9", 1),
    ])
    .await;
}

#[tokio::test]
async fn with_no_encoding_an_edit_that_needs_none_goes_ahead() {
    assert_edits(&[
        (b"x=1\n\xc3\xa9\xff", replace_all("x=1", "x=2"), b"x=2\n\xc3\xa9\xff", 1),
        (b"caf\xc3\xa9\xff", replace_all("café", "thé"), b"th\xc3\xa9\xff", 1),
        (b"caf\xe9s\r\n\xfc", replace_all("cafés\n", "crème\n"), b"cr\xe8me\r\n\xfc", 1),
        (b"r\xe9sum\xe9", replace_all("é", "e"), b"resume", 2),
        (b"M\xfcller", replace_all("ü", "ue"), b"Mueller", 1),
        (b"Gr\xf6\xdfe", replace_all("Größe", "Maße"), b"Ma\xdfe", 1),
        (b"\xa35 caf\xe9 x", replace_all("5", "6"), b"\xa36 caf\xe9 x", 1),
        (SHIFT_JIS, replace_all("a\\b", "a/b"), b"\x95\x5c\x8e\x86 a/b", 1),
        (ISO_2022_JP, replace_all("b", "c"), b"a\x1b$BI=\x1b(Bc", 1),
        (b"one\0two\0", replace_all("two", "2"), b"one\x002\0", 1),
    ])
    .await;
}

#[tokio::test]
async fn an_edit_that_could_damage_the_file_is_refused() {
    let shift_jis = |old, new| replace_all(old, new).encoding("shift_jis");
    let cases: &[(&[u8], Edit<'_>, &str)] = &[
        (b"x=1\n\xc3\xa9\xff", replace_all("x=1", "x=é"), "new text are unknown; pass `encoding`"),
        (b"caf\xe9", replace_all("café", "5 €"), "new text are unknown; pass `encoding`"),
        (SHIFT_JIS, replace_all("\\", "/"), "part of another character; pass `encoding`"),
        (SHIFT_JIS, replace_all("表", "x"), "several encodings; pass `encoding`"),
        (SHIFT_JIS, replace_all("missing", "x"), "does not have that text; pass `encoding`"),
        // In GBK these are `啊°` and `啊`. In Latin-1 the first byte is `°`.
        (b"\xb0\xa1\xa1\xe3", replace_all("°", " deg"), "several encodings; pass `encoding`"),
        (b"\xb0\xa1", replace_all("°", " deg"), "part of another character; pass `encoding`"),
        (b"\xc3\xa9\xff", replace_all("©", "c"), "part of another character; pass `encoding`"),
        (b"\xc3\xa9 \xe9", replace_all("é", "e"), "both as UTF-8 and as Latin-1"),
        (&utf16("a=1"), replace_all("1", "22"), "part of another character; pass `encoding`"),
        (&utf16("é=1"), replace_all("é", "ee"), "part of another character; pass `encoding`"),
        (&utf16("a=1"), replace_all("a=1", "a=2"), "only as UTF-16; pass `encoding`"),
        (b"\xff\xfe\0\0a\0\0\0", replace_all("a", "bc"), "UTF-32"),
        (ISO_2022_JP, replace_all("=", ":"), "part of another character; pass `encoding`"),
        (ISO_2022_JP, replace_all("b", "é"), "new text are unknown; pass `encoding`"),
        (ISO_2022_JP, replace_all("b", "c").encoding("iso-2022-jp"), "ISO-2022-JP, which cannot"),
        (SHIFT_JIS, shift_jis("a", "é"), "Shift_JIS, which cannot hold 'é'"),
        (SHIFT_JIS, shift_jis("a", "¥"), "cannot hold '¥'"),
        (b"\x95 a", shift_jis(" ", "\\"), "whose meaning the edit would change"),
        (
            b"\xc3x\xa9",
            replace_all("x", "").encoding("utf-8"),
            "whose meaning the edit would change",
        ),
        // These two bytes are Ê and a combining macron.
        (
            b"\x88\x62",
            replace_all("Ê", "E").encoding("big5"),
            "whose meaning the edit would change",
        ),
        (b"a\xff", replace_all("\u{fffd}", "").encoding("utf-8"), "does not have that text"),
        (b"a\nb a\r\nb", Edit::new("a\nb", "x"), "in 2 places"),
        (b"a", replace_all("a", "b").encoding("klingon"), "WHATWG label"),
        (b"a", replace_all("a", "b").encoding("iso-2022-kr"), "WHATWG label"),
    ];
    let sandbox = sandbox().await;
    let files = sandbox.files();
    for &(before, edit, expected_text) in cases {
        files.write("file", before).await.unwrap();
        let error = files.edit_with("file", edit).await.unwrap_err();
        assert!(error.code() == "InvalidArgument", "{edit:?}: {error}");
        assert!(error.to_string().contains(expected_text), "{edit:?}: {error}");
        assert_eq!(files.read("file").await.unwrap(), before, "{edit:?}");
    }
}

#[tokio::test]
async fn text_is_decoded_by_its_byte_order_mark_or_its_label_and_never_garbled() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    type TextOrCode = Result<&'static str, &'static str>;
    let cases: &[(&[u8], Option<&str>, TextOrCode)] = &[
        (SHIFT_JIS, Some("shift_jis"), Ok("表紙 a\\b")),
        (ISO_2022_JP, Some("iso-2022-jp"), Ok("a表b")),
        (&utf16("\u{feff}é\r\n"), None, Ok("é\r\n")),
        (&utf16("\u{feff}é"), Some("shift_jis"), Ok("é")),
        (&utf16("é"), Some("utf-16le"), Ok("é")),
        (b"\xef\xbb\xbfa", None, Ok("\u{feff}a")),
        (b"\xef\xbb\xbfa", Some("utf-8"), Ok("a")),
        (SHIFT_JIS, None, Err("EILSEQ")),
        (b"a\x95", Some("shift_jis"), Err("EILSEQ")),
        (b"\xff\xfe\0\0a\0\0\0", None, Err("EILSEQ")),
        (b"a", Some(""), Err("InvalidArgument")),
    ];
    for &(bytes, label, expected) in cases {
        files.write("file", bytes).await.unwrap();
        let text = match label {
            Some(label) => files.read_text_as("file", label).await,
            None => files.read_text("file").await,
        };
        assert_eq!(text.as_deref().map_err(|error| error.code()), expected, "{bytes:?}");
        assert!(text.err().is_none_or(|error| error.to_string().contains("`encoding`")));
    }
}

/// Calls the `file_read` tool on `file`, and returns the result's text.
async fn read_tool(sandbox: &SandboxHandle, mut arguments: Value) -> String {
    arguments["path"] = json!("file");
    sandbox.call_tool("file_read", arguments).await.unwrap().text
}

#[tokio::test]
async fn the_read_tool_pages_through_any_encoding() {
    let sandbox = sandbox().await;
    // In UTF-16, `ਅĀ` has the bytes of a line feed across its two characters.
    let lines = format!("{}{}\nlast", "ਅĀ a line\n".repeat(4000), "a😀".repeat(9000));
    let japanese = format!("{}{}", "表 a\n".repeat(9000), "a表".repeat(12_000));
    let shift_jis = [b"\x95\x5c a\n".repeat(9000), b"a\x95\x5c".repeat(12_000)].concat();
    for (text, bytes, encoding) in
        [(&lines, utf16(&format!("\u{feff}{lines}")), None), (&japanese, shift_jis, Some("sjis"))]
    {
        sandbox.files().write("file", bytes).await.unwrap();
        let mut page = read_tool(&sandbox, json!({ "encoding": encoding })).await;
        let mut collected = String::new();
        while let Some((shown, advice)) = page.rsplit_once("[Cut at byte ") {
            collected += shown;
            // When a page ends in the middle of a line, the tool adds a line feed that is not in
            // the file.
            if !text.starts_with(&collected) {
                collected.pop();
            }
            let next = advice.trim_end_matches(".]").rsplit(' ').next().unwrap();
            let (name, value) = next.split_once('=').unwrap();
            let value: u64 = value.parse().unwrap();
            page = read_tool(&sandbox, json!({ "encoding": encoding, name: value })).await;
        }
        assert!(collected + &page == *text, "{encoding:?}");
    }
}

#[tokio::test]
async fn the_read_tool_says_when_it_needs_an_encoding() {
    let sandbox = sandbox().await;
    let jis = |offset: u64| json!({ "encoding": "iso-2022-jp", "byte_offset": offset });
    let cases: [(&[u8], Value, &str); 6] = [
        (
            b"caf\xe9\n",
            json!({}),
            "caf\u{fffd}\n[\u{fffd} marks bytes that are not UTF-8; pass `enc",
        ),
        (b"caf\xe9\n", json!({ "encoding": "windows-1252" }), "café\n"),
        (&utf16("text"), json!({}), "If it is UTF-16, pass `encoding`"),
        (b"\xff\xfe", json!({}), "[empty file]"),
        (ISO_2022_JP, jis(0), "a表b"),
        (ISO_2022_JP, jis(4), "use `start_line`"),
    ];
    for (bytes, arguments, expected_text) in cases {
        sandbox.files().write("file", bytes).await.unwrap();
        let text = read_tool(&sandbox, arguments).await;
        assert!(text.contains(expected_text), "{text}");
    }
}
