//! The presets that follow the caller's own package clients.

mod cache;
mod cargo;
mod cargo_default;
mod downloads;
mod gem;
mod host;
mod index;
mod netrc;
mod npm;
mod npmrc;
mod pip;

use std::collections::BTreeMap;
use std::path::Path;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result};
use futures_util::future::{join_all, try_join_all};
use hyper::header::HeaderValue;

use self::downloads::Downloads;
use self::host::Programs;
use self::index::Index;
use crate::rules::Rules;
use crate::secrets::Secrets;

/// The token of a client that will not work without one. The gateway sends the login in its place.
pub(crate) const STAND_IN: HeaderValue = HeaderValue::from_static(STAND_IN_TEXT);
const STAND_IN_TEXT: &str = "cagekit-placeholder-login";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Client {
    Pip,
    Npm,
    Cargo,
    Gem,
}

impl Client {
    pub(crate) const ALL: [Self; 4] = [Self::Pip, Self::Npm, Self::Cargo, Self::Gem];

    pub(crate) fn preset(self) -> &'static str {
        match self {
            Self::Pip => "pypi",
            Self::Npm => "npm",
            Self::Cargo => "cargo",
            Self::Gem => "rubygems",
        }
    }

    /// `why` must hold nothing that the client printed, since that may have a credential in it.
    fn cannot_follow(self, why: &str) -> Error {
        Error::config(
            format!("the preset `{}` follows the host's own client, but {why}", self.preset()),
            "put that right on the host, or list the hosts by name in `network` instead",
        )
    }
}

/// What sets the clients inside to match. None of it is a credential.
#[derive(Default)]
pub(crate) struct Furnishing {
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) files: BTreeMap<String, String>,
}

/// What one client is set to.
struct Settings {
    indexes: Vec<Index>,
    inside: Furnishing,
}

struct Found {
    settings: Settings,
    /// One for each index.
    downloads: Vec<Downloads>,
}

/// Allows each client's hosts, and keeps its logins for the gateway to send.
pub(crate) async fn follow(
    clients: &[Client],
    policy: &ResolvedPolicy,
    rules: &mut Rules,
    secrets: &mut Secrets,
) -> Result<Furnishing> {
    let finding = clients.iter().map(|&client| cache::get(client, policy, find(client, policy)));
    let mut furnishing = Furnishing::default();
    for found in try_join_all(finding).await? {
        for (index, downloads) in found.settings.indexes.iter().zip(&found.downloads) {
            index.admit(&downloads.hosts, rules, secrets)?;
        }
        furnishing.env.extend(found.settings.inside.env.clone());
        furnishing.files.extend(found.settings.inside.files.clone());
    }
    // A file that the caller put there wins, and a write through a mount would change the host.
    furnishing.files.retain(|path, _| {
        let mut mounts = policy.mounts.iter();
        !policy.files.contains_key(path)
            && !mounts.any(|mount| Path::new(path).starts_with(&mount.target))
    });
    Ok(furnishing)
}

async fn find(client: Client, policy: &ResolvedPolicy) -> Result<Found> {
    let writable = host::writable_folders(policy);
    let reading = tokio::task::spawn_blocking(move || {
        let programs = Programs::outside(writable);
        match client {
            Client::Pip => pip::settings(&programs),
            Client::Npm => npm::settings(&programs),
            Client::Cargo => cargo::settings(&programs),
            Client::Gem => gem::settings(&programs),
        }
    });
    let settings = reading.await.unwrap_or_else(|_| Err("the runtime is stopping".to_owned()));
    let settings = settings.map_err(|why| client.cannot_follow(&why))?;
    let asking = settings.indexes.iter().map(|index| downloads::find(client, index, policy));
    Ok(Found { downloads: join_all(asking).await, settings })
}
