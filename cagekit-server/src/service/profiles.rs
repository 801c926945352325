//! The profiles that a request may pick: those of the server's own file, and no built-in one.

use std::collections::BTreeMap;

use cagekit::policy::ResolvedPolicy;
use cagekit::{Builder, Error, Policy, Result};
use cagekit_core::text::{quoted, suggest};

use crate::Settings;
use crate::service::separation;

/// The file's own keys, with the `profile` that it names.
pub(crate) const DEFAULT: &str = "default";

pub(crate) struct Profiles(BTreeMap<String, Policy>);

impl Profiles {
    /// Checks each now, so that a fault in the file is its owner's error and not a client's.
    pub(crate) async fn new(settings: &Settings) -> Result<Self> {
        let file = &settings.policy;
        let mut all = BTreeMap::from([(DEFAULT.to_owned(), file.clone())]);
        for name in file.profiles.keys() {
            all.entry(name.clone()).insert_entry(file.clone()).get_mut().profile =
                Some(name.clone());
        }
        let mut resolved = Vec::new();
        for (name, policy) in &mut all {
            let profile = prepare(policy, settings).map_err(within(name))?;
            separation::keep_out_of_bare_mode(policy, &profile, settings)
                .await
                .map_err(within(name))?;
            resolved.push((name, profile));
        }
        for (name, profile) in &resolved {
            let others = resolved.iter().map(|(_, other)| other);
            check_shared(profile, others, settings).map_err(within(name))?;
        }
        Ok(Self(all))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Policy> {
        self.0.get(name).ok_or_else(|| {
            let cause = format!("this server has no profile {}", quoted(name));
            Error::invalid_argument(cause, suggest(name, self.0.keys().map(String::as_str)))
        })
    }
}

fn within(name: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Config { cause, cure, .. } => {
            Error::config(format!("the profile {}: {cause}", quoted(name)), cure)
        }
        other => other,
    }
}

fn prepare(policy: &mut Policy, settings: &Settings) -> Result<ResolvedPolicy> {
    let whole = policy.with_profile()?;
    if whole.idle_timeout.is_none() {
        policy.idle_timeout = Some(settings.limits.idle_timeout.into());
    }
    let resolved = Builder::from(policy.clone()).check()?;
    let tokens = settings.tenants.iter().map(|tenant| &tenant.token);
    let is_shown = |private: &String| resolved.env.values().any(|value| value.contains(private));
    let (cause, cure) = if whole.id.is_some() {
        ("every sandbox would have the same `id`", "leave it out")
    } else if whole.snapshot_store.is_some() {
        ("tenants would share its `snapshot_store`", "leave it out, and name a data folder")
    } else if whole.workspace.is_some() {
        ("every sandbox would share its `workspace`", "use a persistent workspace, or `mounts`")
    } else if whole.audit.is_some() && settings.audit.is_some() {
        ("it has an `audit` file, and the server has a database", "use one of them")
    } else if tokens.chain(&settings.private_values).any(is_shown) {
        ("its sandboxes would see a token or the database's login", "narrow `env_passthrough`")
    } else {
        return Ok(resolved);
    };
    Err(Error::config(cause, cure))
}

/// Checks a profile against what it has in common with `all`, which include itself.
fn check_shared<'a>(
    profile: &ResolvedPolicy,
    all: impl Iterator<Item = &'a ResolvedPolicy> + Clone,
    settings: &'a Settings,
) -> Result<()> {
    if all.clone().any(|other| other.audit == profile.audit && other.audit_key != profile.audit_key)
    {
        let cause = "another profile writes to the same log with another `audit_key`, or none";
        return Err(Error::config(cause, "set the key at the top of the file"));
    }
    separation::check_files(profile, all, settings)
}
