//! cargo's registry, after source replacement.

use std::env;

use cagekit_core::Result;
use serde_json::{Value, json};

use super::ask::Question;
use super::host_settings::{self, Host};
use super::index::{Index, not_on_the_web};
use super::{Furnishing, STAND_IN_TEXT, Settings};

const DEFAULT_SOURCE: &str = "crates-io";
const MOST_REPLACEMENTS: usize = 16;

/// No variable can replace a source.
const CONFIG_INSIDE: &str = "/home/agent/.cargo/config.toml";

pub(super) async fn settings(host: &mut Host<'_>) -> Result<Settings> {
    let config = read(host, "config")?;
    let circle = || host.cannot_follow("cargo's sources replace each other in a circle");
    let name = replacement(&config).ok_or_else(circle)?;
    if name == DEFAULT_SOURCE {
        // Its token is for publishing, and stays where it is.
        let indexes = vec![ask_for_default(host).await?];
        return Ok(Settings { indexes, inside: Furnishing::default() });
    }
    let of_registry = |file: &Value, name: &str, key: &str| {
        let variable = format!("CARGO_REGISTRIES_{name}_{key}").to_uppercase().replace('-', "_");
        env::var(variable).ok().or_else(|| text(&file["registries"][name][key]))
    };
    let url =
        text(&config["source"][name]["registry"]).or_else(|| of_registry(&config, name, "index"));
    let url = url.unwrap_or_default();
    // A token belongs to the registry that has this index, whatever the source is called.
    let registries = config["registries"].as_object().into_iter().flat_map(|all| all.keys());
    let owner = registries.map(String::as_str).chain([name]).find(|name| {
        let index = of_registry(&config, name, "index");
        index.is_some_and(|index| index.trim_end_matches('/') == url.trim_end_matches('/'))
    });
    let (protocol, url) = url.strip_prefix("sparse+").map_or(("", &*url), |url| ("sparse+", url));
    let not_a_url = || host.cannot_follow(&not_on_the_web("cargo's replacement source"));
    let index = Index::parse(url).ok_or_else(not_a_url)?;
    let credentials = read(host, "credentials")?;
    let token_in = |file| of_registry(file, owner?, "token");
    let index = index.or_login(token_in(&credentials).or_else(|| token_in(&config)));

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

/// No command prints cargo's default index, so cargo is given a proxy and seen to ask for it.
async fn ask_for_default(host: &Host<'_>) -> Result<Index> {
    let question = Question {
        programs: &[&["cargo"]],
        arguments: &["search", "--registry", DEFAULT_SOURCE, "a"],
        env: vec![("CARGO_REGISTRIES_CRATES_IO_PROTOCOL", "sparse".into())],
        proxy_variable: Some("CARGO_HTTP_PROXY"),
        ..Question::default()
    };
    let request = host.ask(&question).await?;
    asked_for(&request).ok_or_else(|| host.cannot_follow("cargo asked for no HTTPS index"))
}

fn asked_for(request: &str) -> Option<Index> {
    let (authority, _) = request.strip_prefix("CONNECT ")?.split_once(' ')?;
    Index::parse(&format!("https://{authority}/"))
}

/// As in cargo, the name with no extension wins.
fn read(host: &mut Host<'_>, name: &str) -> Result<Value> {
    let Some(home) = host_settings::path_from("CARGO_HOME", ".cargo") else {
        return Ok(Value::Null);
    };
    for path in [home.join(name), home.join(format!("{name}.toml"))] {
        if let Some(text) = host.read(&path)? {
            // The parser's message quotes the line, which may hold a token.
            let invalid = |_| host.cannot_follow(&format!("{} is not valid TOML", path.display()));
            return toml::from_str(&text).map_err(invalid);
        }
    }
    Ok(Value::Null)
}

/// The source at the end of the chain of `replace-with`, if that has an end.
fn replacement(config: &Value) -> Option<&str> {
    let mut name = DEFAULT_SOURCE;
    for _ in 0..MOST_REPLACEMENTS {
        let Some(next) = config["source"][name]["replace-with"].as_str() else { return Some(name) };
        name = next;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_index_is_where_the_tunnel_would_go() {
        let index = asked_for("CONNECT index.example:443 HTTP/1.1\r\n").unwrap();
        assert_eq!(index.url.as_str(), "https://index.example/");
        assert!(asked_for("GET / HTTP/1.1\r\n").is_none() && asked_for("").is_none());
    }
}
