//! npm's settings files, and the logins in them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::index::basic;

pub(super) type Config = BTreeMap<String, String>;

pub(super) fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Config {
    let lines = text.lines().map(str::trim).take_while(|line| !line.starts_with('['));
    let pairs = lines.filter(|line| !line.starts_with([';', '#']));
    let read = |written| expand(bare(written), &variable);
    pairs.filter_map(|line| line.split_once('=')).map(|(key, to)| (read(key), read(to))).collect()
}

/// Whether a file could name a registry or another settings file, however npm reads an odd key.
pub(super) fn may_choose_a_registry(text: &str) -> bool {
    let lines = text.split(['\r', '\n']).map(str::trim);
    let pairs = lines.filter(|line| !line.starts_with([';', '#', '/']));
    pairs.filter_map(|line| line.split_once('=')).any(|(key, _)| {
        let key = key.trim().trim_end_matches("[]");
        let is_plain = key.chars().all(|c| c.is_ascii_lowercase() || c == '-');
        !is_plain || matches!(key, "globalconfig" | "prefix" | "registry" | "userconfig")
    })
}

/// Without its quotes, or the comment after it.
fn bare(written: &str) -> &str {
    let written = written.trim();
    let within = |quote| written.strip_prefix(quote)?.strip_suffix(quote);
    let uncommented = || written.split([';', '#']).next().unwrap_or_default().trim();
    within('"').or_else(|| within('\'')).unwrap_or_else(uncommented)
}

/// Fills in each `${NAME}`.
fn expand(mut text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded.extend([before, &variable(name.trim_end_matches('?')).unwrap_or_default()]);
        text = after;
    }
    expanded + text
}

/// The login under the longest key that the registry's URL starts with.
pub(super) fn login(config: &Config, registry: &Url) -> Option<String> {
    let whole = format!("//{}{}", registry.authority(), registry.path());
    let ends = whole.rmatch_indices('/').filter(|(at, _)| *at > 1).flat_map(|(at, _)| [at + 1, at]);
    ends.filter_map(|end| whole.get(..end)).find_map(|key| login_at(config, &format!("{key}:")))
}

pub(super) fn login_at(config: &Config, prefix: &str) -> Option<String> {
    let get = |name| config.get(&format!("{prefix}{name}")).filter(|value| !value.is_empty());
    let token = get("_authToken").map(|token| format!("Bearer {token}"));
    token.or_else(|| get("_auth").map(|pair| format!("Basic {pair}"))).or_else(|| {
        Some(basic(get("username")?.as_bytes(), &BASE64_STANDARD.decode(get("_password")?).ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_registry_goes_unseen() {
        for text in [
            "registry=a",
            "[a=\r registry = a",
            "\"re\\u0067istry\"=a",
            "@a:registry=a",
            "prefix=.",
        ] {
            assert!(may_choose_a_registry(text), "{text}");
        }
        assert!(!may_choose_a_registry(
            "save-prefix=~\n; registry=a\n//a.example/:_authToken=${T}"
        ));
    }

    #[test]
    fn each_registry_gets_its_own_login() {
        let text = "; note\n//a.example/:_auth = \"YTpi\"\n//a.example/team/:_authToken=${T} # x\n\
                    //b.example:81/:username=me\n//b.example:81/:_password=cHc=";
        let config = parse(text, |name| Some(name.repeat(2)));
        let login = |url: &str| login(&config, &url.parse().unwrap());
        assert_eq!(login("https://a.example/team/x/").unwrap(), "Bearer TT");
        assert_eq!(login("https://a.example/teams/").unwrap(), "Basic YTpi");
        assert_eq!(login("http://b.example:81/").unwrap(), basic(b"me", b"pw"));
        assert_eq!(login("http://b.example/"), None);
    }
}
