//! The profiles that a request may pick: those of the server's own file, and no built-in one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cagekit::policy::ResolvedMount;
use cagekit::{Builder, Error, Policy, Result};
use cagekit_core::text::{quoted, suggest};

use crate::Settings;

/// The file's own keys, with the `profile` that it names.
pub(crate) const DEFAULT: &str = "default";

pub(crate) struct Profiles(BTreeMap<String, Policy>);

impl Profiles {
    /// Checks each now, so that a fault in the file is its owner's error and not a client's.
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let file = &settings.policy;
        let mut all = BTreeMap::from([(DEFAULT.to_owned(), file.clone())]);
        for name in file.profiles.keys() {
            all.entry(name.clone()).insert_entry(file.clone()).get_mut().profile =
                Some(name.clone());
        }
        for (name, policy) in &mut all {
            prepare(policy, settings).map_err(|error| match error {
                Error::Config { cause, cure, .. } => {
                    Error::config(format!("the profile {}: {cause}", quoted(name)), cure)
                }
                other => other,
            })?;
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

fn prepare(policy: &mut Policy, settings: &Settings) -> Result<()> {
    let whole = policy.with_profile()?;
    if whole.idle_timeout.is_none() {
        policy.idle_timeout = Some(settings.limits.idle_timeout.into());
    }
    let resolved = Builder::from(policy.clone()).check()?;
    resolved.refuse_if_writable("the server's data folder", &settings.data)?;
    let data = real(&settings.data);
    let shows_data =
        |mount: &ResolvedMount| data.starts_with(&mount.source) || mount.source.starts_with(&data);
    let holds_a_token =
        |value: &String| settings.tenants.iter().any(|tenant| value.contains(&tenant.token));
    let (cause, cure) = if whole.id.is_some() {
        ("every sandbox would have the same `id`", "leave it out")
    } else if whole.snapshot_store.is_some() {
        ("tenants would share its `snapshot_store`", "leave it out, and name a data folder")
    } else if whole.workspace.is_some() {
        ("every sandbox would share its `workspace`", "use a persistent workspace, or `mounts`")
    } else if resolved.mounts.iter().any(shows_data) {
        ("it mounts the data folder, which has every tenant's files", "keep the two apart")
    } else if whole.audit.is_some() && settings.audit.is_some() {
        ("it has an `audit` file, and the server has a database", "use one of them")
    } else if resolved.env.values().any(holds_a_token) {
        ("its sandboxes would see a tenant's token", "narrow `env_passthrough`")
    } else {
        return Ok(());
    };
    Err(Error::config(cause, cure))
}

/// With links resolved as far as it exists.
fn real(path: &Path) -> PathBuf {
    let resolved = |top: &Path| Some(top.canonicalize().ok()?.join(path.strip_prefix(top).ok()?));
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.to_owned())
}
