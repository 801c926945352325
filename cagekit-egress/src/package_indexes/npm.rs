//! npm's registries.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use cagekit_core::host::path_in_variable;
use cagekit_core::{OWN_FOLDER, Result};
use serde_json::Value;

use super::ask::Question;
use super::host_settings::{self, Host};
use super::index::{Index, not_on_the_web};
use super::npmrc::{self, Config};
use super::{Furnishing, Settings};

pub(super) async fn settings(host: &mut Host<'_>) -> Result<Settings> {
    let mut config = config(host)?;
    if !config.contains_key("registry") {
        let question = Question {
            programs: &[&["npm"]],
            arguments: &["config", "get", "registry", "--no-update-notifier"],
            ..Question::default()
        };
        config.insert("registry".to_owned(), host.ask(&question).await?.trim().to_owned());
    }
    let registry = |url: &String| {
        let index = Index::parse(url)?;
        let login = npmrc::login(&config, &index.url);
        Some(index.or_login(login))
    };
    let main = config.get("registry").and_then(registry);
    // Before npm 9, a login with no registry in its key was the main one's.
    let main = main.ok_or_else(|| host.cannot_follow(&not_on_the_web("npm's `registry`")))?;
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

/// npm's settings, but for a project's own. Each layer may say where the file of another is.
fn config(host: &mut Host<'_>) -> Result<Config> {
    // npm's program is `bin/npm-cli.js` in its own package, which has the built-in settings.
    let npm = host.program("npm")?.map(|program| host.real_path(&program)).transpose()?;
    let built_in =
        read(host, npm.as_deref().and_then(host_settings::prefix_of).map(|it| it.join("npmrc")))?;
    let variables = variables();
    refuse_exported_settings(host, &variables)?;

    let named = path_setting(&[&variables, &built_in], "userconfig");
    let user = read(host, named.or_else(|| host_settings::in_home_folder(".npmrc")))?;
    let layers = [&variables, &user, &built_in];
    let global_file = match path_setting(&layers, "globalconfig") {
        Some(file) => Some(file),
        None => prefix(host, &layers)?.map(|prefix| prefix.join("etc/npmrc")),
    };
    let global = read(host, global_file)?;
    Ok([built_in, global, user, variables].into_iter().flatten().collect())
}

/// `npm run` passes the project's own settings on as variables, which look like the caller's.
fn refuse_exported_settings(host: &Host<'_>, variables: &Config) -> Result<()> {
    let Some(project) = variables.get("local_prefix") else { return Ok(()) };
    host.refuse_if_planted(&Path::new(project).join(".npmrc"), npmrc::may_choose_a_registry)
}

fn read(host: &mut Host<'_>, file: Option<PathBuf>) -> Result<Config> {
    let Some(file) = file else { return Ok(Config::new()) };
    Ok(npmrc::parse(&host.read(&file)?.unwrap_or_default(), |name| env::var(name).ok()))
}

fn variables() -> Config {
    let setting = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
        let key = if key.starts_with("//") { key.to_owned() } else { key.to_lowercase() };
        let is_setting = prefix.eq_ignore_ascii_case("npm_config_") && !value.is_empty();
        is_setting.then_some((key, value.into_string().ok()?))
    };
    env::vars_os().filter_map(setting).collect()
}

/// The path that the first of these layers to have the key gives.
fn path_setting(layers: &[&Config], key: &str) -> Option<PathBuf> {
    let value = layers.iter().find_map(|layer| layer.get(key))?;
    match value.strip_prefix("~/") {
        Some(in_home) => host_settings::in_home_folder(in_home),
        None => Some(value.into()),
    }
}

/// The folder of global installs. Unless a setting names it, it is the one that Node lies in.
fn prefix(host: &Host<'_>, layers: &[&Config]) -> Result<Option<PathBuf>> {
    if let Some(named) = path_setting(layers, "prefix").or_else(|| path_in_variable("PREFIX")) {
        return Ok(Some(named));
    }
    let node = host.program("node")?.map(|program| host.real_path(&program)).transpose()?;
    Ok(node.as_deref().and_then(host_settings::prefix_of).map(Path::to_owned))
}
