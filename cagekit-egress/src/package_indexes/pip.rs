//! pip's indexes.

use cagekit_core::Result;

use super::ask::Question;
use super::host_settings::{self, Host};
use super::index::{Index, not_on_the_web};
use super::pip_conf::PipConfig;
use super::{Furnishing, Settings, netrc};

pub(super) async fn settings(host: &mut Host<'_>) -> Result<Settings> {
    let config = PipConfig::read(host)?;
    let main = match config.get("index-url") {
        Some(main) => main.to_owned(),
        None => ask_for_default(host).await?,
    };
    let not_a_url = || host.cannot_follow(&not_on_the_web("pip's `index-url`"));
    let main = Index::parse(&main).ok_or_else(not_a_url)?;
    let extras = config.get("extra-index-url").unwrap_or_default();
    let netrc = match host_settings::path_from("NETRC", ".netrc") {
        Some(file) => host.read(&file)?.unwrap_or_default(),
        None => String::new(),
    };
    let indexes = [main].into_iter().chain(extras.split_whitespace().filter_map(Index::parse));
    let indexes = Vec::from_iter(indexes.map(|index| {
        let login = netrc::login(&netrc, index.url.host_str().unwrap_or_default());
        index.or_login(login)
    }));
    let inside = inside(&indexes, config.get("trusted-host").unwrap_or_default());
    Ok(Settings { indexes, inside })
}

async fn ask_for_default(host: &Host<'_>) -> Result<String> {
    let question = Question {
        programs: &[&["pip"], &["pip3"], &["python3", "-m", "pip"]],
        arguments: &["install", "--help"],
        // The width keeps the help from breaking a URL.
        env: vec![("COLUMNS", "4000".into()), ("PIP_CONFIG_FILE", "/dev/null".into())],
        ..Question::default()
    };
    let help = host.ask(&question).await?;
    default_index(&help).ok_or_else(|| host.cannot_follow("pip's help names no index"))
}

fn inside(indexes: &[Index], trusted_outside: &str) -> Furnishing {
    let urls = Vec::from_iter(indexes.iter().map(|index| index.url.as_str()));
    let (main, extras) = urls.split_at(urls.len().min(1));
    // pip passes over a plain HTTP index that it is not told to trust.
    let plain = indexes.iter().filter(|index| !index.origin.is_tls);
    let kept = trusted_outside.split_whitespace().filter(|host| !host.contains('@'));
    let trusted = Vec::from_iter(plain.map(|index| index.url.authority()).chain(kept));
    let variables =
        [("PIP_INDEX_URL", main), ("PIP_EXTRA_INDEX_URL", extras), ("PIP_TRUSTED_HOST", &trusted)];
    let set = variables.into_iter().filter(|(_, values)| !values.is_empty());
    let env = set.map(|(name, values)| (name.to_owned(), values.join(" "))).collect();
    Furnishing { env, ..Furnishing::default() }
}

fn default_index(help: &str) -> Option<String> {
    let (_, option) = help.split_once("--index-url <url>")?;
    let (_, default) = option.split_once("(default")?;
    let url = default.trim_start_matches(':').split_whitespace().next()?;
    Some(url.trim_end_matches(['.', ')']).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_in_the_help() {
        let help = "  --python <python> (default none)\n  -i, --index-url <url>  Base URL (default\n \
                    https://index.example/simple). This should point to (something else).";
        assert_eq!(default_index(help).unwrap(), "https://index.example/simple");
        assert_eq!(default_index("-i, --index-url <url>"), None);
    }
}
