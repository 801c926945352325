//! The helpers of `cagekit-core` for untrusted text and long output.

use std::path::Path;

use cagekit_core::text::{Utf8Stream, inert, quoted, shorten, shown, suggest};
use cagekit_core::{HeadAndTail, check_path};

use crate::support::error_code;

#[test]
fn untrusted_text_is_made_safe_to_show() {
    let hostile = "name\x1b[2J";
    for text in [quoted(hostile), shown(Path::new(hostile)), inert(hostile)] {
        assert!(text.contains("name") && !text.contains('\x1b'), "{text:?}");
    }
    assert_eq!(inert("a\tb\n"), "a\tb\n");
    assert!(suggest("memroy", ["memory", "disk"]).contains("memory"));
}

#[test]
fn long_text_keeps_its_two_ends() {
    let long = format!("head{}tail", "-".repeat(1000));
    assert_eq!(shorten("short", 8), "short");
    let short = shorten(&long, 8);
    assert!(short.starts_with("head") && short.ends_with("tail") && short.len() < 200);

    let filled = || {
        let mut ends = HeadAndTail::new(8);
        ends.keep(long.as_bytes());
        ends
    };
    let (bytes, cut) = filled().finish();
    assert_eq!(bytes, b"headtail");
    assert_eq!(cut.map(|cut| (cut.at, cut.bytes)), Some((4, 1000)));
    let (text, is_cut) = filled().into_text();
    assert!(is_cut && text.starts_with("head") && text.ends_with("tail"));
}

#[test]
fn a_character_may_arrive_in_pieces() {
    let mut stream = Utf8Stream::default();
    assert_eq!(stream.decode(b"caf\xc3"), "caf");
    assert_eq!(stream.decode(b"\xa9"), "é");
    assert_eq!(stream.decode(b""), "");
}

#[test]
fn a_path_that_names_no_file_is_refused() {
    check_path("src/main.rs").unwrap();
    assert_eq!(error_code(check_path("a\0b")), "InvalidArgument");
}
