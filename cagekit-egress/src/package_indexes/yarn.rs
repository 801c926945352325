//! Finds the registries in Yarn's own settings, and gives the Yarn inside the same ones.
//!
//! There are two programs of that name. Yarn 1, or *classic*, reads `~/.npmrc` and `~/.yarnrc`.
//! Later versions, or *berry*, read only `~/.yarnrc.yml`.

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::Result;
use serde_json::{Value, json};

use super::documents::{self, Table};
use super::host_settings::{self, HostSettings, variable};
use super::index::Index;
use super::npm::Registries;
use super::npmrc::{self, Config};

const CLASSIC_FILE: &str = ".yarnrc";
const BERRY_FILE: &str = ".yarnrc.yml";
const SERVER: &str = "npmRegistryServer";

/// The settings of berry that change what goes into a lock file.
const LOCK_SETTINGS: [&str; 4] =
    ["compressionLevel", "defaultSemverRangePrefix", "npmMinimalAgeGate", "npmPreapprovedPackages"];

/// Returns whether classic's settings name its main registry.
pub(super) fn follow_classic(
    host: &mut HostSettings<'_>,
    registries: &mut Registries,
) -> Result<bool> {
    let has_variable = registries.copy_variable(host, "YARN_REGISTRY", None)?;
    let Some(file) = host_settings::in_home_folder(CLASSIC_FILE) else { return Ok(has_variable) };
    let config = parse_classic(&host.read(&file)?.unwrap_or_default());
    if let Some(url) = config.get("registry") {
        registries.add_main(host, "Yarn's `registry`", url, None)?;
    }

    let mut text = String::new();
    for (key, value) in registries.copy_npmrc(&config) {
        text += &format!("{} {}\n", json!(key), json!(value));
    }
    registries.write_in_home(CLASSIC_FILE, text);
    Ok(has_variable || config.contains_key("registry"))
}

/// Parses lines of the form `key value`, in which either may be in quotes.
fn parse_classic(text: &str) -> Config {
    let unquote = |word: &str| word.trim().trim_end_matches(':').trim_matches('"').to_owned();
    let lines = text.lines().filter(|line| !line.starts_with(['#', ' ']));
    let pairs = lines.filter_map(|line| line.split_once(char::is_whitespace));
    pairs.map(|(key, value)| (unquote(key), unquote(value))).collect()
}

/// `npm` has npm's registries, without their logins. berry gets those where it has none of its own.
pub(super) fn follow_berry(
    host: &mut HostSettings<'_>,
    npm: &Config,
    registries: &mut Registries,
) -> Result<()> {
    let config = match host_settings::in_home_folder(BERRY_FILE) {
        Some(file) => documents::read_yaml(host, &file)?,
        None => Value::Null,
    };
    let mut copy = documents::pick(&config, &LOCK_SETTINGS);

    // This login belongs to berry's own main registry, so it never goes to npm's.
    let from_variables = json!({
        "npmAuthToken": variable("YARN_NPM_AUTH_TOKEN"),
        "npmAuthIdent": variable("YARN_NPM_AUTH_IDENT"),
    });
    let main_login = login(&from_variables).or_else(|| login(&config));
    let own_main = variable("YARN_NPM_REGISTRY_SERVER").or_else(|| setting(&config, SERVER));
    if let Some(url) = &own_main {
        let login = registry_login(&config, url).or(main_login);
        let url = registries.add_main(host, "Yarn's `npmRegistryServer`", url, login)?;
        copy.insert(SERVER.into(), url.into());
        registries.copy_variable(host, "YARN_NPM_REGISTRY_SERVER", None)?;
    } else if let Some(url) = npm.get("registry") {
        registries.add_scoped(url, registry_login(&config, url));
        copy.insert(SERVER.into(), json!(url));
    }

    let mut scopes = Table::new();
    for (key, url) in npm {
        if let Some(scope) = npmrc::scope_of(key) {
            scopes.insert(scope.to_owned(), json!({ SERVER: url }));
        }
    }
    for (scope, entry) in documents::entries(&config["npmScopes"]) {
        let Some(url) = setting(entry, SERVER).or_else(|| own_main.clone()) else { continue };
        let login = login(entry).or_else(|| registry_login(&config, &url));
        if let Some(url) = registries.add_scoped(&url, login) {
            scopes.insert(scope.clone(), json!({ SERVER: url }));
        }
    }
    documents::insert_table(&mut copy, "npmScopes", scopes);

    // berry refuses a plain HTTP registry unless its host is listed.
    let mut plain_hosts: Vec<String> = registries.plain_http_hosts().collect();
    let listed = documents::items(&config["unsafeHttpWhitelist"]).filter_map(Value::as_str);
    plain_hosts.extend(listed.map(npmrc::expand));
    if !plain_hosts.is_empty() {
        copy.insert("unsafeHttpWhitelist".into(), plain_hosts.into());
    }

    registries.write_in_home(BERRY_FILE, documents::to_yaml(host, &copy)?);
    Ok(())
}

/// A text setting, with its variables expanded.
fn setting(table: &Value, key: &str) -> Option<String> {
    table[key].as_str().map(npmrc::expand).filter(|value| !value.is_empty())
}

/// The `Authorization` value that a table's `npmAuthToken` or `npmAuthIdent` stands for.
fn login(table: &Value) -> Option<String> {
    if let Some(token) = setting(table, "npmAuthToken") {
        return Some(format!("Bearer {token}"));
    }
    let ident = setting(table, "npmAuthIdent")?;
    let encoded = if ident.contains(':') { BASE64_STANDARD.encode(ident) } else { ident };
    Some(format!("Basic {encoded}"))
}

/// The login in the entry of `npmRegistries` for this URL. An entry's key may lack the scheme.
fn registry_login(config: &Value, url: &str) -> Option<String> {
    let index = Index::parse(url)?;
    let is_for_index = |key: &str| {
        let key = npmrc::expand(key);
        let named =
            if key.starts_with("//") { format!("{}:{key}", index.url.scheme()) } else { key };
        Index::parse(&named).is_some_and(|named| named.url == index.url)
    };
    let (_, entry) =
        documents::entries(&config["npmRegistries"]).find(|(key, _)| is_for_index(key))?;
    login(entry)
}
