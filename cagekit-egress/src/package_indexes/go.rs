//! Finds Go's module proxies and its checksum database, and points the Go inside the sandbox at
//! them.

use std::collections::BTreeMap;

use cagekit_core::Result;

use super::ask::Question;
use super::host_settings::{self, HostSettings, variable};
use super::index::{Index, not_an_http_url};
use super::{Settings, netrc};

/// The settings that list the modules which skip the proxy or the checksum database. Without them,
/// the Go inside would send the names of private modules there.
const MODULE_PATTERNS: [&str; 4] = ["GOINSECURE", "GONOPROXY", "GONOSUMDB", "GOPRIVATE"];

pub(super) async fn settings(host: &mut HostSettings<'_>) -> Result<Settings> {
    let file = read_env_file(host)?;
    let setting = |name: &str| variable(name).or_else(|| file.get(name).cloned());
    let mut settings = Settings::default();

    let proxies = match setting("GOPROXY") {
        Some(proxies) => proxies,
        None => host.ask(&question(&["env", "GOPROXY"])).await?.trim().to_owned(),
    };
    let proxies = add_proxies(&proxies, &mut settings)
        .ok_or_else(|| host.preset_error(&not_an_http_url("an entry of `GOPROXY`")))?;
    settings.package_config.set_variable("GOPROXY", proxies);

    let database = match setting("GOSUMDB") {
        Some(database) => database,
        None => host.ask_if_present(&question(&["env", "GOSUMDB"])).await?.trim().to_owned(),
    };
    if !database.is_empty() {
        let database = add_checksum_database(&database, &mut settings)
            .ok_or_else(|| host.preset_error(&not_an_http_url("the address in `GOSUMDB`")))?;
        settings.package_config.set_variable("GOSUMDB", database);
    }

    for name in MODULE_PATTERNS {
        if let Some(patterns) = setting(name).filter(|_| !host.policy.env.contains_key(name)) {
            settings.package_config.set_variable(name, patterns);
        }
    }

    // Go sends a login from `.netrc` only over TLS, and so does the gateway.
    let netrc = netrc::read(host)?;
    settings.fill_in_logins(|index| {
        if index.origin.is_tls { netrc::login(&netrc, index.url.authority()) } else { None }
    });
    Ok(settings)
}

fn question(arguments: &'static [&'static str]) -> Question {
    Question { programs: &[&["go"]], arguments, ..Question::default() }
}

/// Reads the file that `go env -w` writes.
fn read_env_file(host: &mut HostSettings<'_>) -> Result<BTreeMap<String, String>> {
    let file = match variable("GOENV") {
        Some(name) if name == "off" => None,
        Some(name) => Some(name.into()),
        None if cfg!(target_os = "macos") => {
            host_settings::in_home_folder("Library/Application Support/go/env")
        }
        None => host_settings::path_from("XDG_CONFIG_HOME", ".config")
            .map(|folder| folder.join("go/env")),
    };
    let Some(file) = file else { return Ok(BTreeMap::new()) };
    let text = host.read(&file)?.unwrap_or_default();
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let set = pairs.filter(|(_, value)| !value.is_empty());
    Ok(set.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// Adds each proxy in a `GOPROXY` list, and returns the list without its logins. The separators are
/// kept, because `,` and `|` fall back on the next entry after different errors.
fn add_proxies(list: &str, settings: &mut Settings) -> Option<String> {
    const SEPARATORS: [char; 2] = [',', '|'];

    let mut copy = String::new();
    for piece in list.split_inclusive(SEPARATORS) {
        let entry = piece.trim_end_matches(SEPARATORS);
        let separator = piece.strip_prefix(entry)?;
        match entry.trim() {
            "" => continue,
            // Go never goes past either of these words.
            word @ ("direct" | "off") => return Some(copy + word),
            url if url.contains(":/") => copy += &settings.add_location(url, None)?,
            host => copy += &settings.add_index(&format!("https://{host}"), None)?,
        }
        copy += separator;
    }
    Some(copy)
}

/// Adds the database in a `GOSUMDB` of the form `NAME[+KEY] [URL]`, and returns the setting without
/// its login.
fn add_checksum_database(setting: &str, settings: &mut Settings) -> Option<String> {
    let mut words = setting.split_whitespace();
    let key = words.next()?;
    if key == "off" {
        return Some(key.to_owned());
    }

    let (url, copy) = match words.next() {
        Some(url) => (url.to_owned(), format!("{key} {}", Index::without_login(url)?)),
        None => (format!("https://{}", key.split('+').next()?), key.to_owned()),
    };
    settings.add(Index { has_packages: false, ..Index::parse(&url)? });
    Some(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(settings: &Settings) -> Vec<&str> {
        settings.indexes.iter().map(|index| index.url.as_str()).collect()
    }

    #[test]
    fn a_list_of_proxies_loses_only_its_logins() {
        let mut settings = Settings::default();
        let list = "me:pw@a.example/go|file:///srv/go, ,http://b.example:81/,direct,c.example";
        assert_eq!(
            add_proxies(list, &mut settings).unwrap(),
            "https://a.example/go|file:///srv/go,http://b.example:81/,direct"
        );
        assert_eq!(urls(&settings), ["https://a.example/go/", "http://b.example:81/"]);
        assert_eq!(add_proxies("ftp://me:pw@a.example", &mut settings), None);
    }

    #[test]
    fn a_checksum_database_is_at_its_name_unless_it_has_a_url() {
        let mut settings = Settings::default();
        let mut add = |setting| add_checksum_database(setting, &mut settings).unwrap();
        assert_eq!(add("off"), "off");
        assert_eq!(add("a.example+01+AB/c"), "a.example+01+AB/c");
        assert_eq!(add("b.example https://me:pw@c.example/db"), "b.example https://c.example/db");
        assert_eq!(urls(&settings), ["https://a.example/", "https://c.example/db/"]);
    }
}
