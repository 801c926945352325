//! What a policy asks to have hidden and guarded, and the search for all of it.

use std::path::Path;
use std::sync::Arc;

use super::globs::Globs;
use super::listing_cache::Listings;
use super::search::{Memory, Purpose, Search, Wanted};
use super::{Guards, git, own_files};
use crate::Result;
use crate::policy::origin::Origins;
use crate::policy::resolve::{Hidden, WORKSPACE};
use crate::policy::{MountPurpose, Policy, ResolvedMount};

/// The keys of a policy that choose what is hidden and guarded.
#[derive(Debug, Clone)]
pub(in crate::policy) struct Rules {
    pub(super) hide: Globs,
    pub(super) protect: Globs,
    pub(super) guards_git: bool,
    pub(super) origins: Origins,
    pub(super) is_watched: bool,
}

impl Rules {
    pub(in crate::policy) fn new(policy: &Policy) -> Result<Self> {
        Ok(Self {
            hide: Globs::new("hide", policy.hide.as_deref().unwrap_or_default())?,
            protect: Globs::new("protect", policy.protect.as_deref().unwrap_or_default())?,
            guards_git: policy.writable_git_config != Some(true),
            origins: policy.origins.clone(),
            is_watched: policy.has_guard_watch,
        })
    }

    /// Adds to `guards` all that is to be guarded, and returns what `hide` matches.
    pub(in crate::policy) fn search(
        &self,
        workspace: Option<&Path>,
        mounts: &[ResolvedMount],
        guards: &mut Guards,
    ) -> Result<Hidden> {
        let mut listings = Listings::default();
        let memory = if self.is_watched { Memory::Keep(&mut listings) } else { Memory::None };
        let hidden = guards.within_limit(|guards| {
            self.search_beside(Hidden::new(), memory, workspace, mounts, guards)
        })?;
        guards.listings = Arc::new(listings);
        Ok(hidden)
    }

    /// The same, without entering the folders in `hidden`. After an error, `guards` has what had
    /// been found until then.
    pub(super) fn search_beside(
        &self,
        hidden: Hidden,
        memory: Memory<'_>,
        workspace: Option<&Path>,
        mounts: &[ResolvedMount],
        guards: &mut Guards,
    ) -> Result<Hidden> {
        let has_writable_grant = !guards.writable.paths().is_empty();
        let mut repositories = None;
        if has_writable_grant {
            let searched = own_files::find(guards, &self.origins);
            guards.check(searched)?;
            // This goes before the walk, so that `protect` takes none of these parts for its own.
            if self.guards_git {
                repositories = Some(git::find_around_grants(guards)?);
            }
        }
        let purpose =
            if matches!(memory, Memory::Reuse(_)) { Purpose::Watch } else { Purpose::Start };
        let mut search = Search::new(purpose, guards, hidden).with_memory(memory);
        for folder in granted_folders(workspace, mounts) {
            let paths = [folder.source, folder.target];
            let hide = self.hide.at_paths(&paths).unless_empty();
            let protect =
                self.protect.at_paths(&paths).unless_empty().filter(|_| folder.is_writable);
            search.walk(folder.source, Wanted::new(hide, protect))?;
        }
        let found = search.finish();
        if let Some(repositories) = repositories {
            repositories.find_nested(guards, &found.repositories)?;
        }
        Ok(found.hidden)
    }
}

/// The workspace, or a folder in `mounts`.
pub(super) struct GrantedFolder<'a> {
    pub(super) source: &'a Path,
    pub(super) target: &'a Path,
    is_writable: bool,
}

pub(super) fn granted_folders<'a>(
    workspace: Option<&'a Path>,
    mounts: &'a [ResolvedMount],
) -> Vec<GrantedFolder<'a>> {
    let mut folders = Vec::new();
    if let Some(source) = workspace {
        folders.push(GrantedFolder { source, target: Path::new(WORKSPACE), is_writable: true });
    }
    for mount in mounts.iter().filter(|it| it.is_dir && it.purpose == MountPurpose::Asked) {
        let (source, target) = (mount.source.as_path(), Path::new(&mount.target));
        folders.push(GrantedFolder { source, target, is_writable: !mount.readonly });
    }
    folders
}
