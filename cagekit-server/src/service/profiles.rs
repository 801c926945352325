//! The profiles that a request may pick.
//!
//! Only the profiles in the server's policy file are offered. A request cannot pick a built-in one.

use std::collections::BTreeMap;

use cagekit::policy::ResolvedPolicy;
use cagekit::{Builder, Error, Policy, Result};
use cagekit_core::text::{quoted, suggest};

use super::separation;
use super::settings::Settings;

/// The name for the policy file as it stands: its top-level keys, and the `profile` that they name.
pub(crate) const DEFAULT: &str = "default";

/// The policy of each profile, by name.
pub(crate) struct Profiles(BTreeMap<String, Policy>);

impl Profiles {
    /// Checks every profile at start-up, so that a mistake in the policy file is reported to the
    /// server's owner and not to a client.
    pub(crate) async fn new(settings: &Settings) -> Result<Self> {
        let policy_file = &settings.policy;
        let mut policies = BTreeMap::from([(DEFAULT.to_owned(), policy_file.clone())]);
        for name in policy_file.profiles.keys() {
            let mut policy = policy_file.clone();
            policy.profile = Some(name.clone());
            policies.insert(name.clone(), policy);
        }

        let mut resolved = Vec::new();
        for (name, policy) in &mut policies {
            let profile = prepare(policy, settings).map_err(in_profile(name))?;
            separation::keep_out_of_bare_mode(policy, &profile, settings)
                .await
                .map_err(in_profile(name))?;
            resolved.push((name, profile));
        }

        let all_profiles: Vec<_> = resolved.iter().map(|(_, profile)| profile).collect();
        for (name, profile) in &resolved {
            check_audit_key(profile, &all_profiles).map_err(in_profile(name))?;
            separation::check_files(profile, &all_profiles, settings).map_err(in_profile(name))?;
        }
        Ok(Self(policies))
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Policy> {
        self.0.get(name).ok_or_else(|| {
            let cause = format!("this server has no profile {}", quoted(name));
            Error::invalid_argument(cause, suggest(name, self.0.keys().map(String::as_str)))
        })
    }
}

/// Returns a function that adds the profile's name to a configuration error.
fn in_profile(name: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Config { cause, cure, .. } => {
            Error::config(format!("the profile {}: {cause}", quoted(name)), cure)
        }
        other => other,
    }
}

/// Gives a policy the server's default idle timeout, resolves it, and refuses the keys that are not
/// safe on a server.
fn prepare(policy: &mut Policy, settings: &Settings) -> Result<ResolvedPolicy> {
    policy.rule_out_project_home("a server's sandboxes")?;
    let merged = policy.with_profile()?;
    if merged.idle_timeout.is_none() {
        policy.idle_timeout = Some(settings.limits.idle_timeout.into());
    }
    let resolved = Builder::from(policy.clone()).check()?;

    let (cause, cure) = if merged.id.is_some() {
        ("every sandbox would have the same `id`", "leave it out")
    } else if merged.snapshot_store.is_some() {
        ("tenants would share its `snapshot_store`", "leave it out, and name a data folder")
    } else if merged.workspace.is_some() {
        ("every sandbox would share its `workspace`", "use a persistent workspace, or `mounts`")
    } else if resolved.home.folder().is_some() {
        ("every sandbox would share its `home`", "use a persistent workspace, or `mounts`")
    } else if merged.audit.is_some() && settings.audit.is_some() {
        ("it has an `audit` file, and the server has a database", "use one of them")
    } else if env_has_private_value(&resolved, settings) {
        ("its sandboxes would see a token or the database's login", "narrow `env_passthrough`")
    } else {
        return Ok(resolved);
    };
    Err(Error::config(cause, cure))
}

/// Whether a variable in the sandbox would contain a token or another private value.
fn env_has_private_value(profile: &ResolvedPolicy, settings: &Settings) -> bool {
    let tokens = settings.tenants.iter().map(|tenant| &tenant.token);
    let mut private_values = tokens.chain(&settings.private_values);
    private_values.any(|private| profile.env.values().any(|value| value.contains(private)))
}

/// Refuses a profile that shares its audit log with a profile whose `audit_key` is different.
fn check_audit_key(profile: &ResolvedPolicy, all_profiles: &[&ResolvedPolicy]) -> Result<()> {
    let has_conflict = all_profiles
        .iter()
        .any(|other| other.audit == profile.audit && other.audit_key != profile.audit_key);
    if has_conflict {
        let cause = "another profile writes to the same log with another `audit_key`, or none";
        return Err(Error::config(cause, "set the key at the top of the file"));
    }
    Ok(())
}
