//! Expands a policy's list of presets and rules into plain rules.

use cagekit_core::text::{quoted, suggest};
use cagekit_core::{Error, Result};

use crate::package_indexes::PackageClient;
use crate::rules::rule::{Hosts, Ports, Rule};

/// Each service preset's name, and its rules separated by spaces.
fn service_presets() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("presets.txt").lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(' '))
}

/// Returns the rules, and the package clients whose hosts still have to be looked up.
///
/// An unknown word without a dot is an error, because it is usually a misspelt preset. It counts as
/// a host only if it has a port, or if `is_pinned` returns true for it.
pub(crate) fn expand(
    entries: &[String],
    key: &str,
    is_pinned: impl Fn(&str) -> bool,
) -> Result<(Vec<Rule>, Vec<PackageClient>)> {
    let mut rules = Vec::new();
    let mut clients = Vec::new();
    for entry in entries {
        let word = entry.trim().to_ascii_lowercase();
        if let Some((_, hosts)) = service_presets().find(|(name, _)| *name == word) {
            for host in hosts.split_whitespace() {
                rules.push(Rule::parse(host, key)?);
            }
        } else if let Some(client) = PackageClient::from_preset(&word) {
            if !clients.contains(&client) {
                clients.push(client);
            }
        } else {
            let rule = Rule::parse(entry, key)?;
            if let Rule { hosts: Hosts::Name(name), ports: Ports::Unspecified } = &rule
                && !word.contains(['.', '/'])
                && !is_pinned(name)
            {
                return Err(unknown_preset(entry, key));
            }
            rules.push(rule);
        }
    }
    Ok((rules, clients))
}

/// Like [`expand`], for a list in which a package preset is an error.
pub(crate) fn expand_without_packages(
    entries: &[String],
    key: &str,
    is_pinned: impl Fn(&str) -> bool,
) -> Result<Vec<Rule>> {
    let (rules, clients) = expand(entries, key, is_pinned)?;
    if let Some(client) = clients.first() {
        let cause = format!("`{key}` cannot take the preset `{}`", client.preset());
        return Err(Error::config(cause, "list its hosts by name"));
    }
    Ok(rules)
}

fn unknown_preset(entry: &str, key: &str) -> Error {
    let known = service_presets()
        .map(|(name, _)| name)
        .chain(PackageClient::ALL.map(PackageClient::preset));
    let suggestion = suggest(entry, known.chain(["public"]));
    let cure = format!("{suggestion} For a host of that name, add its port");
    Error::config(format!("`{key}` has the unknown preset {}", quoted(entry)), cure)
}
