//! Turns the guards that were found into read-only mounts and pinned links.

use std::path::Path;

use super::grants::Grants;
use super::{commondir, empty, views};
use crate::policy::ResolvedMount;
use crate::policy::guards::{Guard, Guards, Kind, Reason};
use crate::text::shown;
use crate::{Error, Result};

/// Adds the mounts, and returns the links, which not every backend can hold in place.
pub(super) fn add(guards: &Guards, grants: &mut Grants) -> Result<Vec<ResolvedMount>> {
    let mut ordered = Vec::from_iter(&guards.found);
    // What lies in a guarded folder is read-only already. The installation goes first all the same,
    // since a backend that cannot guard it must see it, to refuse the start.
    ordered
        .sort_by_key(|(_, guard)| (guard.kind == Kind::Link, guard.reason != Reason::Installation));
    let mut links = Vec::new();
    for (path, guard) in ordered {
        refuse_if_granted(path, guard, guards)?;
        for (target, is_readonly) in grants.places(path) {
            if is_readonly {
                continue;
            }
            let is_dir = matches!(guard.kind, Kind::Folder | Kind::EmptyFolder);
            let source = match guard.kind {
                Kind::EmptyFile | Kind::EmptyFolder => empty::source(&grants.writable, is_dir)?,
                Kind::NewCommondir if !commondir::reserve(path)? => continue,
                _ => path.clone(),
            };
            let mut mount = views::read_only(&source, &target, is_dir, guard.reason.purpose())?;
            mount.guard = Some(guard.clone());
            if guard.kind == Kind::Link {
                links.push(mount);
            } else {
                grants.insert(mount);
            }
        }
    }
    Ok(links)
}

/// A grant cannot be made read-only and still be what was asked for.
fn refuse_if_granted(path: &Path, guard: &Guard, guards: &Guards) -> Result<()> {
    let cure = match guard.reason {
        Reason::Installation => "mount it read-only, or install cagekit somewhere else",
        Reason::Git => "mount it read-only, or set `writable_git_config`",
        // `enforcement` says that this one does not hold.
        Reason::Records | Reason::PolicyFile | Reason::Protect => return Ok(()),
    };
    if !guards.writable.paths().iter().any(|grant| grant == path) {
        return Ok(());
    }
    let cause = format!("{} would be writable, and it {}", shown(path), guard.reason.cause());
    Err(Error::config(cause, cure))
}
