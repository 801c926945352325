//! Finds the covers that git could meet in a sandbox, and replaces one with the version that git
//! tracks.
//!
//! A cover is empty, so git in the sandbox would think that the hidden file had been emptied, and
//! could commit that. The `cagekit` crate prevents this at each start, using the methods here.

use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::grants::Grants;
use super::views::{self, SystemView};
use super::{TrackedEntry, TrackedFiles, empty};
use crate::Result;
use crate::host::{self, Folder, HostPath};
use crate::policy::guards;
use crate::policy::resolved::CoverContent;
use crate::policy::{MountPurpose, ResolvedMount, ResolvedPolicy};

/// What error messages call the paths that are looked at here.
const PATH_LABEL: &str = "a part of a repository";

/// A hidden file or folder in a writable grant.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct CoveredPath {
    /// The path in the sandbox.
    pub target: PathBuf,
    /// The top of the grant that holds it, in the sandbox.
    pub grant: PathBuf,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// The repository that it lies in, if the sandbox can reach that repository's git folder.
    pub repository: Option<Repository>,
    /// The real path on the host.
    real: PathBuf,
}

/// A repository as the sandbox sees it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[doc(hidden)]
pub struct Repository {
    /// The top of the work tree, in the sandbox.
    pub tree: PathBuf,
    /// The git folder, in the sandbox.
    pub git_dir: PathBuf,
    /// The git folder on the host. A sandbox could have written everything in it.
    pub real_git_dir: PathBuf,
    /// The folder that holds the objects. A linked worktree shares that of the main one.
    common_dir: VisibleFolder,
}

/// A host folder that the sandbox can see.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct VisibleFolder {
    /// The path in the sandbox.
    target: PathBuf,
    /// The real path on the host.
    real: PathBuf,
}

#[doc(hidden)]
impl ResolvedPolicy {
    /// Returns every hidden path that has a cover in a writable grant.
    pub fn covered_paths(&self) -> Result<Vec<CoveredPath>> {
        let is_cover = |mount: &&ResolvedMount| {
            mount.purpose == MountPurpose::Hidden
                && mount.cover_content != Some(CoverContent::GitAttributes)
        };
        let covers: Vec<_> = self.mounts.iter().filter(is_cover).collect();
        if covers.is_empty() {
            return Ok(Vec::new());
        }

        let grants = self.user_grants();
        let mut covered = Vec::new();
        for cover in covers {
            let target = Path::new(&cover.target);
            let Some(view) = grants.view_at(target).filter(|view| !view.readonly) else { continue };
            let Ok(relative) = target.strip_prefix(view.target) else { continue };
            let real = view.source.join(relative);
            covered.push(CoveredPath {
                target: target.to_owned(),
                grant: view.target.to_owned(),
                is_dir: cover.is_dir,
                repository: self.repository_around(target, &real, &grants)?,
                real,
            });
        }
        Ok(covered)
    }

    /// The workspace and the mounts that the user asked for, without toolchains, guards or covers.
    pub(super) fn user_grants(&self) -> Grants {
        let mut grants = Grants::of_resolved(self);
        grants
            .mounts
            .retain(|mount| matches!(mount.purpose, MountPurpose::Asked | MountPurpose::Home));
        grants
    }

    /// Finds the innermost repository around the host path `real`, which the sandbox sees at
    /// `target`. Returns `None` if the sandbox sees none, or cannot see its git folder.
    fn repository_around(
        &self,
        target: &Path,
        real: &Path,
        grants: &Grants,
    ) -> Result<Option<Repository>> {
        for (tree, real_tree) in target.ancestors().zip(real.ancestors()).skip(1) {
            if !grants.shows(real_tree, tree) {
                break;
            }
            let Some(folders) = guards::git_folders_of(real_tree, &grants.writable)? else {
                continue;
            };
            let git_dir = self.visible_folder(&folders.git_dir, grants)?;
            let common_dir = self.visible_folder(&folders.common_dir, grants)?;
            let (Some(git_dir), Some(common_dir)) = (git_dir, common_dir) else {
                return Ok(None);
            };
            return Ok(Some(Repository {
                tree: tree.to_owned(),
                git_dir: git_dir.target,
                real_git_dir: git_dir.real,
                common_dir,
            }));
        }
        Ok(None)
    }

    /// Finds where the sandbox sees a host folder. Returns `None` if the folder is missing, hidden,
    /// or in no grant.
    fn visible_folder(&self, path: &Path, grants: &Grants) -> Result<Option<VisibleFolder>> {
        let Some(found) =
            grants.writable.find_via_any_symlinks(PATH_LABEL, path)?.filter(HostPath::is_dir)
        else {
            return Ok(None);
        };
        if found.real.ancestors().any(|ancestor| self.hidden.contains_key(ancestor)) {
            return Ok(None);
        }
        let target = match grants.views().find(|view| view.source == found.real) {
            Some(view) => Some(view.target.to_owned()),
            None => grants.placements(&found.real).pop().map(|placement| placement.target),
        };
        Ok(target.map(|target| VisibleFolder { target, real: found.real }))
    }

    /// Returns the policy of a helper sandbox in which to run git on a repository. Of the writable
    /// grants, the helper sees only the git folder, read-only.
    ///
    /// Git runs whatever an earlier sandbox put in the repository's config. The helper therefore
    /// gets this policy's covers and limits, so that it can learn nothing that this policy's own
    /// sandbox cannot.
    pub fn helper_for_git(&self, repository: &Repository) -> Result<Self> {
        let mut helper = self.helper_for_sandbox_program()?;
        let mut grants = Grants::empty(self.writable_grants(), SystemView::None);
        grants.mounts = std::mem::take(&mut helper.mounts);
        let common_dir = &repository.common_dir;
        grants.add_read_only(&common_dir.real, &common_dir.target, true, MountPurpose::Asked)?;
        grants.add_read_only(
            &repository.real_git_dir,
            &repository.git_dir,
            true,
            MountPurpose::Asked,
        )?;

        let user_grants = self.user_grants();
        let is_cover = |mount: &&ResolvedMount| {
            mount.purpose == MountPurpose::Hidden || mount.hides_git_credentials()
        };
        for cover in self.mounts.iter().filter(is_cover) {
            let target = Path::new(&cover.target);
            let enclosing = grants.mounts.iter().rfind(|mount| target.starts_with(&mount.target));
            let is_visible = match enclosing {
                Some(mount) => mount.purpose != MountPurpose::Hidden,
                // A path outside every grant lies in the system folders, which the helper sees.
                None => user_grants.view_at(target).is_none(),
            };
            if is_visible {
                grants.insert(cover.clone());
            }
        }

        Ok(Self {
            mounts: grants.mounts,
            memory: self.memory,
            cpus: self.cpus,
            processes: self.processes,
            disk: self.disk,
            deny_syscalls: self.deny_syscalls.clone(),
            ..helper
        })
    }

    /// Replaces a path's empty cover with the version that git tracks. Returns whether the path is
    /// still covered.
    pub fn show_tracked(&mut self, covered: &CoveredPath, tracked: &TrackedFiles) -> Result<bool> {
        let is_its_cover = |mount: &ResolvedMount| Path::new(&mount.target) == covered.target;
        if self.is_only_hidden(covered) && has_same_content(&covered.real, tracked)? {
            // Drop the cover. It would keep nothing secret, and would stop git from updating the
            // file.
            self.mounts.retain(|mount| !is_its_cover(mount));
            return Ok(false);
        }
        let source = tracked.store_in(&empty::covers_folder(&self.writable_grants())?)?;
        if let Some(cover) = self.mounts.iter_mut().find(|mount| is_its_cover(mount)) {
            cover.source = source;
            cover.cover_content = Some(CoverContent::Tracked);
        }
        Ok(true)
    }

    /// Covers a repository's `info/attributes` with a copy that ends in `lines`, where they
    /// override every other attribute. Does nothing if no cover can be mounted there.
    pub fn add_git_attributes(&mut self, repository: &Repository, lines: &str) -> Result<()> {
        let target = repository.common_dir.target.join("info/attributes");
        let real = repository.common_dir.real.join("info/attributes");
        // A fork's policy already has its parent's cover. Remove that first.
        self.mounts.retain(|mount| {
            mount.cover_content != Some(CoverContent::GitAttributes)
                || Path::new(&mount.target) != target
        });

        let mut grants = Grants::of_resolved(self);
        let Some(found) = grants.writable.follow_any_symlinks(PATH_LABEL, &real)? else {
            return Ok(());
        };
        if found.real != real {
            // There is a symlink on the way.
            return Ok(());
        }
        let has_mount_point = found.is_file() || (found.file_type.is_none() && can_create(&real));
        if !has_mount_point || grants.view_at(&target).is_none_or(|view| view.readonly) {
            return Ok(());
        }

        let mut content = grants.writable.read(PATH_LABEL, &real)?.unwrap_or_default();
        content.extend(lines.bytes());
        let file = TrackedEntry::File { content, is_executable: false };
        let files = TrackedFiles([(PathBuf::new(), file)].into());
        let source = files.store_in(&empty::covers_folder(&grants.writable)?)?;

        let mut cover = views::read_only_mount(&source, &target, false, MountPurpose::Hidden)?;
        cover.cover_content = Some(CoverContent::GitAttributes);
        grants.insert(cover);
        self.mounts = grants.mounts;
        Ok(())
    }

    /// Whether only `hide` keeps the path from being an ordinary, writable one.
    fn is_only_hidden(&self, covered: &CoveredPath) -> bool {
        self.hidden.contains_key(&covered.real)
            && !guards::would_be_guarded(self, &covered.real, &covered.target)
    }
}

/// Whether this process could create a missing path: its nearest existing ancestor is a writable
/// folder.
fn can_create(path: &Path) -> bool {
    let Some(ancestor) = path.ancestors().find(|ancestor| ancestor.exists()) else { return false };
    ancestor.is_dir() && rustix::fs::access(ancestor, Access::WRITE_OK).is_ok()
}

/// Whether the host's file has exactly the content that git tracks.
fn has_same_content(real: &Path, tracked: &TrackedFiles) -> Result<bool> {
    let Some(content) = tracked.as_one_file() else { return Ok(false) };
    let mut on_disk = Vec::new();
    let file = Folder::open_parent(real).and_then(|(folder, name)| folder.file(name));
    let read = file.and_then(|file| file.take(content.len() as u64 + 1).read_to_end(&mut on_disk));
    let read = host::propagate_shortage(read)
        .map_err(|error| host::cannot_read("the hidden file", real, &error))?;
    Ok(read.is_ok() && on_disk == content)
}
