//! cargo's registry, after source replacement.

use std::env;
use std::path::Path;

use serde_json::{Value, json};

use super::host::{self, Programs};
use super::index::{Index, not_on_the_web};
use super::{Furnishing, STAND_IN_TEXT, Settings, cargo_default};

const DEFAULT_SOURCE: &str = "crates-io";
const MOST_REPLACEMENTS: usize = 16;

/// No variable can replace a source.
const CONFIG_INSIDE: &str = "/home/agent/.cargo/config.toml";

pub(super) fn settings(programs: &Programs) -> Result<Settings, String> {
    let cargo = programs.command("cargo")?;
    // `cargo config get` is unstable.
    let home = host::path_from("CARGO_HOME", ".cargo");
    let config = read(&home, "config")?;
    let name = replacement(&config)?;
    if name == DEFAULT_SOURCE {
        // Its token is for publishing, and stays where it is.
        let indexes = vec![cargo_default::index(cargo)?];
        return Ok(Settings { indexes, inside: Furnishing::default() });
    }
    let of_registry = |file: &Value, key: &str| {
        let variable = format!("CARGO_REGISTRIES_{name}_{key}").to_uppercase().replace('-', "_");
        env::var(variable).ok().or_else(|| text(&file["registries"][name][key]))
    };
    let url = text(&config["source"][name]["registry"]).or_else(|| of_registry(&config, "index"));
    let url = url.unwrap_or_default();
    let (protocol, url) = url.strip_prefix("sparse+").map_or(("", &*url), |url| ("sparse+", url));
    let index = Index::parse(url).ok_or_else(|| not_on_the_web("cargo's replacement source"))?;
    let token = of_registry(&read(&home, "credentials")?, "token");
    let index = index.or_login(token.or_else(|| of_registry(&config, "token")));

    let url = index.url.as_str();
    let url = if protocol.is_empty() { url.trim_end_matches('/') } else { url };
    let mut file = format!(
        "[source.{DEFAULT_SOURCE}]\nreplace-with = \"cagekit\"\n\n[registries.cagekit]\nindex = {}\n",
        json!(format!("{protocol}{url}"))
    );
    if index.authorization.is_some() {
        // cargo sends nothing to a registry that says `auth-required` until it has a token.
        file += &format!("credential-provider = \"cargo:token\"\ntoken = \"{STAND_IN_TEXT}\"\n");
    }
    let files = [(CONFIG_INSIDE.to_owned(), file)].into();
    Ok(Settings { indexes: vec![index], inside: Furnishing { files, ..Furnishing::default() } })
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// As in cargo, the name with no extension wins.
fn read(home: &Path, name: &str) -> Result<Value, String> {
    let paths = [home.join(name), home.join(format!("{name}.toml"))];
    let found = paths.iter().find_map(|path| Some((path, host::read(path)?)));
    found.map_or(Ok(Value::Null), |(path, text)| {
        // The parser's message quotes the line, which may hold a token.
        toml::from_str(&text).map_err(|_| format!("{} is not valid TOML", path.display()))
    })
}

/// The source at the end of the chain of `replace-with`.
fn replacement(config: &Value) -> Result<&str, String> {
    let mut name = DEFAULT_SOURCE;
    for _ in 0..MOST_REPLACEMENTS {
        let Some(next) = config["source"][name]["replace-with"].as_str() else { return Ok(name) };
        name = next;
    }
    Err("cargo's sources replace each other in a circle".to_owned())
}
