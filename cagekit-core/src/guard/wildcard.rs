//! Matching with `*` and `?`.

/// Does `pattern` match all of `text`? `*` is any run of characters, and `?` any one.
///
/// Only the latest `*` is ever retried, so the time is at most the product of the two lengths.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut latest_star = None;
    loop {
        let wanted = pattern.next();
        if wanted == Some('*') {
            if pattern.as_str().is_empty() {
                return true;
            }
            latest_star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next()) {
            (None, None) => return true,
            (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
            _ => {
                let Some((after_star, unmatched)) = &mut latest_star else { return false };
                if unmatched.next().is_none() {
                    return false;
                }
                (pattern, text) = (after_star.clone(), unmatched.clone());
            }
        }
    }
}
