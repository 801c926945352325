//! Makes read-only the parts of a repository that tell the host's git what to run.
//!
//! Backends pin the folders above a read-only mount, which keeps `.git` from being replaced.
//! Whatever a repository's files say, this only takes write access away.

mod commondir;
mod config;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::empty;
use super::grants::Grants;
use super::host_path::{HostPath, children, read_text};
use crate::policy::MountPurpose;
use crate::text::shown;
use crate::{Error, Result};

const MAX_GUARDS: usize = 256;
const MAX_CONFIG_FILES: usize = 64;
/// With more, their whole folder is made read-only.
const MAX_WORKTREES: usize = 16;

pub(super) fn add(grants: &mut Grants) -> Result<()> {
    let mut search = Search { grants, found: BTreeMap::new(), trees: Vec::new() };
    for top in grants.writable() {
        search.trees.push(top.to_owned());
        if top.join("HEAD").is_file() && top.join("objects").is_dir() {
            search.git_dir(top, top)?;
        }
    }
    let mut seen = BTreeSet::new();
    while let Some(tree) = search.trees.pop() {
        if seen.insert(tree.clone()) {
            search.work_tree(&tree)?;
        }
    }
    // Parents come first, and what lies in a guarded folder is read-only already.
    for (path, Part { is_dir, exists }) in search.found {
        for (target, _) in grants.places(&path).into_iter().filter(|(_, readonly)| !readonly) {
            let source = if exists { path.clone() } else { empty::source(grants, is_dir)? };
            grants.add(&source, &target, is_dir, MountPurpose::GitGuard)?;
        }
    }
    Ok(())
}

struct Part {
    is_dir: bool,
    exists: bool,
}

/// What to do about a part that is missing.
#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Skip,
    EmptyFile,
    EmptyFolder,
}

struct Search<'a> {
    grants: &'a Grants,
    found: BTreeMap<PathBuf, Part>,
    /// The real paths of work trees that are still to be looked at.
    trees: Vec<PathBuf>,
}

impl Search<'_> {
    fn work_tree(&mut self, tree: &Path) -> Result<()> {
        let dot_git = tree.join(".git");
        let Ok(found) = dot_git.symlink_metadata() else { return Ok(()) };
        if found.is_dir() {
            self.git_dir(&dot_git, tree)?;
        } else {
            self.guard_in_place(&dot_git, Missing::Skip)?;
            let text = read_text(&dot_git)?.unwrap_or_default();
            let named = text.strip_prefix("gitdir:").map(|path| tree.join(path.trim()));
            if let Some(git_dir) = named.and_then(|path| path.canonicalize().ok()) {
                self.git_dir(&git_dir, tree)?;
            }
        }
        for (key, value) in config::read(&tree.join(".gitmodules"))? {
            if key == "submodule.path"
                && let Ok(submodule) = tree.join(value).canonicalize()
                && self.grants.is_exposed(&submodule)
            {
                self.trees.push(submodule);
            }
        }
        Ok(())
    }

    fn git_dir(&mut self, own: &Path, tree: &Path) -> Result<()> {
        let named = read_text(&own.join("commondir"))?.map(|path| own.join(path.trim_end()));
        let common = named.and_then(|path| path.canonicalize().ok());
        let common = common.as_deref().unwrap_or(own);
        if !own.join("HEAD").exists() && !common.join("config").exists() {
            return Ok(());
        }
        let settings =
            self.settings(&[common.join("config"), own.join("config.worktree")], tree)?;
        let has = |wanted| settings.iter().any(|(key, value)| key == wanted && value != "false");
        let per_tree =
            if has("extensions.worktreeconfig") { Missing::EmptyFile } else { Missing::Skip };

        self.guard_in_place(&common.join("config"), Missing::EmptyFile)?;
        self.guard_in_place(&common.join("hooks"), Missing::EmptyFolder)?;
        self.guard_linked_hooks(&common.join("hooks"))?;
        self.guard_in_place(&own.join("modules"), Missing::Skip)?;
        self.guard_in_place(&common.join("modules"), Missing::Skip)?;
        // Beside a `commondir`, git would ignore these two settings.
        let file = common.join("commondir");
        if !has("core.bare") && !has("core.worktree") && self.is_open(&file) && !file.exists() {
            commondir::reserve(common)?;
        }
        let mut linked =
            Vec::from_iter(children(&common.join("worktrees"))?.filter(|one| one.is_dir()));
        if linked.len() > MAX_WORKTREES {
            self.guard_in_place(&common.join("worktrees"), Missing::Skip)?;
            linked.clear();
        }
        for git_dir in linked.iter().map(PathBuf::as_path).chain([own, common]) {
            self.guard_in_place(&git_dir.join("commondir"), Missing::Skip)?;
            self.guard_in_place(&git_dir.join("config.worktree"), per_tree)?;
        }
        Ok(())
    }

    /// Reads config files, and guards those that they include and the hooks that they name.
    fn settings(&mut self, own: &[PathBuf], tree: &Path) -> Result<Vec<(String, String)>> {
        let (mut files, mut settings) = ([&config::global_files(), own].concat(), Vec::new());
        for _ in 0..MAX_CONFIG_FILES {
            let Some(file) = files.pop() else { break };
            for (key, value) in config::read(&file)? {
                if key == "include.path" || key == "includeif.path" {
                    let included = config::path(file.parent().unwrap_or(tree), &value);
                    self.guard(&included, Missing::EmptyFile)?;
                    files.push(included);
                } else if key == "core.hookspath" {
                    let hooks = config::path(tree, &value);
                    // Husky's hooks run the scripts in the folder above them.
                    let scripts = hooks.parent().filter(|_| hooks.ends_with(".husky/_"));
                    self.guard(scripts.unwrap_or(&hooks), Missing::EmptyFolder)?;
                    self.guard_linked_hooks(&hooks)?;
                } else if key.starts_with("core.") || key.starts_with("extensions.") {
                    settings.push((key, value));
                }
            }
        }
        Ok(settings)
    }

    fn guard_linked_hooks(&mut self, hooks: &Path) -> Result<()> {
        let mut links = children(hooks)?.filter(|hook| hook.is_symlink());
        links.try_for_each(|hook| self.guard(&hook, Missing::Skip))
    }

    /// Could the sandbox write to this real path, with the guards found so far?
    fn is_open(&self, path: &Path) -> bool {
        !path.ancestors().any(|above| self.found.contains_key(above))
            && self.grants.places(path).iter().any(|(_, readonly)| !readonly)
    }

    /// For a path that git finds by its name. Nothing can be mounted on a link.
    fn guard_in_place(&mut self, path: &Path, missing: Missing) -> Result<()> {
        if path.is_symlink() && self.is_open(path) {
            return Err(Error::config(
                format!(
                    "{} is a symbolic link, which a sandbox could replace to have git run its code",
                    shown(path)
                ),
                "replace the link (for hooks, with `core.hooksPath`), or set `writable_git_config`",
            ));
        }
        self.guard(path, missing)
    }

    fn guard(&mut self, path: &Path, missing: Missing) -> Result<()> {
        // What cannot be followed, git cannot follow either.
        let Ok(path) = HostPath::follow("a part of a repository", path) else { return Ok(()) };
        let part = match path.real.symlink_metadata() {
            Ok(found) if found.is_dir() || found.is_file() => {
                Part { is_dir: found.is_dir(), exists: true }
            }
            Err(_) if missing == Missing::Skip => return Ok(()),
            _ => Part {
                is_dir: missing == Missing::EmptyFolder && !path.real.exists(),
                exists: false,
            },
        };
        if !self.is_open(&path.real) {
            return Ok(());
        }
        if self.found.len() >= MAX_GUARDS {
            let why = format!("is one of more than {MAX_GUARDS} that would have to be read-only");
            return Err(path.refusal(&why, "mount less, or set `writable_git_config`"));
        }
        self.found.insert(path.real, part);
        Ok(())
    }
}
