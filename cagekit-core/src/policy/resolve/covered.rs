//! The covers that git could meet inside a sandbox, and how one is replaced by what git tracks.
//!
//! A cover is empty, so git would take the file below it for emptied. The `cagekit` crate prevents
//! that at each start, with what this module tells it of the policy.

use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::grants::Grants;
use super::views::{self, SystemView, View};
use super::{Tracked, TrackedFiles, empty};
use crate::Result;
use crate::host::{self, Folder};
use crate::policy::guards;
use crate::policy::resolved::Filling;
use crate::policy::{MountPurpose, ResolvedMount, ResolvedPolicy};

const WHAT: &str = "a part of a repository";

/// A hidden file or folder in a writable grant.
#[derive(Debug, Clone)]
pub struct Covered {
    /// Its path inside.
    pub target: PathBuf,
    /// The top of its grant, inside.
    pub grant: PathBuf,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// The repository that it lies in, if the sandbox can reach that.
    pub repository: Option<Repository>,
    real: PathBuf,
}

/// A repository as the sandbox sees it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    /// The top of its work tree, inside.
    pub tree: PathBuf,
    /// Its git folder, inside.
    pub git_dir: PathBuf,
    /// Its git folder on the host. The sandbox could have written all that is in it.
    pub real_git_dir: PathBuf,
    /// The folder that holds its objects, inside and on the host. A linked worktree shares another's.
    common_dir: (PathBuf, PathBuf),
}

#[doc(hidden)]
impl ResolvedPolicy {
    /// Every cover in a writable grant.
    pub fn covered_paths(&self) -> Result<Vec<Covered>> {
        let mut covered = Vec::new();
        let mut covers = self
            .mounts
            .iter()
            .filter(|it| {
                it.purpose == MountPurpose::Hidden && it.filling != Some(Filling::GitAttributes)
            })
            .peekable();
        if covers.peek().is_none() {
            return Ok(covered);
        }
        let grants = self.asked_grants();
        for cover in covers {
            let target = Path::new(&cover.target);
            let Some(view) = grants.view_at(target).filter(|view| !view.readonly) else { continue };
            let Ok(below) = target.strip_prefix(view.target) else { continue };
            covered.push(Covered {
                target: target.to_owned(),
                grant: view.target.to_owned(),
                is_dir: cover.is_dir,
                repository: self.repository_around(below, view, &grants)?,
                real: view.source.join(below),
            });
        }
        Ok(covered)
    }

    /// The workspace and the mounts that the user asked for, without any guard or cover.
    fn asked_grants(&self) -> Grants {
        let mut grants = Grants::none(self.writable_grants(), SystemView::None);
        grants.workspace.clone_from(&self.workspace);
        grants
            .mounts
            .extend(self.mounts.iter().filter(|it| it.purpose == MountPurpose::Asked).cloned());
        grants
    }

    fn repository_around(
        &self,
        below: &Path,
        view: View<'_>,
        grants: &Grants,
    ) -> Result<Option<Repository>> {
        // A git folder that is hidden, or in no grant, is out of the sandbox's reach.
        let reach = |path: &Path| -> Result<Option<(PathBuf, PathBuf)>> {
            let Some(found) = grants.writable.find(WHAT, path)?.filter(|it| it.is_dir()) else {
                return Ok(None);
            };
            if found.real.ancestors().any(|above| self.hidden.contains_key(above)) {
                return Ok(None);
            }
            let top = grants
                .views()
                .find(|view| view.source == found.real)
                .map(|view| view.target.to_owned());
            let place = top.or_else(|| grants.places(&found.real).pop().map(|(target, _)| target));
            Ok(place.map(|target| (target, found.real)))
        };
        for folder in below.ancestors().skip(1) {
            let Some((own, common)) =
                guards::git_folders_of(&view.source.join(folder), &grants.writable)?
            else {
                continue;
            };
            let (Some((git_dir, real_git_dir)), Some(common_dir)) = (reach(&own)?, reach(&common)?)
            else {
                return Ok(None);
            };
            let tree = view.target.join(folder).components().collect();
            return Ok(Some(Repository { tree, git_dir, real_git_dir, common_dir }));
        }
        Ok(None)
    }

    /// The policy of a sandbox in which to ask git about a repository. Of the writable grants it has
    /// only the git folder, read-only. Git runs what an earlier sandbox may have put in the config, so
    /// it has this policy's covers and limits, and can learn nothing that this policy's sandbox cannot.
    pub fn for_asking_git(&self, repository: &Repository) -> Result<Self> {
        let mut asking = self.for_asking_inside()?;
        let mut grants = Grants::none(self.writable_grants(), SystemView::None);
        grants.mounts = std::mem::take(&mut asking.mounts);
        let (common, real_common) = &repository.common_dir;
        grants.insert(views::read_only(real_common, common, true, MountPurpose::Asked)?);
        grants.add(&repository.real_git_dir, &repository.git_dir, true, MountPurpose::Asked)?;
        for cover in self.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Hidden) {
            let target = Path::new(&cover.target);
            let around = grants.mounts.iter().rfind(|mount| target.starts_with(&mount.target));
            let is_in_sight = match around {
                Some(mount) => mount.purpose != MountPurpose::Hidden,
                None => self.asked_grants().view_at(target).is_none(),
            };
            if is_in_sight {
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
            ..asking
        })
    }

    /// Shows what git tracks at a covered path, in place of the empty cover. Returns whether the path
    /// is still covered.
    pub fn show_tracked(&mut self, covered: &Covered, tracked: &TrackedFiles) -> Result<bool> {
        let is_its_cover = |mount: &ResolvedMount| Path::new(&mount.target) == covered.target;
        if self.is_only_hidden(covered) && has_same_content(&covered.real, tracked)? {
            // The cover would keep nothing secret, and would keep git from updating the file.
            self.mounts.retain(|mount| !is_its_cover(mount));
            return Ok(false);
        }
        let source = tracked.keep_in(&empty::folder(&self.writable_grants())?)?;
        if let Some(cover) = self.mounts.iter_mut().find(|mount| is_its_cover(mount)) {
            cover.source = source;
            cover.filling = Some(Filling::Tracked);
        }
        Ok(true)
    }

    /// Shows a repository's `info/attributes` with these lines at its end, where they override every
    /// other attribute. It does nothing where no cover can be mounted.
    pub fn add_git_attributes(&mut self, repository: &Repository, lines: &str) -> Result<()> {
        let (common, real_common) = &repository.common_dir;
        let (target, real) = (common.join("info/attributes"), real_common.join("info/attributes"));
        let writable = self.writable_grants();
        // A fork has its parent's.
        self.mounts.retain(|it| {
            it.filling != Some(Filling::GitAttributes) || Path::new(&it.target) != target
        });
        let mut grants = Grants::none(writable.clone(), SystemView::None);
        grants.workspace.clone_from(&self.workspace);
        grants.mounts.clone_from(&self.mounts);
        let Some(found) = writable.trace(WHAT, &real)?.filter(|found| found.real == real) else {
            return Ok(());
        };
        let can_be_made = || {
            let nearest = real.ancestors().find(|above| above.exists());
            nearest.is_some_and(|above| {
                above.is_dir() && rustix::fs::access(above, Access::WRITE_OK).is_ok()
            })
        };
        let has_a_place = found.is_file() || (found.file_type.is_none() && can_be_made());
        if !has_a_place || grants.view_at(&target).is_none_or(|view| view.readonly) {
            return Ok(());
        }
        let mut content = writable.read(WHAT, &real)?.unwrap_or_default();
        content.extend(lines.bytes());
        let file = Tracked::File { content, is_executable: false };
        let source =
            TrackedFiles([(PathBuf::new(), file)].into()).keep_in(&empty::folder(&writable)?)?;
        let mut cover = views::read_only(&source, &target, false, MountPurpose::Hidden)?;
        cover.filling = Some(Filling::GitAttributes);
        grants.insert(cover);
        self.mounts = grants.mounts;
        Ok(())
    }

    /// Whether the path would be an ordinary, writable one but for `hide`.
    fn is_only_hidden(&self, covered: &Covered) -> bool {
        self.hidden.contains_key(&covered.real)
            && !guards::would_be_guarded(self, &covered.real, &covered.target)
    }
}

fn has_same_content(real: &Path, tracked: &TrackedFiles) -> Result<bool> {
    let Some(content) = tracked.as_one_file() else { return Ok(false) };
    let mut present = Vec::new();
    let file = Folder::holding(real).and_then(|(folder, name)| folder.file(name));
    let read = file.and_then(|file| file.take(content.len() as u64 + 1).read_to_end(&mut present));
    let read = host::unless_short(read)
        .map_err(|error| host::cannot_read("the hidden file", real, &error))?;
    Ok(read.is_ok() && present == content)
}
