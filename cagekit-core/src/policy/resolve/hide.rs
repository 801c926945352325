//! Hides host files and folders by mounting empty ones over them. Such a mount is called a cover.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::empty;
use super::grants::{Grants, PathKind};
use crate::policy::MountPurpose;
use crate::policy::origin::Origins;
use crate::text::shown;
use crate::{Error, Result};

/// The real paths that are hidden, each with its kind.
pub(in crate::policy) type HiddenPaths = BTreeMap<PathBuf, PathKind>;

/// Covers the paths that `hide` matched, and the policy files that hold a secret. Returns all of
/// those paths.
pub(super) fn add(
    mut hidden: HiddenPaths,
    origins: &Origins,
    grants: &mut Grants,
) -> Result<HiddenPaths> {
    // Drop the paths outside the granted folders, where a matching symlink may have led. `hide`
    // does not apply there.
    hidden.retain(|path, _| !grants.placements(path).is_empty());

    // Parents come first. A path inside a covered folder is no longer visible, so it gets no cover
    // of its own.
    for (path, &kind) in &hidden {
        refuse_mounts_within(grants, path)?;
        cover(path, kind, grants)?;
    }

    for origin in origins.iter().filter(|origin| origin.holds_secret) {
        if let Some(file) =
            grants.writable.find_via_any_symlinks("the policy file", &origin.path)?
        {
            cover_file(&file.real, grants)?;
            hidden.insert(file.real, PathKind::File);
        }
    }
    Ok(hidden)
}

/// Covers a real path wherever the sandbox would see it.
pub(super) fn cover(path: &Path, kind: PathKind, grants: &mut Grants) -> Result<()> {
    let mut targets: Vec<_> =
        grants.placements(path).into_iter().map(|placement| placement.target).collect();
    targets.extend(grants.target_in_system(path));

    let is_dir = kind == PathKind::Folder;
    for target in targets {
        let source = empty::source(&grants.writable, is_dir)?;
        grants.add_read_only(&source, &target, is_dir, MountPurpose::Hidden)?;
    }
    Ok(())
}

/// Like [`cover`], for a path that is known to be a file.
pub(super) fn cover_file(path: &Path, grants: &mut Grants) -> Result<()> {
    cover(path, PathKind::File, grants)
}

/// Fails if a mount lies inside a hidden path, or a toolchain is mounted from there. Such a
/// toolchain would expose the hidden path again, and a symlink that a sandbox planted can ask for
/// one.
fn refuse_mounts_within(grants: &Grants, hidden: &Path) -> Result<()> {
    let placements = grants.placements(hidden);
    let conflict = grants.mounts.iter().find(|mount| {
        (mount.purpose == MountPurpose::Toolchain && mount.source.starts_with(hidden))
            || placements
                .iter()
                .any(|placement| Path::new(&mount.target).starts_with(&placement.target))
    });
    let Some(mount) = conflict else { return Ok(()) };
    let target = shown(Path::new(&mount.target));
    let cause = format!("`hide` covers {}, which the mount at {target} needs", shown(hidden));
    Err(Error::config(cause, "narrow `hide`, or leave out that mount or toolchain"))
}
