//! Finds uv's indexes, and points the uv inside the sandbox at them.
//!
//! A variable stays a variable inside, and a setting from a file stays in a file. uv treats the two
//! differently: a variable overrides a project's settings, and `uv add` copies it into the project.
//! Each URL keeps its spelling, because `uv.lock` records it.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use cagekit_core::host::path_in_variable;
use cagekit_core::{INTERNAL_FOLDER, Result};
use serde_json::{Value, json};

use super::Settings;
use super::ask::Question;
use super::documents::{self, Table};
use super::host_settings::{self, HostSettings, variable};
use super::index::{Index, basic_authorization, not_an_http_url};
use super::pip_conf::PipConfig;

/// The variables that name the default index, the stronger first.
const DEFAULT_INDEX_VARIABLES: [&str; 2] = ["UV_DEFAULT_INDEX", "UV_INDEX_URL"];
const EXTRA_INDEX_VARIABLES: [&str; 2] = ["UV_INDEX", "UV_EXTRA_INDEX_URL"];

/// The settings that change what goes into a lock file.
const LOCK_SETTINGS: [&str; 6] = [
    "exclude-newer",
    "exclude-newer-package",
    "fork-strategy",
    "index-strategy",
    "prerelease",
    "resolution",
];

/// The keys of an `[[index]]` that are copied. `authenticate` is not, because uv has no login
/// inside.
const INDEX_KEYS: [&str; 6] =
    ["default", "exclude-newer", "explicit", "format", "ignore-error-codes", "name"];

/// The caller's settings for uv, without those of any project.
pub(super) struct UvConfig {
    /// The system's file and the user's, merged.
    file: Value,
    index_variables: BTreeMap<&'static str, String>,
}

impl UvConfig {
    pub(super) fn read(host: &mut HostSettings<'_>) -> Result<Self> {
        let mut file = json!({});
        if let Some(named) = path_in_variable("UV_CONFIG_FILE") {
            merge(&mut file, documents::read_toml(host, &named)?);
        } else if !variable("UV_NO_CONFIG").is_some_and(|value| is_true(&value)) {
            if let Some(config_home) = host_settings::path_from("XDG_CONFIG_HOME", ".config") {
                merge(&mut file, documents::read_toml(host, &config_home.join("uv/uv.toml"))?);
            }
            merge(&mut file, documents::read_first_toml(host, system_files())?);
        }

        let names = DEFAULT_INDEX_VARIABLES.into_iter().chain(EXTRA_INDEX_VARIABLES);
        let index_variables = names.filter_map(|name| Some((name, variable(name)?))).collect();
        Ok(Self { file, index_variables })
    }

    /// The URL of the index that replaces uv's own default, if there is one.
    pub(super) fn default_index(&self) -> Option<&str> {
        for name in DEFAULT_INDEX_VARIABLES {
            if let Some(entry) = self.index_variables.get(name) {
                return Some(split_name(entry).1);
            }
        }
        match documents::items(&self.file["index"]).find(|index| index["default"] == true) {
            Some(index) => index["url"].as_str(),
            None => self.file["index-url"].as_str(),
        }
    }

    /// Takes pip's indexes where uv has none of its own, since uv does not read pip's settings.
    pub(super) fn fall_back_on(&mut self, pip: &PipConfig) {
        if self.default_index().is_some() {
            return;
        }
        let has_extras = !self.index_variables.is_empty()
            || !self.file["index"].is_null()
            || !self.file["extra-index-url"].is_null();

        let mut from_pip = Table::new();
        if let Some(main) = pip.get("index-url") {
            from_pip.insert("index-url".into(), main.trim_end_matches('/').into());
        }
        if let Some(extras) = pip.get("extra-index-url").filter(|_| !has_extras) {
            let urls = extras.split_whitespace().filter(|url| Index::parse(url).is_some());
            from_pip.insert("extra-index-url".into(), urls.collect());
        }
        merge(&mut self.file, from_pip.into());
    }

    /// Adds uv's indexes and their logins, and the configuration for the uv inside.
    pub(super) fn add_to(
        &self,
        host: &mut HostSettings<'_>,
        settings: &mut Settings,
    ) -> Result<()> {
        self.copy_variables(host, settings)?;

        let mut file = copy_section(host, &self.file, settings)?;
        let for_uv_pip = copy_section(host, &self.file["pip"], settings)?;
        documents::insert_table(&mut file, "pip", for_uv_pip);
        if !file.is_empty() {
            // The file becomes the system's, so that a project's own settings still apply.
            // `UV_CONFIG_FILE` would turn those off.
            let folder = format!("{INTERNAL_FOLDER}/xdg");
            let others = host.policy.env.get("XDG_CONFIG_DIRS").map_or("/etc/xdg", String::as_str);
            let config = &mut settings.package_config;
            config.set_variable("XDG_CONFIG_DIRS", format!("{folder}:{others}"));
            config.files.insert(format!("{folder}/uv/uv.toml"), documents::to_toml(host, &file)?);
        }

        if let Some(store) = credentials_file() {
            let store = documents::read_toml(host, &store)?;
            settings.fill_in_logins(|index| stored_login(&store, index));
        }
        Ok(())
    }

    fn copy_variables(&self, host: &HostSettings<'_>, settings: &mut Settings) -> Result<()> {
        for (variable_name, value) in &self.index_variables {
            let mut entries = Vec::new();
            for entry in value.split_whitespace() {
                let (name, url) = split_name(entry);
                let url = add_index(host, name, url, settings)?;
                entries.push(match name {
                    Some(name) => format!("{name}={url}"),
                    None => url,
                });
            }
            settings.package_config.set_variable(variable_name, entries.join(" "));
        }

        for setting in LOCK_SETTINGS {
            let name = format!("UV_{}", as_variable_name(setting));
            if let Some(value) = variable(&name).filter(|_| !host.policy.env.contains_key(&name)) {
                settings.package_config.set_variable(&name, value);
            }
        }
        Ok(())
    }
}

/// Reads the default index from uv's help text.
pub(super) async fn ask_for_default(host: &HostSettings<'_>) -> Result<Option<String>> {
    let question = Question {
        programs: &[&["uv"]],
        arguments: &["help", "pip", "install"],
        ..Question::default()
    };
    Ok(default_in_help(&host.ask_if_present(&question).await?))
}

fn default_in_help(help: &str) -> Option<String> {
    let (_, option) = help.split_once("--index-url <INDEX_URL>")?;
    let (_, default) = option.split_once("default:")?;
    let (url, _) = default.trim_start().strip_prefix('<')?.split_once('>')?;
    Some(url.to_owned())
}

/// Copies the indexes and the lock settings from the top of uv's file, or from its `[pip]`.
fn copy_section(
    host: &HostSettings<'_>,
    section: &Value,
    settings: &mut Settings,
) -> Result<Table> {
    let mut copy = documents::pick(section, &LOCK_SETTINGS);

    let mut indexes = Vec::new();
    for index in documents::items(&section["index"]) {
        let url = index["url"].as_str().unwrap_or_default();
        let mut entry = documents::pick(index, &INDEX_KEYS);
        entry.insert("url".into(), add_index(host, index["name"].as_str(), url, settings)?.into());
        indexes.push(entry);
    }
    if !indexes.is_empty() {
        copy.insert("index".into(), json!(indexes));
    }

    if let Some(url) = section["index-url"].as_str() {
        copy.insert("index-url".into(), add_index(host, None, url, settings)?.into());
    }
    let mut extras = Vec::new();
    for url in documents::items(&section["extra-index-url"]).filter_map(Value::as_str) {
        extras.push(add_index(host, None, url, settings)?);
    }
    if !extras.is_empty() {
        copy.insert("extra-index-url".into(), extras.into());
    }
    Ok(copy)
}

/// Adds an index, and returns its URL without the login. A local folder is returned as it is.
fn add_index(
    host: &HostSettings<'_>,
    name: Option<&str>,
    url: &str,
    settings: &mut Settings,
) -> Result<String> {
    let added = settings.add_location(url, name.and_then(login_in_variables));
    added.ok_or_else(|| host.preset_error(&not_an_http_url("one of uv's indexes")))
}

/// Splits an entry of the form `URL` or `NAME=URL`.
fn split_name(entry: &str) -> (Option<&str>, &str) {
    match entry.split_once('=') {
        Some((name, url)) if !name.contains([':', '/']) => (Some(name), url),
        _ => (None, entry),
    }
}

/// The login in `UV_INDEX_NAME_USERNAME` and `UV_INDEX_NAME_PASSWORD`.
fn login_in_variables(index_name: &str) -> Option<String> {
    let part = |part| variable(&format!("UV_INDEX_{}_{part}", as_variable_name(index_name)));
    let user = part("USERNAME").unwrap_or_default();
    let password = part("PASSWORD").unwrap_or_default();
    if user.is_empty() && password.is_empty() {
        return None;
    }
    Some(basic_authorization(user.as_bytes(), password.as_bytes()))
}

fn as_variable_name(name: &str) -> String {
    name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// The file in which `uv auth login` stores logins.
fn credentials_file() -> Option<PathBuf> {
    let folder = match path_in_variable("UV_CREDENTIALS_DIR") {
        Some(folder) => folder,
        None => host_settings::path_from("XDG_DATA_HOME", ".local/share")?.join("uv/credentials"),
    };
    Some(folder.join("credentials.toml"))
}

/// The login of the service whose URL is the longest prefix of the index's.
fn stored_login(store: &Value, index: &Index) -> Option<String> {
    let prefix_length = |entry: &Value| {
        let service = Index::parse(entry["service"].as_str()?)?.url;
        index.url.as_str().starts_with(service.as_str()).then_some(service.as_str().len())
    };
    let entries = documents::items(&store["credential"]);
    let matching = entries.filter_map(|entry| Some((prefix_length(entry)?, entry)));
    let (_, entry) = matching.max_by_key(|(length, _)| *length)?;

    if let Some(token) = entry["token"].as_str() {
        return Some(format!("Bearer {token}"));
    }
    let part = |key: &str| entry[key].as_str().unwrap_or_default().as_bytes();
    Some(basic_authorization(part("username"), part("password")))
}

/// The places where the system's file may be. uv reads the first that exists.
fn system_files() -> Vec<PathBuf> {
    let folders = path_in_variable("XDG_CONFIG_DIRS").unwrap_or_else(|| "/etc/xdg".into());
    let folders = env::split_paths(&folders).chain([PathBuf::from("/etc")]);
    folders.map(|folder| folder.join("uv/uv.toml")).collect()
}

/// Adds weaker settings, as uv does: tables are merged, lists are joined, and any other value that
/// is set already stays.
fn merge(stronger: &mut Value, weaker: Value) {
    match (stronger, weaker) {
        (Value::Object(stronger), Value::Object(weaker)) => {
            for (key, value) in weaker {
                merge(stronger.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(stronger), Value::Array(weaker)) => stronger.extend(weaker),
        (stronger @ Value::Null, weaker) => *stronger = weaker,
        _ => {}
    }
}

fn is_true(value: &str) -> bool {
    ["1", "on", "t", "true", "y", "yes"].contains(&value.to_lowercase().as_str())
}
