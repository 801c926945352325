//! Finds the registries in Bun's own settings, and gives the Bun inside the same ones. Bun also
//! reads `~/.npmrc`.

use cagekit_core::Result;
use cagekit_core::host::path_in_variable;
use serde_json::Value;

use super::documents::{self, Table};
use super::host_settings::{self, HostSettings, variable};
use super::index::basic_authorization;
use super::npm::Registries;

const FILE: &str = ".bunfig.toml";

/// The settings in `[install]` that change what goes into a lock file.
const LOCK_SETTINGS: [&str; 5] =
    ["exact", "minimumReleaseAge", "minimumReleaseAgeExcludes", "peer", "saveTextLockfile"];

pub(super) fn follow(host: &mut HostSettings<'_>, registries: &mut Registries) -> Result<()> {
    let token = variable("BUN_CONFIG_TOKEN").map(|token| format!("Bearer {token}"));
    registries.copy_variable(host, "BUN_CONFIG_REGISTRY", token)?;

    let in_config_home = path_in_variable("XDG_CONFIG_HOME").map(|folder| folder.join(FILE));
    let files = in_config_home.into_iter().chain(host_settings::in_home_folder(FILE));
    let config = documents::read_first_toml(host, files)?;
    let install = &config["install"];

    let mut copy = documents::pick(install, &LOCK_SETTINGS);
    if let Some(url) = url_of(&install["registry"]) {
        let url =
            registries.add_main(host, "Bun's `registry`", &url, login(&install["registry"]))?;
        copy.insert("registry".into(), url.into());
    }
    let mut scopes = Table::new();
    for (scope, registry) in documents::entries(&install["scopes"]) {
        let url = url_of(registry).and_then(|url| registries.add_scoped(&url, login(registry)));
        if let Some(url) = url {
            scopes.insert(scope.clone(), url.into());
        }
    }
    documents::insert_table(&mut copy, "scopes", scopes);

    let mut file = Table::new();
    documents::insert_table(&mut file, "install", copy);
    registries.write_in_home(FILE, documents::to_toml(host, &file)?);
    Ok(())
}

/// A registry is either a URL, or a table with a URL and a login.
fn url_of(registry: &Value) -> Option<String> {
    text(registry).or_else(|| text(&registry["url"]))
}

fn login(registry: &Value) -> Option<String> {
    if let Some(token) = text(&registry["token"]) {
        return Some(format!("Bearer {token}"));
    }
    let user = text(&registry["username"])?;
    Some(basic_authorization(user.as_bytes(), text(&registry["password"])?.as_bytes()))
}

/// A text setting. One of the form `$NAME` stands for that environment variable.
fn text(value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| !text.is_empty())?;
    match text.strip_prefix('$') {
        Some(name) => variable(name),
        None => Some(text.to_owned()),
    }
}
