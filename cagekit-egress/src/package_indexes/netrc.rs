//! The logins in a `.netrc`, which pip, uv and Go use for an index whose URL has none.

use cagekit_core::Result;

use super::host_settings::{self, HostSettings};
use super::index::basic_authorization;

/// The text of the caller's `.netrc`, which is empty if there is none.
pub(super) fn read(host: &mut HostSettings<'_>) -> Result<String> {
    match host_settings::path_from("NETRC", ".netrc") {
        Some(file) => Ok(host.read(&file)?.unwrap_or_default()),
        None => Ok(String::new()),
    }
}

/// The `Authorization` value for `host`. The `default` entry is ignored, because it was not written
/// for any particular index.
pub(super) fn login(netrc: &str, host: &str) -> Option<String> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));

    let mut is_host_entry = false;
    let mut user = "";
    let mut password = None;
    while let Some(word) = words.next() {
        match word {
            "machine" | "default" if is_host_entry => break,
            "machine" => is_host_entry = words.next()?.eq_ignore_ascii_case(host),
            "login" | "password" | "account" => match (word, words.next()?) {
                ("login", value) if is_host_entry => user = value,
                ("password", value) if is_host_entry => password = Some(value),
                _ => {}
            },
            _ => {}
        }
    }
    Some(basic_authorization(user.as_bytes(), password?.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hosts_own_entry_counts() {
        let netrc = "machine a.example login a password machine\nmachine b.example\n login b\n \
                     password 2\ndefault login c password 3";
        assert_eq!(login(netrc, "b.example"), Some(basic_authorization(b"b", b"2")));
        assert_eq!(login(netrc, "c.example"), None);
    }
}
