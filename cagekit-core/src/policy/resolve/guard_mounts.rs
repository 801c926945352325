//! Turns the guards that the search found into read-only mounts and pinned symlinks.

use std::path::Path;

use super::grants::Grants;
use super::views::Placement;
use super::{commondir, empty, views};
use crate::policy::ResolvedMount;
use crate::policy::guards::{Guard, GuardKind, GuardReason, Guards};
use crate::text::shown;
use crate::{Error, Result};

/// Adds a read-only mount for each guard. Returns the guarded symlinks separately, because not
/// every backend can hold those in place.
pub(super) fn add(guards: &Guards, grants: &mut Grants) -> Result<Vec<ResolvedMount>> {
    let mut ordered: Vec<_> = guards.found.iter().collect();
    // Symlinks go last, because one inside a guarded folder is read-only already. So is any other
    // path there, but the installation goes first so that it always gets its own mount: a backend
    // that cannot guard the installation must see that mount, to refuse the start.
    ordered.sort_by_key(|(_, guard)| {
        (guard.kind == GuardKind::Link, guard.reason != GuardReason::Installation)
    });

    let mut links = Vec::new();
    for (path, guard) in ordered {
        refuse_if_granted(path, guard, guards)?;
        for Placement { target, readonly } in grants.placements(path) {
            if readonly {
                continue;
            }
            if guard.kind == GuardKind::NewCommondir {
                // Create the file on the host. If that is impossible, the sandbox cannot create it
                // either, so it needs no mount.
                let is_created = commondir::reserve(path)?;
                if !is_created {
                    continue;
                }
            }

            let is_dir = matches!(guard.kind, GuardKind::Folder | GuardKind::EmptyFolder);
            let source = match guard.kind {
                GuardKind::EmptyFile | GuardKind::EmptyFolder => {
                    empty::source(&grants.writable, is_dir)?
                }
                _ => path.clone(),
            };
            let mut mount =
                views::read_only_mount(&source, &target, is_dir, guard.reason.purpose())?;
            mount.guard = Some(guard.clone());
            if guard.kind == GuardKind::Link {
                links.push(mount);
            } else {
                grants.insert(mount);
            }
        }
    }
    Ok(links)
}

/// Fails if a path that must be read-only is itself a writable grant. Making it read-only would not
/// give the user what they asked for.
fn refuse_if_granted(path: &Path, guard: &Guard, guards: &Guards) -> Result<()> {
    let cure = match guard.reason {
        GuardReason::Installation => "mount it read-only, or install cagekit somewhere else",
        GuardReason::Git => "mount it read-only, or set `writable_git_config`",
        // The start goes ahead, and the enforcement report says that this guard does not hold.
        GuardReason::Records | GuardReason::PolicyFile | GuardReason::Protect => return Ok(()),
    };
    if !guards.writable.paths().iter().any(|grant| grant == path) {
        return Ok(());
    }
    let cause = format!("{} would be writable, and it {}", shown(path), guard.reason.cause());
    Err(Error::config(cause, cure))
}
