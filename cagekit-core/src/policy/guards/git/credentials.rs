//! Removes the credentials from a repository's config, before a sandbox sees it.
//!
//! A repository needs its other settings, whatever they are, so this goes by a list of what to
//! remove. It misses a token in a setting with an ordinary name, such as an alias.

use super::config::{self, Setting};

/// A setting is a credential if its key contains one of these words.
const SECRET_WORDS: [&str; 10] = [
    "apikey",
    "api-key",
    "cookie",
    "extraheader",
    "oauth",
    "passphrase",
    "password",
    "secret",
    "smtppass",
    "token",
];

/// Returns a config file without its credentials. A file that has none is returned unchanged.
pub(in crate::policy) fn without_credentials(text: &[u8]) -> Vec<u8> {
    let mut located = config::locate(text);
    located.retain(|located| is_credential(&located.setting));
    let text = config::without_ranges(text, located.into_iter().map(|located| located.range));

    let mut kept = Vec::new();
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if !is_commented_credential(line) {
            kept.extend(without_logins(line));
        }
    }
    kept
}

fn is_credential(setting: &Setting) -> bool {
    // A proxy's address needs no scheme, so its login may not look like a URL's.
    let is_proxy_with_login = setting.key() == "proxy" && setting.value.contains(&b'@');
    setting.section() == "credential"
        || setting.name == "imap.pass"
        || is_secret(setting.key())
        || is_proxy_with_login
}

fn is_secret(key: &str) -> bool {
    SECRET_WORDS.iter().any(|word| key.contains(word))
}

/// Whether a line is a credential that was turned into a comment.
fn is_commented_credential(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line).to_lowercase();
    line.trim_start().starts_with(['#', ';']) && line.contains('=') && is_secret(&line)
}

/// Removes the `user:password@` part of each URL in a line.
fn without_logins(line: &[u8]) -> Vec<u8> {
    const SEPARATOR: &[u8] = b"://";
    let mut kept = Vec::new();
    let mut rest = line;
    while let Some(index) = memchr::memmem::find(rest, SEPARATOR) {
        let (before, after) = rest.split_at(index + SEPARATOR.len());
        kept.extend_from_slice(before);
        rest = after;

        let mut parts = after.split(|byte| *byte == b'/' || byte.is_ascii_whitespace());
        let authority = parts.next().unwrap_or_default();
        let Some(at_sign) = memchr::memrchr(b'@', authority) else { continue };
        // SSH needs its user name. In any other URL, a token can take the place of the name.
        let is_ssh_user = before.ends_with(b"ssh://") && !authority[..at_sign].contains(&b':');
        if !is_ssh_user {
            rest = &after[at_sign + 1..];
        }
    }
    kept.extend_from_slice(rest);
    kept
}
