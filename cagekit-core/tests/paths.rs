//! Properties of the escaping of file names that are not UTF-8.

use cagekit_core::{escape_path, path_bytes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn escaping_a_name_round_trips(name in vec(1..=u8::MAX, 0..12)) {
        prop_assert_eq!(path_bytes(&escape_path(&name)).ok(), Some(name));
    }

    #[test]
    fn utf8_is_not_escaped(text in "[^\0]{0,12}") {
        prop_assert_eq!(&escape_path(text.as_bytes()), &text);
        prop_assert_eq!(path_bytes(&text).ok(), Some(text.into_bytes()));
    }

    #[test]
    fn no_name_has_two_escaped_forms(
        pieces in vec(select(vec!["\0", "\0c3", "\0a9", "\0ff", "\0FF", "\x002f", "\x0000", "f", "é"]), 0..5),
    ) {
        let path = pieces.concat();
        if let Ok(bytes) = path_bytes(&path) {
            prop_assert!(!bytes.contains(&0) && !bytes.contains(&b'/'));
            prop_assert_eq!(escape_path(&bytes), path);
        }
    }
}
