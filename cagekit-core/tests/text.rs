//! Properties of the helpers for untrusted text.

use cagekit_core::text::{Utf8Stream, inert};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Generates bytes that are mostly UTF-8. Random bytes seldom form a multi-byte character, so
/// complete and truncated characters are mixed in.
fn nearly_utf8() -> impl Strategy<Value = Vec<u8>> {
    let character = (any::<char>(), 1..=4_usize)
        .prop_map(|(character, keep)| character.to_string().bytes().take(keep).collect());
    vec(prop_oneof![3 => character, 1 => vec(any::<u8>(), 1..3)], 0..24).prop_map(|v| v.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_decodes_like_the_whole(bytes in nearly_utf8(), sizes in vec(1..7_usize, 1..8)) {
        let mut stream = Utf8Stream::default();
        let mut text = String::new();
        let mut rest = &bytes[..];
        for &size in sizes.iter().cycle() {
            let (chunk, after) = rest.split_at(size.min(rest.len()));
            rest = after;
            text += &stream.decode(chunk);
            if chunk.is_empty() {
                break;
            }
        }
        prop_assert_eq!(text, String::from_utf8_lossy(&bytes));
    }

    #[test]
    fn a_whole_character_is_not_held_back(character in any::<char>()) {
        let mut stream = Utf8Stream::default();
        let encoded = character.to_string();
        let text: String = encoded.bytes().map(|byte| stream.decode(&[byte])).collect();
        prop_assert_eq!(text, encoded);
    }

    #[test]
    fn inert_text_has_no_controls_but_tabs_and_line_ends(text in r"([\x00-\xa0]|\PC){0,60}") {
        let inert = inert(&text);
        prop_assert_eq!(inert.chars().count(), text.chars().count());
        for (before, after) in text.chars().zip(inert.chars()) {
            let is_unsafe = matches!(before, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\x7f'..='\u{9f}');
            prop_assert_eq!(after, if is_unsafe { '\u{fffd}' } else { before });
        }
    }
}
