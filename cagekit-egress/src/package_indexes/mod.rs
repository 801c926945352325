//! The presets that follow the caller's own package clients.
//!
//! The host runs no client. It reads each client's settings, from files that no sandbox could have
//! written. What only the client knows, such as its default index, it is asked inside a sandbox.

mod ask;
mod cache;
mod cargo;
mod downloads;
mod gem;
mod host_settings;
mod index;
mod netrc;
mod npm;
mod npmrc;
mod pip;
mod pip_conf;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result};
use futures_util::future::{join_all, try_join_all};
use hyper::header::HeaderValue;

pub use self::ask::AskingBackends;
use self::downloads::Downloads;
use self::host_settings::Host;
use self::index::Index;
use crate::rules::Rules;
use crate::secrets::Secrets;
use crate::tls::trust;

/// The token of a client that will not work without one. The gateway sends the login in its place.
pub(crate) const STAND_IN: HeaderValue = HeaderValue::from_static(STAND_IN_TEXT);
const STAND_IN_TEXT: &str = "cagekit-placeholder-login";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
    downloads: Vec<Arc<Downloads>>,
    /// The real paths of the settings files, if the client has a login.
    private_files: Vec<PathBuf>,
}

/// The indexes that a policy's package presets stand for.
pub struct PackageIndexes(Vec<Found>);

impl PackageIndexes {
    /// Reads the settings of each client that `network` names, and finds where its downloads are.
    pub async fn find(policy: &ResolvedPolicy, backends: &AskingBackends) -> Result<Self> {
        let (_, clients) = Rules::new(policy)?;
        let finding = clients.into_iter().map(|client| find(client, policy, backends));
        try_join_all(finding).await.map(Self)
    }

    /// The files that a login may have come from, which the sandbox must not read.
    pub fn private_files(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().flat_map(|found| &found.private_files).map(PathBuf::as_path)
    }

    /// Allows each client's hosts, and keeps its logins for the gateway to send.
    pub(crate) fn admit(
        self,
        policy: &ResolvedPolicy,
        rules: &mut Rules,
        secrets: &mut Secrets,
    ) -> Result<Furnishing> {
        let mut furnishing = Furnishing::default();
        for Found { settings, downloads, .. } in self.0 {
            for (index, downloads) in settings.indexes.iter().zip(&downloads) {
                index.admit(downloads, rules, secrets)?;
            }
            furnishing.env.extend(settings.inside.env);
            furnishing.files.extend(settings.inside.files);
        }
        // A file that the caller put there wins, and a write through a mount would change the host.
        furnishing.files.retain(|path, _| {
            let mut mounts = policy.mounts.iter();
            !policy.files.contains_key(path)
                && !mounts.any(|mount| Path::new(path).starts_with(&mount.target))
        });
        Ok(furnishing)
    }
}

impl fmt::Debug for PackageIndexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackageIndexes").finish_non_exhaustive()
    }
}

async fn find(client: Client, policy: &ResolvedPolicy, backends: &AskingBackends) -> Result<Found> {
    let mut host = Host::new(client, policy, backends);
    let settings = match client {
        Client::Pip => pip::settings(&mut host).await?,
        Client::Npm => npm::settings(&mut host).await?,
        Client::Cargo => cargo::settings(&mut host).await?,
        Client::Gem => gem::settings(&mut host).await?,
    };
    let with_login = || settings.indexes.iter().filter(|index| index.authorization.is_some());
    trust::check_settings(policy, with_login().any(|index| index.origin.is_tls))?;
    let private_files = if with_login().count() > 0 { host.files_read } else { Vec::new() };
    let asking = settings.indexes.iter().map(|index| downloads::find(client, index, policy));
    Ok(Found { downloads: join_all(asking).await, settings, private_files })
}
