//! Reads and writes npm's settings files, and finds the logins in them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::Result;
use serde_json::json;
use url::Url;

use super::host_settings::{self, HostSettings};
use super::index::basic_authorization;

pub(super) type Config = BTreeMap<String, String>;

/// Reads a settings file. One that does not exist has no settings.
pub(super) fn read(host: &mut HostSettings<'_>, file: Option<PathBuf>) -> Result<Config> {
    let Some(file) = file else { return Ok(Config::new()) };
    Ok(parse(&host.read(&file)?.unwrap_or_default(), host_settings::variable))
}

/// Writes settings as a file. A value is quoted if it has a character that the format gives a
/// meaning.
pub(super) fn to_text(config: &Config) -> String {
    let is_special = |c: char| c.is_control() || "\"';#\\".contains(c);
    let mut text = String::new();
    for (key, value) in config {
        if value.contains(is_special) {
            text += &format!("{key}={}\n", json!(value));
        } else {
            text += &format!("{key}={value}\n");
        }
    }
    text
}

/// The scope in a key of the form `@scope:registry`.
pub(super) fn scope_of(key: &str) -> Option<&str> {
    let name = key.strip_prefix('@')?.strip_suffix(":registry")?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c)).then_some(name)
}

/// Parses the settings before the first `[section]`. `variable` looks up an environment variable.
fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Config {
    let clean = |raw| expand_variables(unquote(raw), &variable);
    text.lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with('['))
        .filter(|line| !line.starts_with([';', '#']))
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (clean(key), clean(value)))
        .collect()
}

/// Whether a file could name a registry or another settings file. Any key with unusual characters
/// counts, because npm might read it as one of those.
pub(super) fn may_choose_a_registry(text: &str) -> bool {
    let lines = text.split(['\r', '\n']).map(str::trim);
    let settings = lines.filter(|line| !line.starts_with([';', '#', '/']));
    settings.filter_map(|line| line.split_once('=')).any(|(key, _)| {
        let key = key.trim().trim_end_matches("[]");
        let is_plain = key.chars().all(|c| c.is_ascii_lowercase() || c == '-');
        !is_plain || matches!(key, "globalconfig" | "prefix" | "registry" | "userconfig")
    })
}

/// Removes the quotes around a key or a value, or else the comment after it.
fn unquote(raw: &str) -> &str {
    let raw = raw.trim();
    let strip_quotes = |quote| raw.strip_prefix(quote)?.strip_suffix(quote);
    let uncommented = || raw.split([';', '#']).next().unwrap_or_default().trim();
    strip_quotes('"').or_else(|| strip_quotes('\'')).unwrap_or_else(uncommented)
}

/// Replaces each `${NAME}` with the value of that environment variable.
pub(super) fn expand(text: &str) -> String {
    expand_variables(text, host_settings::variable)
}

/// npm has the form `${NAME?}` too, and pnpm and Yarn have `${NAME:-fallback}` and
/// `${NAME-fallback}`.
fn expand_variables(text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    host_settings::expand_references(text, |reference| {
        let (name, fallback) = reference.split_once('-').unwrap_or((reference, ""));
        variable(name.trim_end_matches(['?', ':'])).or_else(|| Some(fallback.to_owned()))
    })
}

/// The `Authorization` value under the longest key that is a prefix of the registry's URL.
pub(super) fn login(config: &Config, registry: &Url) -> Option<String> {
    let url = format!("//{}{}", registry.authority(), registry.path());
    // Cut the URL at each slash after the leading `//`, first with that slash and then without.
    let slashes = url.rmatch_indices('/').map(|(index, _)| index).filter(|&index| index > 1);
    let prefixes = slashes.flat_map(|index| [index + 1, index]).filter_map(|end| url.get(..end));
    prefixes.map(|prefix| format!("{prefix}:")).find_map(|prefix| login_at(config, &prefix))
}

/// The `Authorization` value from the settings whose keys start with `prefix`.
pub(super) fn login_at(config: &Config, prefix: &str) -> Option<String> {
    let get = |name| config.get(&format!("{prefix}{name}")).filter(|value| !value.is_empty());
    if let Some(token) = get("_authToken") {
        return Some(format!("Bearer {token}"));
    }
    if let Some(encoded_pair) = get("_auth") {
        return Some(format!("Basic {encoded_pair}"));
    }
    let user = get("username")?;
    let password = BASE64_STANDARD.decode(get("_password")?).ok()?;
    Some(basic_authorization(user.as_bytes(), &password))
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
        assert_eq!(login("http://b.example:81/").unwrap(), basic_authorization(b"me", b"pw"));
        assert_eq!(login("http://b.example/"), None);
    }
}
