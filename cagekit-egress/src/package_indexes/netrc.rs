//! The logins in a `.netrc`, which pip uses for an index whose URL has none.

use super::index::basic;

/// The `default` entry is left out: it was not written for any index.
pub(super) fn login(netrc: &str, host: &str) -> Option<String> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
    let (mut is_ours, mut user, mut password) = (false, "", None);
    while let Some(word) = words.next() {
        match word {
            "machine" | "default" if is_ours => break,
            "machine" => is_ours = words.next()?.eq_ignore_ascii_case(host),
            "login" | "password" | "account" => match (word, words.next()?) {
                ("login", value) if is_ours => user = value,
                ("password", value) if is_ours => password = Some(value),
                _ => {}
            },
            _ => {}
        }
    }
    Some(basic(user.as_bytes(), password?.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hosts_own_entry_counts() {
        let netrc = "machine a.example login a password machine\nmachine b.example\n login b\n \
                     password 2\ndefault login c password 3";
        assert_eq!(login(netrc, "b.example"), Some(basic(b"b", b"2")));
        assert_eq!(login(netrc, "c.example"), None);
    }
}
