//! Finds the registries in pnpm's own settings, and gives the pnpm inside the same ones.
//!
//! pnpm also reads `~/.npmrc`. Up to version 10 its own file is `rc`. Later versions have
//! `auth.ini` and `config.yaml`, and ignore the `NPM_CONFIG_*` variables.

use std::path::PathBuf;

use cagekit_core::Result;
use cagekit_core::host::path_in_variable;
use serde_json::Value;

use super::documents::{self, Table};
use super::host_settings::{self, HostSettings};
use super::index::Index;
use super::npm::Registries;
use super::npmrc;

pub(super) const RC_FILE: &str = ".config/pnpm/rc";

/// The settings in `config.yaml` that change what goes into a lock file.
const LOCK_SETTINGS: [&str; 7] = [
    "autoInstallPeers",
    "lockfileIncludeTarballUrl",
    "minimumReleaseAge",
    "minimumReleaseAgeExclude",
    "resolutionMode",
    "saveExact",
    "savePrefix",
];

/// The keys of an entry of `registries` that are copied.
const REGISTRY_KEYS: [&str; 4] = ["prefix", "scopes", "serverType", "supportsTimeField"];

pub(super) fn follow(host: &mut HostSettings<'_>, registries: &mut Registries) -> Result<()> {
    for name in ["pnpm_config_registry", "PNPM_CONFIG_REGISTRY"] {
        registries.copy_variable(host, name, None)?;
    }
    let Some(folder) = config_folder() else { return Ok(()) };

    let files = [("auth.ini", ".config/pnpm/auth.ini"), ("rc", RC_FILE)];
    for (name, name_inside) in files {
        let config = npmrc::read(host, Some(folder.join(name)))?;
        if let Some(url) = config.get("registry") {
            registries.add_main(host, "pnpm's `registry`", url, None)?;
        }
        let text = npmrc::to_text(&registries.copy_npmrc(&config));
        registries.write_in_home(name_inside, text);
        registries.add_logins(config);
    }

    let config = documents::read_yaml(host, &folder.join("config.yaml"))?;
    let copy = copy_yaml(host, &config, registries)?;
    registries.write_in_home(".config/pnpm/config.yaml", documents::to_yaml(host, &copy)?);
    registries.add_logins(logins(&config["_auth"]));
    Ok(())
}

fn config_folder() -> Option<PathBuf> {
    let usual = || Some(host_settings::path_from("XDG_CONFIG_HOME", ".config")?.join("pnpm"));
    path_in_variable("PNPM_CONFIG_HOME").or_else(usual)
}

fn copy_yaml(
    host: &HostSettings<'_>,
    config: &Value,
    registries: &mut Registries,
) -> Result<Table> {
    let mut copy = documents::pick(config, &LOCK_SETTINGS);
    if let Some(url) = config["registry"].as_str() {
        let url = registries.add_main(host, "pnpm's `registry`", &npmrc::expand(url), None)?;
        copy.insert("registry".into(), url.into());
    }

    // An entry is either a scope and its URL, or a URL and a table that lists its scopes.
    let mut routes = Table::new();
    for (key, value) in documents::entries(&config["registries"]) {
        if let Some(url) = value.as_str() {
            if let Some(url) = registries.add_scoped(&npmrc::expand(url), None) {
                routes.insert(key.clone(), url.into());
            }
        } else if value["ecosystem"].as_str().is_none_or(|ecosystem| ecosystem == "npm")
            && let Some(url) = registries.add_scoped(&npmrc::expand(key), None)
        {
            routes.insert(url, documents::pick(value, &REGISTRY_KEYS).into());
        }
    }
    documents::insert_table(&mut copy, "registries", routes);
    Ok(copy)
}

/// Turns `_auth`, which has a token for each scope of each registry, into npm's form. The gateway
/// has one login for a registry, so it takes the first. That is the unscoped `@`, if there is one.
fn logins(auth: &Value) -> npmrc::Config {
    let mut logins = npmrc::Config::new();
    for (url, scopes) in documents::entries(auth) {
        let token = documents::entries(scopes).find_map(|(_, login)| login["authToken"].as_str());
        if let (Some(index), Some(token)) = (Index::parse(url), token) {
            let key = format!("//{}{}:_authToken", index.url.authority(), index.url.path());
            logins.insert(key, npmrc::expand(token));
        }
    }
    logins
}
