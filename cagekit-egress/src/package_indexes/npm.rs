//! Finds npm's registries, and points the npm inside the sandbox at them.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cagekit_core::host::path_in_variable;
use cagekit_core::{INTERNAL_FOLDER, Result};
use serde_json::Value;

use super::ask::Question;
use super::host_settings::{self, HostSettings};
use super::index::{Index, not_an_http_url};
use super::npmrc::{self, Config};
use super::{PackageConfig, Settings};

pub(super) async fn settings(host: &mut HostSettings<'_>) -> Result<Settings> {
    let mut config = read_config(host)?;
    if !config.contains_key("registry") {
        let question = Question {
            programs: &[&["npm"]],
            arguments: &["config", "get", "registry", "--no-update-notifier"],
            ..Question::default()
        };
        config.insert("registry".to_owned(), host.ask(&question).await?.trim().to_owned());
    }

    let parse_registry = |url: &String| {
        let index = Index::parse(url)?;
        let login = npmrc::login(&config, &index.url);
        Some(index.or_login(login))
    };
    let main = config.get("registry").and_then(parse_registry);
    let main = main.ok_or_else(|| host.preset_error(&not_an_http_url("npm's `registry`")))?;
    // Before npm 9, a login whose key names no registry belonged to the main registry.
    let main = main.or_login(npmrc::login_at(&config, ""));

    let path = format!("{INTERNAL_FOLDER}/npmrc");
    let env = BTreeMap::from([
        ("NPM_CONFIG_REGISTRY".to_owned(), main.url.to_string()),
        ("NPM_CONFIG_GLOBALCONFIG".to_owned(), path.clone()),
    ]);

    // The scopes go in a file, because a shell drops a variable with `@` or `:` in its name.
    let mut scopes_file = String::new();
    let mut indexes = vec![main];
    for (key, url) in config.iter().filter(|(key, _)| is_scope_key(key)) {
        let Some(index) = parse_registry(url) else { continue };
        scopes_file += &format!("{key}={}\n", Value::from(index.url.as_str()));
        if indexes.iter().all(|known| known.url != index.url) {
            indexes.push(index);
        }
    }

    let files = [(path, scopes_file)].into();
    Ok(Settings { indexes, package_config: PackageConfig { env, files } })
}

/// Whether a key has the form `@scope:registry`.
fn is_scope_key(key: &str) -> bool {
    let name = key.strip_prefix('@').and_then(|rest| rest.strip_suffix(":registry"));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c)))
}

/// Merges npm's layers of settings, except a project's own. One layer may say where another's file
/// is.
fn read_config(host: &mut HostSettings<'_>) -> Result<Config> {
    // The real path of `npm` is `bin/npm-cli.js` in npm's own package, which has the built-in
    // settings.
    let npm = host.program("npm")?.map(|program| host.real_path(&program)).transpose()?;
    let npm_package = npm.as_deref().and_then(host_settings::prefix_of);
    let built_in = read_file(host, npm_package.map(|package| package.join("npmrc")))?;
    let variables = settings_from_env();
    refuse_exported_settings(host, &variables)?;

    let configured = path_setting(&[&variables, &built_in], "userconfig");
    let user = read_file(host, configured.or_else(|| host_settings::in_home_folder(".npmrc")))?;
    let layers = [&variables, &user, &built_in];
    let global_file = match path_setting(&layers, "globalconfig") {
        Some(file) => Some(file),
        None => prefix(host, &layers)?.map(|prefix| prefix.join("etc/npmrc")),
    };
    let global = read_file(host, global_file)?;
    Ok([built_in, global, user, variables].into_iter().flatten().collect())
}

/// Fails under `npm run` if a sandbox could have chosen the registry through the project's
/// `.npmrc`. `npm run` passes that file's settings on as environment variables, which look like the
/// caller's.
fn refuse_exported_settings(host: &HostSettings<'_>, variables: &Config) -> Result<()> {
    let Some(project) = variables.get("local_prefix") else { return Ok(()) };
    host.refuse_if_untrusted(&Path::new(project).join(".npmrc"), npmrc::may_choose_a_registry)
}

fn read_file(host: &mut HostSettings<'_>, file: Option<PathBuf>) -> Result<Config> {
    let Some(file) = file else { return Ok(Config::new()) };
    Ok(npmrc::parse(&host.read(&file)?.unwrap_or_default(), |name| env::var(name).ok()))
}

/// The settings in the `npm_config_*` environment variables.
fn settings_from_env() -> Config {
    const PREFIX: &str = "npm_config_";

    let to_setting = |(name, value): (OsString, OsString)| {
        let (prefix, key) = name.to_str()?.split_at_checked(PREFIX.len())?;
        if !prefix.eq_ignore_ascii_case(PREFIX) || value.is_empty() {
            return None;
        }
        let key = if key.starts_with("//") { key.to_owned() } else { key.to_lowercase() };
        Some((key, value.into_string().ok()?))
    };
    env::vars_os().filter_map(to_setting).collect()
}

/// The value of `key` in the first layer that has it, as a path with `~/` expanded.
fn path_setting(layers: &[&Config], key: &str) -> Option<PathBuf> {
    let value = layers.iter().find_map(|layer| layer.get(key))?;
    match value.strip_prefix("~/") {
        Some(in_home) => host_settings::in_home_folder(in_home),
        None => Some(value.into()),
    }
}

/// The folder of global installs. Unless a setting names it, it is Node's installation prefix.
fn prefix(host: &HostSettings<'_>, layers: &[&Config]) -> Result<Option<PathBuf>> {
    if let Some(configured) = path_setting(layers, "prefix").or_else(|| path_in_variable("PREFIX"))
    {
        return Ok(Some(configured));
    }
    let node = host.program("node")?.map(|program| host.real_path(&program)).transpose()?;
    Ok(node.as_deref().and_then(host_settings::prefix_of).map(Path::to_owned))
}
