//! npm's registries.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use cagekit_core::OWN_FOLDER;
use serde_json::Value;

use super::host::{self, Programs};
use super::index::{Index, not_on_the_web};
use super::npmrc::{self, Config};
use super::{Furnishing, Settings};

pub(super) fn settings(programs: &Programs) -> Result<Settings, String> {
    let config = config(programs)?;
    let registry = |url: &String| {
        let index = Index::parse(url)?;
        let login = npmrc::login(&config, &index.url);
        Some(index.or_login(login))
    };
    let main = config.get("registry").and_then(registry);
    // Before npm 9, a login with no registry in its key was the main one's.
    let main = main.ok_or_else(|| not_on_the_web("npm's `registry`"))?;
    let main = main.or_login(npmrc::login_at(&config, ""));

    let path = format!("{OWN_FOLDER}/npmrc");
    let env = BTreeMap::from([
        ("NPM_CONFIG_REGISTRY".to_owned(), main.url.to_string()),
        ("NPM_CONFIG_GLOBALCONFIG".to_owned(), path.clone()),
    ]);
    // A scope goes in a file, because a shell drops a variable with such a name.
    let (mut file, mut indexes) = (String::new(), vec![main]);
    for (key, url) in config.iter().filter(|(key, _)| is_scope(key)) {
        let Some(index) = registry(url) else { continue };
        file += &format!("{key}={}\n", Value::from(index.url.as_str()));
        if indexes.iter().all(|known| known.url != index.url) {
            indexes.push(index);
        }
    }
    Ok(Settings { indexes, inside: Furnishing { env, files: [(path, file)].into() } })
}

fn is_scope(key: &str) -> bool {
    let name = key.strip_prefix('@').and_then(|rest| rest.strip_suffix(":registry"));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c)))
}

/// npm lists neither logins nor URLs that hold one, so those come from where it read them.
fn config(programs: &Programs) -> Result<Config, String> {
    let arguments = ["config", "list", "--json", "--no-update-notifier"];
    let listing = host::output(programs.command("npm")?.args(arguments))?;
    let listed: BTreeMap<String, Value> =
        serde_json::from_str(&listing).map_err(|_| "`npm config list --json` printed no JSON")?;
    let texts = listed.into_iter().filter_map(|(key, value)| Some((key, value.as_str()?.into())));
    let mut config = Config::from_iter(texts);

    let global = config.get("globalconfig").map(PathBuf::from);
    let usual = || host::path_from("NPM_CONFIG_USERCONFIG", ".npmrc");
    let user = config.get("userconfig").map_or_else(usual, PathBuf::from);
    for text in global.into_iter().chain([user]).filter_map(|path| host::read(&path)) {
        config.extend(npmrc::parse(&text, |name| env::var(name).ok()));
    }
    config.extend(env::vars_os().filter_map(|(name, value)| {
        let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
        let key = if key.starts_with("//") { key.to_owned() } else { key.to_lowercase() };
        let is_setting = prefix.eq_ignore_ascii_case("npm_config_") && !value.is_empty();
        is_setting.then_some((key, value.into_string().ok()?))
    }));
    Ok(config)
}
