//! The encodings in which a server may echo a secret.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// No encoding is more than this many times as long as the value.
pub(super) const MAX_GROWTH: usize = 6;

/// A shorter value is not searched for in Base64, because it would match by chance.
const MIN_LENGTH_FOR_BASE64: usize = 8;

/// The characters that are percent-encoded in a URL.
const URL_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The value itself, and its encodings for URLs, JSON, HTML, hexadecimal and Base64.
pub(super) fn all_of(value: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(value);
    let in_url = percent_encode(value, URL_ESCAPED).to_string();
    let in_json = serde_json::Value::from(&*text).to_string();
    let in_json =
        in_json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default();
    let in_html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let in_hex: String = value.iter().map(|byte| format!("{byte:02x}")).collect();

    let mut encodings = vec![
        in_url.replace("%20", "+"),
        in_url.replace("%2F", "/"),
        with_lower_case_escapes(&in_url),
        in_url,
        in_json.to_owned(),
        in_json.replace('/', "\\/"),
        with_unicode_escapes(in_json, |c| !c.is_ascii()),
        with_unicode_escapes(in_json, |c| matches!(c, '&' | '<' | '>')),
        in_html.replace('"', "&quot;").replace('\'', "&#x27;"),
        in_html.replace('"', "&#34;").replace('\'', "&#39;"),
        in_html,
        in_hex.to_uppercase(),
        in_hex,
    ];
    if value.len() >= MIN_LENGTH_FOR_BASE64 {
        encodings.extend(in_base64(value));
    }
    encodings.into_iter().map(String::into_bytes).chain([value.to_vec()]).collect()
}

fn with_lower_case_escapes(in_url: &str) -> String {
    let mut parts = in_url.split('%');
    let mut lowered = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).unwrap_or((part, ""));
        lowered.extend(["%", &digits.to_lowercase(), rest]);
    }
    lowered
}

fn with_unicode_escapes(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if !is_escaped(c) {
            escaped.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(escaped, "\\u{unit:04x}");
        }
    }
    escaped
}

/// The ways in which the value can appear inside a longer Base64 text.
///
/// Base64 encodes three bytes at a time, so there is one spelling for each of three alignments.
/// Each leaves out the characters at its ends that also depend on the surrounding bytes.
fn in_base64(value: &[u8]) -> Vec<String> {
    let mut spellings = Vec::new();
    for bytes_before in 0..3_usize {
        let shifted = [&vec![0; bytes_before], value].concat();
        let stable_range = (bytes_before * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
            if let Some(spelling) = engine.encode(&shifted).get(stable_range.clone()) {
                spellings.push(spelling.to_owned());
            }
        }
    }
    spellings
}
