//! Turns a policy's list of presets and rules into rules.

use cagekit_core::text::{quoted, suggest};
use cagekit_core::{Error, Result};

use crate::package_indexes::Client;
use crate::rules::rule::{Hosts, Ports, Rule};

fn services() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("presets.txt").lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(' '))
}

/// The rules, and the package clients whose hosts are still to be found.
///
/// A word with no dot is taken for a preset, since that is what a slip usually is. It is a host if
/// it has a port, or if `is_pinned` says so.
pub(crate) fn expand(
    entries: &[String],
    key: &str,
    is_pinned: impl Fn(&str) -> bool,
) -> Result<(Vec<Rule>, Vec<Client>)> {
    let (mut rules, mut clients) = (Vec::new(), Vec::new());
    for entry in entries {
        let word = entry.trim().to_ascii_lowercase();
        if let Some((_, hosts)) = services().find(|(name, _)| *name == word) {
            for host in hosts.split_whitespace() {
                rules.push(Rule::parse(host, key)?);
            }
        } else if let Some(client) = Client::ALL.into_iter().find(|one| one.preset() == word) {
            clients.extend(Some(client).filter(|client| !clients.contains(client)));
        } else {
            match Rule::parse(entry, key)? {
                Rule { hosts: Hosts::Name(name), ports: Ports::Unwritten }
                    if !word.contains(['.', '/']) && !is_pinned(&name) =>
                {
                    return Err(unknown(entry, key));
                }
                rule => rules.push(rule),
            }
        }
    }
    Ok((rules, clients))
}

/// Like [`expand`], for a list that cannot take a package client.
pub(crate) fn expand_plain(
    entries: &[String],
    key: &str,
    is_pinned: impl Fn(&str) -> bool,
) -> Result<Vec<Rule>> {
    let (rules, clients) = expand(entries, key, is_pinned)?;
    clients.first().map_or(Ok(rules), |client| {
        let cause = format!("`{key}` cannot take the preset `{}`", client.preset());
        Err(Error::config(cause, "list its hosts by name"))
    })
}

fn unknown(entry: &str, key: &str) -> Error {
    let known = services().map(|(name, _)| name).chain(Client::ALL.map(Client::preset));
    let nearest = suggest(entry, known.chain(["public"]));
    let cure = format!("{nearest} For a host of that name, add its port");
    Error::config(format!("`{key}` has the unknown preset {}", quoted(entry)), cure)
}
