//! Covers host files and folders with empty ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::empty;
use super::grants::Grants;
use crate::policy::MountPurpose;
use crate::policy::origin::Origins;
use crate::text::shown;
use crate::{Error, Result};

/// Real paths, and whether each is a folder.
pub(in crate::policy) type Hidden = BTreeMap<PathBuf, bool>;

/// Covers what `hide` has matched, and the policy files that hold a secret. Returns all of those.
pub(super) fn add(mut hidden: Hidden, origins: &Origins, grants: &mut Grants) -> Result<Hidden> {
    // A link may have led anywhere, and `hide` is only about the granted folders.
    hidden.retain(|path, _| !grants.places(path).is_empty());
    // Parents come first, and what lies in a covered folder has no place left.
    for (path, &is_dir) in &hidden {
        refuse_mounts_within(grants, path)?;
        cover(path, is_dir, grants)?;
    }
    for origin in origins.iter().filter(|origin| origin.holds_secret) {
        if let Some(file) = grants.writable.find("the policy file", &origin.path)? {
            cover(&file.real, false, grants)?;
            hidden.insert(file.real, false);
        }
    }
    Ok(hidden)
}

/// Covers a real path wherever the sandbox would see it.
pub(super) fn cover(path: &Path, is_dir: bool, grants: &mut Grants) -> Result<()> {
    let in_grants = grants.places(path).into_iter().map(|(target, _)| target);
    for target in Vec::from_iter(in_grants.chain(grants.place_in_system(path))) {
        grants.add(
            &empty::source(&grants.writable, is_dir)?,
            &target,
            is_dir,
            MountPurpose::Hidden,
        )?;
    }
    Ok(())
}

/// A toolchain taken from a hidden path would show it again, and a sandbox's link can ask for one.
fn refuse_mounts_within(grants: &Grants, hidden: &Path) -> Result<()> {
    let places = grants.places(hidden);
    let clash = grants.mounts.iter().find(|mount| {
        (mount.purpose == MountPurpose::Toolchain && mount.source.starts_with(hidden))
            || places.iter().any(|(place, _)| Path::new(&mount.target).starts_with(place))
    });
    let Some(mount) = clash else { return Ok(()) };
    let target = shown(Path::new(&mount.target));
    let cause = format!("`hide` covers {}, which the mount at {target} needs", shown(hidden));
    Err(Error::config(cause, "narrow `hide`, or leave out that mount or toolchain"))
}
