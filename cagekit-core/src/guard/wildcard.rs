//! Matches text against a pattern with `*` and `?` wildcards.

/// Whether `pattern` matches all of `text`. `*` matches any run of characters, and `?` any one
/// character.
///
/// Only the latest `*` is ever retried, so the time is at most the product of the two lengths.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let mut pattern = pattern.chars();
    let mut text = text.chars();
    // Where to resume after a mismatch: the pattern after the latest `*`, and the text after what
    // that `*` has matched so far.
    let mut latest_star = None;
    loop {
        let expected = pattern.next();
        if expected == Some('*') {
            if pattern.as_str().is_empty() {
                return true;
            }
            latest_star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (expected, text.next()) {
            (None, None) => return true,
            (Some(expected), Some(found)) if expected == '?' || expected == found => {}
            _ => {
                // Backtrack, and let the latest `*` match one more character.
                let Some((after_star, unmatched)) = &mut latest_star else { return false };
                if unmatched.next().is_none() {
                    return false;
                }
                pattern = after_star.clone();
                text = unmatched.clone();
            }
        }
    }
}
