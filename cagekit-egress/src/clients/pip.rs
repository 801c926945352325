//! pip's indexes.

use super::host::{self, Programs};
use super::index::{Index, not_on_the_web};
use super::{Furnishing, Settings, netrc};

pub(super) fn settings(programs: &Programs) -> Result<Settings, String> {
    let pip = |arguments: [&str; 2]| {
        let mut command = programs.command("pip").or_else(|missing| {
            programs.command("pip3").or_else(|_| {
                let mut python = programs.command("python3").map_err(|_| missing)?;
                python.args(["-m", "pip"]);
                Ok::<_, String>(python)
            })
        })?;
        // The width keeps the help from breaking a URL, and a quiet pip lists nothing.
        command.env("COLUMNS", "4000").env("PIP_QUIET", "0");
        host::output(command.env("PIP_DISABLE_PIP_VERSION_CHECK", "1").args(arguments))
    };
    // The help hides passwords and has no extra indexes, so it serves only for the default.
    let listing = pip(["config", "list"])?;
    let main = match setting(&listing, "index-url") {
        Some(main) => main,
        None => default_index(&pip(["install", "--help"])?).ok_or("pip's help names no index")?,
    };
    let main = Index::parse(&main).ok_or_else(|| not_on_the_web("pip's `index-url`"))?;
    let extras = setting(&listing, "extra-index-url").unwrap_or_default();
    let netrc = host::read(&host::path_from("NETRC", ".netrc")).unwrap_or_default();
    let indexes = [main].into_iter().chain(extras.split_whitespace().filter_map(Index::parse));
    let indexes = Vec::from_iter(indexes.map(|index| {
        let login = netrc::login(&netrc, index.url.host_str().unwrap_or_default());
        index.or_login(login)
    }));
    let inside = inside(&indexes, &setting(&listing, "trusted-host").unwrap_or_default());
    Ok(Settings { indexes, inside })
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

/// What `pip install` would use, from the lines of `pip config list`.
fn setting(listing: &str, name: &str) -> Option<String> {
    [":env:", "install", "global"].into_iter().find_map(|section| {
        let key = format!("{section}.{name}=");
        let written = listing.lines().rev().find_map(|line| line.strip_prefix(&key))?;
        Some(unquoted(written.trim())?).filter(|value| !value.trim().is_empty())
    })
}

/// Reads a string as Python prints one.
fn unquoted(written: &str) -> Option<String> {
    let quotes = ['\'', '"'];
    let mut characters = written.strip_prefix(quotes)?.strip_suffix(quotes)?.chars();
    let mut value = String::new();
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => characters.next().map(|next| if "nrt".contains(next) { ' ' } else { next })?,
            plain => plain,
        });
    }
    Some(value)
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

    #[test]
    fn the_nearest_setting_wins() {
        let listing = ":env:.a='1'\nglobal.a='2'\nglobal.b='3'\ninstall.b='\\n4\\n5'\nlist.c='6'";
        let found = ["a", "b", "c"].map(|name| setting(listing, name));
        assert_eq!(found, [Some("1".to_owned()), Some(" 4 5".to_owned()), None]);
    }
}
