//! Finds the parts of a repository that lie outside a folder, and that git needs in order to work
//! there.
//!
//! The caller grants these paths to a sandbox, but a sandbox could have written the files that name
//! them. So a path counts only if the file at its other end points back, with no symlink on the
//! way in either direction. A sandbox that could write both ends had the access already.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{PATH_LABEL, common_dir, named_git_dir, parse_path_file, parse_selected};
use crate::Result;
use crate::host::{EntryKind, WritableGrants};
use crate::policy::ResolvedPolicy;
use crate::policy::resolve::normalised;

/// The maximum number of linked worktrees that are looked at.
const MAX_WORKTREES: usize = 256;

/// The repository that a folder belongs to. All of its paths are real.
#[derive(Debug)]
pub struct EnclosingRepository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// The folder with the history, if the work tree is a linked worktree or a submodule.
    pub separate_git_folder: Option<PathBuf>,
    /// A linked worktree's own part of that folder, with its index and its `HEAD`.
    pub worktree_git_folder: Option<PathBuf>,
    /// The `.git` file of each linked worktree. If git cannot see that file, it takes the worktree
    /// for deleted, and `git worktree prune` then removes its index and its `HEAD`.
    pub worktree_files: Vec<PathBuf>,
}

impl EnclosingRepository {
    /// Finds the repository of the real path `folder`. Like git, this stays on one file system, and
    /// leaves out another user's repository.
    pub fn of(folder: &Path) -> Result<Option<Self>> {
        let finder = Finder { host: WritableGrants::of_earlier_sandboxes() };
        let Some(top) = finder.top_above(folder)? else { return Ok(None) };
        let Some(own) = finder.metadata(folder)? else { return Ok(None) };
        let is_own = |other: &Metadata| other.uid() == own.uid();
        if !finder.metadata(top)?.is_some_and(|top| is_own(&top) && top.dev() == own.dev()) {
            return Ok(None);
        }

        let dot_git = top.join(".git");
        let Some(entry) = finder.metadata(&dot_git)?.filter(is_own) else { return Ok(None) };
        let mut separate_git_folder = None;
        let mut worktree_git_folder = None;
        if !entry.is_dir() {
            let Some(git_folder) = finder.separate_git_folder(top)? else { return Ok(None) };
            if !finder.metadata(&git_folder)?.is_some_and(|found| is_own(&found)) {
                return Ok(None);
            }
            worktree_git_folder =
                finder.git_dir_of(top)?.filter(|own| own.starts_with(git_folder.join("worktrees")));
            separate_git_folder = Some(git_folder);
        }

        let git_folder = separate_git_folder.as_ref().unwrap_or(&dot_git);
        if !finder.host.has_entry(PATH_LABEL, &git_folder.join("HEAD"))? {
            return Ok(None);
        }
        let worktree_files = finder.worktree_files(git_folder)?;
        Ok(Some(Self {
            top: top.to_owned(),
            separate_git_folder,
            worktree_git_folder,
            worktree_files,
        }))
    }
}

struct Finder {
    host: WritableGrants,
}

impl Finder {
    /// Returns the nearest folder, at or above `folder`, that has a `.git`.
    fn top_above<'a>(&self, folder: &'a Path) -> Result<Option<&'a Path>> {
        for ancestor in folder.ancestors() {
            if self.host.has_entry(PATH_LABEL, &ancestor.join(".git"))? {
                return Ok(Some(ancestor));
            }
        }
        Ok(None)
    }

    /// Returns the real path of `path`, if it exists and no symlink leads to it.
    fn without_symlinks(&self, path: &Path) -> Result<Option<PathBuf>> {
        let found = self.host.find_via_any_symlinks(PATH_LABEL, path)?;
        Ok(found.filter(|found| found.links.is_empty()).map(|found| found.real))
    }

    fn metadata(&self, path: &Path) -> Result<Option<Metadata>> {
        let Some(real) = self.without_symlinks(path)? else { return Ok(None) };
        self.host.none_if_absent(PATH_LABEL, &real, real.symlink_metadata())
    }

    /// Returns the git folder that the `.git` file in `tree` names.
    fn git_dir_of(&self, tree: &Path) -> Result<Option<PathBuf>> {
        match named_git_dir(tree, &self.host)? {
            Some(named) => self.without_symlinks(&named),
            None => Ok(None),
        }
    }

    /// Returns the folder with the history of the linked worktree or the submodule at `top`.
    fn separate_git_folder(&self, top: &Path) -> Result<Option<PathBuf>> {
        let Some(git_dir) = self.git_dir_of(top)? else { return Ok(None) };

        if self.worktree_file(&git_dir)? == Some(top.join(".git")) {
            // A linked worktree's git folder is `worktrees/NAME` in the common folder.
            let common = normalised(&common_dir(&git_dir, &self.host)?);
            let is_inside = git_dir.parent() == Some(&common.join("worktrees"));
            let has_history = self.host.has_entry(PATH_LABEL, &common.join("objects"))?;
            return Ok((is_inside && has_history).then_some(common));
        }

        let config = git_dir.join("config");
        let text = self.host.read(PATH_LABEL, &config)?.unwrap_or_default();
        let Some(setting) = parse_selected(&text, &["core.worktree"], &config)?.pop() else {
            return Ok(None);
        };
        let named_tree = self.without_symlinks(&git_dir.join(setting.value_as_path()))?;
        Ok((named_tree.as_deref() == Some(top)).then_some(git_dir))
    }

    /// Returns the `.git` file of the linked worktree whose git folder is `git_dir`, if the two
    /// name each other.
    fn worktree_file(&self, git_dir: &Path) -> Result<Option<PathBuf>> {
        let Some(text) = self.host.read(PATH_LABEL, &git_dir.join("gitdir"))? else {
            return Ok(None);
        };
        let Some(file) = self.without_symlinks(&git_dir.join(parse_path_file(&text)))? else {
            return Ok(None);
        };
        let Some(tree) = file.parent().filter(|_| file.ends_with(".git")) else { return Ok(None) };
        let points_back = self.git_dir_of(tree)?.as_deref() == Some(git_dir);
        Ok(points_back.then_some(file))
    }

    fn worktree_files(&self, common_dir: &Path) -> Result<Vec<PathBuf>> {
        let folder = common_dir.join("worktrees");
        let mut files = Vec::new();
        for entry in self.host.list(PATH_LABEL, &folder)?.into_iter().take(MAX_WORKTREES) {
            if entry.kind == EntryKind::Folder {
                files.extend(self.worktree_file(&folder.join(entry.name))?);
            }
        }
        Ok(files)
    }
}

impl ResolvedPolicy {
    /// Explains git's "not a git repository", if the workspace belongs to a repository on the host
    /// that the sandbox cannot see in full.
    pub(in crate::policy) fn explain_missing_repository(&self, output: &str) -> Option<String> {
        if !output.contains("fatal: not a git repository") {
            return None;
        }
        let workspace = self.workspace.as_deref()?;
        let finder = Finder { host: self.writable_grants() };
        let top = finder.top_above(workspace).ok()??;

        let is_in_a_grant = |path: &Path| finder.host.could_write(path);
        if !is_in_a_grant(top) {
            return Some(
                "the workspace is only a part of a git repository, and the sandbox cannot see the \
                 rest; make the repository's top folder the workspace"
                    .to_owned(),
            );
        }
        let git_dir = named_git_dir(top, &finder.host).ok()??;
        if is_in_a_grant(&normalised(&git_dir)) {
            return None;
        }
        Some(
            "the workspace's `.git` file names a folder that the sandbox cannot see; if you trust \
             that repository, add its git folder to `mounts` as writable, with `workdir = \"host\"`"
                .to_owned(),
        )
    }
}
