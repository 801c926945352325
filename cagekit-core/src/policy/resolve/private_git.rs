//! Gives a sandbox private copies of the guarded files that ordinary git commands write.
//!
//! A repository's config has a read-only mount, as every guarded file does. A backend that can also
//! mounts a symlink over it, which leads to a copy in cagekit's own folder in the sandbox. Git
//! follows that symlink when it locks and replaces the file.
//!
//! Husky rewrites the folder `.husky/_` at every `npm install`, and would make that fail if it could
//! write the config but not the folder. So that folder gets a private copy too.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::{TrackedEntry, TrackedFiles, empty, views};
use crate::host::{self, Folder};
use crate::policy::guards::{GuardKind, PrivateGitConfig, without_credentials};
use crate::policy::resolved::CoverContent;
use crate::policy::{MountPurpose, ResolvedPolicy};
use crate::{INTERNAL_FOLDER, Result};

/// What error messages call the paths that are looked at here.
const PATH_LABEL: &str = "a part of a repository";
/// The maximum number of private configs, and of private folders. Any others stay read-only.
const MAX_COPIES: usize = 64;
const HUSKY_FOLDER: &str = ".husky";
const GENERATED_HOOKS: &str = "_";

/// A mount that takes the place of a guard's own, on the backends that can apply it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[doc(hidden)]
pub struct PrivateMount {
    /// The guarded path in the sandbox.
    pub target: String,
    /// The path of the copy, in cagekit's own folder in the sandbox.
    pub copy_path: String,
    /// Whether the copy is a folder, which is mounted itself. For a file, a symlink to it is.
    pub is_dir: bool,
}

impl PrivateMount {
    /// The path in the sandbox of what is mounted: the folder itself, or a symlink to the file.
    pub fn node_path(&self) -> String {
        if self.is_dir { self.copy_path.clone() } else { format!("{}.link", self.copy_path) }
    }
}

/// The copies to make once the sandbox runs.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct PrivateGitFiles {
    /// The configs of the repositories.
    pub configs: Vec<PrivateGitConfig>,
    /// The real path of each folder of Husky's on the host, and the path of its copy.
    pub hook_folders: Vec<(PathBuf, String)>,
}

#[doc(hidden)]
impl ResolvedPolicy {
    /// Hides the credentials in the repositories' configs, and adds the private mounts.
    pub fn add_private_git_files(&mut self) -> Result<PrivateGitFiles> {
        // A fork's policy already has its parent's mounts.
        self.private_mounts.clear();
        let mut files = PrivateGitFiles::default();

        // The outer repositories come first, in case there are too many.
        let mut configs = Vec::from_iter(self.guards.repository_configs.clone());
        configs.sort_by_key(|real| real.components().count());
        for real in configs {
            self.add_private_config(&real, &mut files.configs)?;
        }
        if !files.configs.is_empty() {
            self.add_private_hook_folders(&mut files.hook_folders)?;
        }
        Ok(files)
    }

    fn add_private_config(
        &mut self,
        real: &Path,
        configs: &mut Vec<PrivateGitConfig>,
    ) -> Result<()> {
        let targets = self.uncovered_targets(real);
        if targets.is_empty() {
            return Ok(());
        }
        let Some(text) = self.writable_grants().read(PATH_LABEL, real)? else { return Ok(()) };
        let content = without_credentials(&text);
        if content != text {
            self.cover_with(content, &targets)?;
        }

        // A config in a folder that is guarded as a whole, such as a submodule's, has no guard of
        // its own, and stays read-only.
        let guarded = self.mounts.iter().filter(|mount| {
            mount.guard.as_ref().is_some_and(|guard| guard.kind == GuardKind::File)
                && targets.contains(Path::new(&mount.target))
        });
        let guarded_targets: Vec<String> = guarded.map(|mount| mount.target.clone()).collect();
        if guarded_targets.is_empty()
            || configs.len() >= MAX_COPIES
            || !real.ends_with("config")
            || self.is_under_own_protect(real)
        {
            return Ok(());
        }

        // The guest knows the symlinks to these copies by this path, when it packs a folder.
        let copy_path = format!("{INTERNAL_FOLDER}/private-git/{}.config", configs.len());
        let Some(config) = PrivateGitConfig::new(real, copy_path.clone(), &text) else {
            return Ok(());
        };
        configs.push(config);
        for target in guarded_targets {
            let copy_path = copy_path.clone();
            self.private_mounts.push(PrivateMount { target, copy_path, is_dir: false });
        }
        Ok(())
    }

    /// Returns the paths at which the sandbox would see a host file's content.
    fn uncovered_targets(&self, real: &Path) -> BTreeSet<PathBuf> {
        let mut targets = BTreeSet::new();
        for placement in self.user_grants().placements(real) {
            let is_covered = self.mounts.iter().any(|mount| {
                mount.purpose == MountPurpose::Hidden && placement.target.starts_with(&mount.target)
            });
            if !is_covered {
                targets.insert(placement.target);
            }
        }
        targets
    }

    /// Shows `content`, read-only, at each of the targets.
    fn cover_with(&mut self, content: Vec<u8>, targets: &BTreeSet<PathBuf>) -> Result<()> {
        let mut grants = Grants::of_resolved(self);
        let file = TrackedEntry::File { content, is_executable: false };
        let files = TrackedFiles([(PathBuf::new(), file)].into());
        let source = files.store_in(&empty::covers_folder(&grants.writable)?)?;

        for target in targets {
            // This adds nothing if the file has a guard's mount already.
            grants.insert(views::read_only_mount(&source, target, false, MountPurpose::GitGuard)?);
        }
        for mount in &mut grants.mounts {
            if targets.contains(Path::new(&mount.target)) {
                mount.source.clone_from(&source);
                mount.cover_content = Some(CoverContent::GitConfig);
            }
        }
        self.mounts = grants.mounts;
        Ok(())
    }

    fn add_private_hook_folders(&mut self, folders: &mut Vec<(PathBuf, String)>) -> Result<()> {
        for mount in &self.mounts {
            let is_husky = mount.source.ends_with(HUSKY_FOLDER)
                && mount.guard.as_ref().is_some_and(|guard| guard.kind == GuardKind::Folder);
            if !is_husky || folders.len() >= MAX_COPIES {
                continue;
            }
            let target = format!("{}/{GENERATED_HOOKS}", mount.target);
            if self.mounts.iter().any(|inner| Path::new(&inner.target).starts_with(&target)) {
                continue;
            }
            // If there can be no mount point, the folder just stays read-only.
            let made = host::propagate_shortage(make_mount_point(&mount.source))
                .map_err(|error| host::cannot_read(PATH_LABEL, &mount.source, &error))?;
            if made.is_ok() {
                let copy_path = format!("{INTERNAL_FOLDER}/private-git/{}.hooks", folders.len());
                folders.push((mount.source.join(GENERATED_HOOKS), copy_path.clone()));
                self.private_mounts.push(PrivateMount { target, copy_path, is_dir: true });
            }
        }
        Ok(())
    }
}

/// Creates the folder for Husky's generated hooks, which a new clone lacks. Fails if something else
/// has its name.
fn make_mount_point(husky_folder: &Path) -> io::Result<()> {
    let husky = Folder::open(husky_folder)?;
    let name = OsStr::new(GENERATED_HOOKS);
    let is_new = husky.make_folder(name)?;
    let hooks = husky.folder(Path::new(name))?.as_file()?;
    if is_new && rustix::process::geteuid().is_root() {
        let owner = husky.metadata()?;
        fchown(hooks, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}
