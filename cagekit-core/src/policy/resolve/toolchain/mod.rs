//! The `toolchains` key: mounts what a host program needs to run, and nothing that is stored beside
//! it.
//!
//! `find` locates each program. `requirements` follows its symlinks and collects the mounts and
//! variables, with help from `prefix` for a language's installation and from `rustup` for rustup's
//! proxies. [`add`] then applies the result.

mod find;
mod prefix;
mod requirements;
mod rustup;

use std::collections::BTreeMap;
use std::path::Path;

use super::grants::Grants;
use super::{empty, target};
use crate::Result;
use crate::policy::{MountPurpose, Policy};
pub(in crate::policy) use find::is_bare_name;
pub(super) use find::resolve_shim;
use requirements::Requirements;

/// Where a sandbox looks for programs, after the folders of its `toolchains`.
pub const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/agent/.local/bin";

const AGENT_HOME: &str = "/home/agent";
/// What error messages call the paths that are looked at here.
const PATH_LABEL: &str = "the toolchain";

/// Adds the mounts of the policy's `toolchains` to `grants`, and their variables to `env`.
pub(super) fn add(
    policy: &Policy,
    grants: &mut Grants,
    env: &mut BTreeMap<String, String>,
) -> Result<()> {
    let Some(entries) = &policy.toolchains else { return Ok(()) };
    let writable = grants.writable.and_earlier();
    let mut requirements = Requirements::new(&writable);
    for entry in entries {
        requirements.add_entry(entry)?;
    }
    requirements.check_untrusted_programs()?;

    for (target, source) in &requirements.mounts {
        if !is_already_visible(source, target, grants) {
            // The target must pass the same checks as that of a user's mount.
            target::resolve(None, target, &grants.workdir)?;
            let is_dir = writable.follow_unless_planted(PATH_LABEL, source)?.is_dir();
            grants.add_read_only(source, target, is_dir, MountPurpose::Toolchain)?;
        }
    }
    for file in &requirements.credential_files {
        cover_in_read_only_mounts(file, grants)?;
    }

    // The policy's own `env` wins. Values that `env_passthrough` copied are replaced, because they
    // describe the host.
    for (name, value) in requirements.variables {
        if !policy.env.contains_key(&name) {
            env.insert(name, value);
        }
    }
    if !requirements.path_folders.is_empty() {
        let rest = env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        env.insert("PATH".to_owned(), format!("{}:{rest}", requirements.path_folders.join(":")));
    }
    Ok(())
}

/// Whether the workspace or a mount already shows `source` at `target`.
fn is_already_visible(source: &Path, target: &Path, grants: &Grants) -> bool {
    let Some(view) = grants.view_at(target) else { return false };
    target.strip_prefix(view.target).is_ok_and(|relative| view.source.join(relative) == source)
}

/// Covers a file with an empty one wherever a read-only mount shows it.
fn cover_in_read_only_mounts(file: &Path, grants: &mut Grants) -> Result<()> {
    for placement in grants.placements(file) {
        if placement.readonly {
            let empty_file = empty::file(&grants.writable)?;
            grants.add_read_only(&empty_file, &placement.target, false, MountPurpose::Hidden)?;
        }
    }
    Ok(())
}
