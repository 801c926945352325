//! The profiles that a request may pick.
//!
//! Only the profiles in the server's policy file are offered. A request cannot pick a built-in one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cagekit::policy::{LandlockMode, ResolvedPolicy};
use cagekit::{Builder, Error, Policy, Result};
use cagekit_core::text::quoted;
use tokio::sync::OnceCell;

use super::separation;
use super::settings::Settings;

/// The name for the policy file as it stands: its top-level keys, and the `profile` that they name.
pub(crate) const DEFAULT: &str = "default";

/// The server's profiles.
pub(crate) struct Profiles {
    policies: BTreeMap<String, Policy>,
    /// The audit files that the profiles write to.
    pub(crate) audit_files: BTreeSet<PathBuf>,
    falls_back_to_bare_mode: OnceCell<bool>,
}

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
        let audit_files = all_profiles.iter().filter_map(|profile| profile.audit.clone()).collect();
        Ok(Self { policies, audit_files, falls_back_to_bare_mode: OnceCell::new() })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.policies.keys().map(String::as_str)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Policy> {
        self.policies.get(name)
    }

    /// Whether a sandbox of this profile would run in bare mode, which cannot move the workspace.
    pub(crate) async fn uses_bare_mode(&self, profile: &ResolvedPolicy) -> bool {
        if !separation::uses_landlock(profile) {
            return false;
        }
        match profile.landlock_mode {
            LandlockMode::Auto => {
                *self.falls_back_to_bare_mode.get_or_init(separation::falls_back_to_bare_mode).await
            }
            mode => mode == LandlockMode::Bare,
        }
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
