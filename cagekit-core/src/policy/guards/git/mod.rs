//! Finds the parts of git repositories that tell the host's git what to run.
//!
//! Those are the hooks, the config files, the files that point git to another git folder, and any
//! path that a setting names. `caller` finds the user's own settings, `config` parses git's config
//! format, and `harmless` filters a config for downloads. `identity` picks the user's settings that
//! a sandbox gets, and `conditions` evaluates the conditional includes among them. `enclosing` finds
//! the parts of a repository that lie outside a workspace.
//!
//! A sandbox changes only a private copy of a repository's config. `credentials` cleans that copy,
//! and `write_back` and `merge` bring its harmless changes to the host.
//!
//! A *work tree* holds the checked-out files, and its *git folder* is usually `.git`. A linked
//! worktree has a git folder of its own, and shares a *common folder* with the main one, which
//! holds the config and the hooks.
//!
//! Backends pin the folders above a read-only mount, so `.git` itself cannot be replaced.

mod caller;
mod conditions;
mod config;
mod credentials;
mod enclosing;
mod harmless;
mod identity;
mod merge;
mod write_back;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use config::Setting;
pub(in crate::policy) use credentials::without_credentials;
pub use enclosing::EnclosingRepository;
pub(super) use harmless::harmless_config;
pub use identity::GitIdentity;
pub use write_back::{PrivateGitConfig, WriteBack};

use super::globs::Globs;
use super::{GuardKind, GuardReason, Guards};
use crate::host::{EntryKind, HostPath, WritableGrants, path_in_variable};
use crate::text::shown;
use crate::{Error, Result};

/// What error messages call the paths that are looked at here.
const PATH_LABEL: &str = "a part of a repository";
const MAX_INCLUDED_FILES: usize = 64;
/// The maximum number of relevant settings in one file. Each costs a lookup of its own.
const MAX_SETTINGS: usize = 1024;
/// With more linked worktrees than this, the whole `worktrees` folder is made read-only.
const MAX_WORKTREES: usize = 16;

/// The settings that name a program, or a folder of them.
const PROGRAM_SETTINGS: [&str; 3] = ["core.fsmonitor", "core.hookspath", "init.templatedir"];
/// The settings that affect what is guarded. All others are ignored.
const RELEVANT_SETTINGS: [&str; 8] = [
    "core.bare",
    "core.fsmonitor",
    "core.hookspath",
    "core.worktree",
    "extensions.worktreeconfig",
    "include.path",
    "includeif.path",
    "init.templatedir",
];

/// Whether `protect` selects the repository whose git folder has this name, by matching its
/// `config`.
pub(super) fn is_protected_repository(globs: &Globs, name: &str) -> bool {
    name.ends_with(".git")
        && globs.step(name, true).below.is_some_and(|inside| inside.step("config", false).is_match)
}

/// The state that [`find_around_grants`] hands on to the search for nested repositories.
pub(super) struct NestedSearch {
    caller_settings: Vec<Setting>,
    seen_trees: BTreeSet<PathBuf>,
}

/// Guards each repository that a writable grant is the top of or lies in, and the one that
/// `GIT_DIR` names.
pub(super) fn find_around_grants(guards: &mut Guards) -> Result<NestedSearch> {
    let mut search = RepositorySearch::new(guards)?;
    for grant in search.guards.writable.paths().to_vec() {
        for folder in grant.ancestors() {
            let result =
                search.guard_bare_repository(folder).and_then(|()| search.guard_work_tree(folder));
            search.guards.propagate_or_record(result)?;
        }
    }

    if let Some(git_dir) = path_in_variable("GIT_DIR") {
        let tree = path_in_variable("GIT_WORK_TREE").unwrap_or_else(|| ".".into());
        search.guard_git_dir(&git_dir, &tree)?;
    }
    Ok(NestedSearch { caller_settings: search.caller_settings, seen_trees: search.seen_trees })
}

impl NestedSearch {
    /// Guards the nested repositories that `protect` selected. Each is given by its git folder or
    /// its `.git` file.
    pub(super) fn find_nested(self, guards: &mut Guards, nested: &BTreeSet<PathBuf>) -> Result<()> {
        let Self { caller_settings, seen_trees } = self;
        let mut search =
            RepositorySearch { guards, reason: GuardReason::Protect, caller_settings, seen_trees };
        for path in nested {
            let result = match path.parent() {
                Some(tree) if path.ends_with(".git") => search.guard_work_tree(tree),
                _ => search.guard_bare_repository(path),
            };
            search.guards.propagate_or_record(result)?;
            let name_ends_in_dot_git = path.as_os_str().as_encoded_bytes().ends_with(b".git");
            let config = if name_ends_in_dot_git { "config" } else { ".git/config" };
            search.guards.record_match(&path.join(config));
        }
        Ok(())
    }
}

/// Guards the repository at a real path, if there is one.
pub(super) fn find_at(guards: &mut Guards, folder: &Path) -> Result<()> {
    let mut search = RepositorySearch::new(guards)?;
    search.guard_bare_repository(folder)?;
    search.guard_work_tree(folder)
}

/// The git folders of one work tree.
pub(in crate::policy) struct GitFolders {
    /// The work tree's own git folder.
    pub(in crate::policy) git_dir: PathBuf,
    /// The folder that it shares with linked worktrees. For the main work tree, this is `git_dir`.
    pub(in crate::policy) common_dir: PathBuf,
}

/// Returns the git folders of `tree`, if it is the top of a work tree. A sandbox may have chosen
/// those paths, so they may lead anywhere.
pub(in crate::policy) fn git_folders_of(
    tree: &Path,
    writable: &WritableGrants,
) -> Result<Option<GitFolders>> {
    let dot_git = tree.join(".git");
    let Some(found) = writable.find_via_any_symlinks(PATH_LABEL, &dot_git)? else {
        return Ok(None);
    };
    let git_dir = if found.is_dir() { Some(found.real) } else { named_git_dir(tree, writable)? };
    let Some(git_dir) = git_dir else { return Ok(None) };
    let common_dir = common_dir(&git_dir, writable)?;
    Ok(Some(GitFolders { git_dir, common_dir }))
}

/// The folder that a work tree's `.git` file names.
fn named_git_dir(tree: &Path, writable: &WritableGrants) -> Result<Option<PathBuf>> {
    let text = writable.read(PATH_LABEL, &tree.join(".git"))?.unwrap_or_default();
    Ok(text.strip_prefix(b"gitdir:").map(|named| tree.join(parse_path_file(named))))
}

/// Returns the folder that a git folder's `commondir` file names, or else the git folder itself.
fn common_dir(git_dir: &Path, writable: &WritableGrants) -> Result<PathBuf> {
    Ok(match writable.read(PATH_LABEL, &git_dir.join("commondir"))? {
        Some(named) => git_dir.join(parse_path_file(&named)),
        None => git_dir.to_owned(),
    })
}

/// Guards the parts of repositories, one repository after another.
struct RepositorySearch<'a> {
    guards: &'a mut Guards,
    /// The reason that each new guard gets.
    reason: GuardReason,
    /// The settings that apply to every repository.
    caller_settings: Vec<Setting>,
    seen_trees: BTreeSet<PathBuf>,
}

impl<'a> RepositorySearch<'a> {
    /// Reads the caller's own settings, and guards their files and the absolute paths in them.
    fn new(guards: &'a mut Guards) -> Result<Self> {
        let reason = GuardReason::Git;
        let mut search =
            Self { guards, reason, caller_settings: Vec::new(), seen_trees: BTreeSet::new() };

        let mut files = caller::system_files(&search.guards.writable)?;
        for file in &files {
            search.guard(file, None)?;
        }

        // Reserve a missing file with an empty one, unless the whole host is writable: new files in
        // the home folder would then guard nothing.
        let is_host_writable = search.guards.writable.could_write(Path::new("/"));
        let if_missing = if is_host_writable { None } else { Some(GuardKind::EmptyFile) };
        for file in caller::user_files() {
            search.guard(&file, if_missing)?;
            files.push(file);
        }

        let mut settings = caller::settings_in_variables();
        for setting in settings.iter().filter(|setting| is_include(setting)) {
            files.push(search.included_file(setting, Path::new("/"))?);
        }
        settings.extend(search.read_settings(files)?);
        search.guard_named_paths(&settings, None)?;
        search.caller_settings = settings;
        Ok(search)
    }

    /// Guards `folder`, if git would treat it as a bare repository.
    fn guard_bare_repository(&mut self, folder: &Path) -> Result<()> {
        // Skip a folder called `.git`, which is guarded as a part of its work tree.
        let is_bare = !folder.ends_with(".git")
            && self.has_entry(folder, "HEAD")?
            && (self.has_entry(folder, "objects")? || self.has_entry(folder, "commondir")?);
        if is_bare { self.guard_git_dir(folder, folder) } else { Ok(()) }
    }

    /// Guards a work tree's repository, with its submodules and its linked worktrees.
    fn guard_work_tree(&mut self, top: &Path) -> Result<()> {
        let mut trees = vec![top.to_owned()];
        while let Some(tree) = trees.pop() {
            if !self.seen_trees.insert(tree.clone()) {
                continue;
            }
            let Some(git_dir) = self.follow_dot_git(&tree)? else { continue };
            self.guard_git_dir(&git_dir, &tree)?;
            for other in self.related_work_trees(&tree, &git_dir)? {
                if let Some(found) = self.find_via_any_symlinks(&other)?
                    && found.is_dir()
                    && self.guards.writable.could_write(&found.real)
                {
                    trees.push(found.real);
                }
            }
        }
        Ok(())
    }

    /// Returns a work tree's git folder, and guards the way to it. `.git` may be a folder, a
    /// symlink, or a file that names a folder.
    fn follow_dot_git(&mut self, tree: &Path) -> Result<Option<PathBuf>> {
        let dot_git = tree.join(".git");
        let Some(found) = self.guards.writable.follow_any_symlinks(PATH_LABEL, &dot_git)? else {
            return Ok(None);
        };
        if found.is_dir() {
            self.guards.add_links(&found, self.reason)?;
            return Ok(Some(found.real));
        }
        self.guard(&dot_git, None)?;
        named_git_dir(tree, &self.guards.writable)
    }

    /// Returns the work trees of a repository's submodules and linked worktrees.
    fn related_work_trees(&self, tree: &Path, git_dir: &Path) -> Result<Vec<PathBuf>> {
        let writable = &self.guards.writable;
        let mut trees = Vec::new();
        let modules = writable.read(PATH_LABEL, &tree.join(".gitmodules"))?.unwrap_or_default();
        for setting in parse_selected(&modules, &["submodule.path"], &tree.join(".gitmodules"))? {
            trees.push(tree.join(setting.value_as_path()));
        }
        for linked in self.linked_git_dirs(git_dir)? {
            if let Some(dot_git) = writable.read(PATH_LABEL, &linked.join("gitdir"))? {
                // `gitdir` names the worktree's `.git` file.
                if let Some(tree) = linked.join(parse_path_file(&dot_git)).parent() {
                    trees.push(tree.to_owned());
                }
            }
        }
        Ok(trees)
    }

    /// Returns the git folders of a repository's linked worktrees.
    fn linked_git_dirs(&self, git_dir: &Path) -> Result<Vec<PathBuf>> {
        let folder = git_dir.join("worktrees");
        let mut entries = self.guards.writable.list(PATH_LABEL, &folder)?;
        entries.retain(|entry| matches!(entry.kind, EntryKind::Folder | EntryKind::Link));
        Ok(entries.iter().map(|entry| folder.join(&entry.name)).collect())
    }

    /// Guards the config and hooks of `git_dir`, and the paths that its settings name.
    /// Relative paths in the settings start at `tree`.
    fn guard_git_dir(&mut self, git_dir: &Path, tree: &Path) -> Result<()> {
        let common = common_dir(git_dir, &self.guards.writable)?;
        if !self.has_entry(git_dir, "HEAD")? && !self.has_entry(&common, "config")? {
            return Ok(());
        }

        let repository_settings =
            self.read_settings(vec![common.join("config"), git_dir.join("config.worktree")])?;
        let settings = [self.caller_settings.clone(), repository_settings].concat();
        self.guard_named_paths(&settings, Some(tree))?;
        let is_enabled =
            |name| settings.iter().any(|setting| setting.name == name && !setting.is_false());

        self.guard_config(&common.join("config"))?;
        self.guard_hooks(&common.join("hooks"), &common.join("hooks"))?;
        self.guard(&git_dir.join("modules"), None)?;
        self.guard(&common.join("modules"), None)?;
        // Git ignores these two settings in a folder that has a `commondir`, so do not create one
        // there.
        if !is_enabled("core.bare") && !is_enabled("core.worktree") {
            self.guard(&common.join("commondir"), Some(GuardKind::NewCommondir))?;
        }

        let mut git_dirs = self.linked_git_dirs(&common)?;
        if git_dirs.len() > MAX_WORKTREES {
            self.guard(&common.join("worktrees"), None)?;
        }
        git_dirs.extend([git_dir.to_owned(), common]);
        let if_missing =
            if is_enabled("extensions.worktreeconfig") { Some(GuardKind::EmptyFile) } else { None };
        for git_dir in git_dirs {
            self.guard(&git_dir.join("commondir"), None)?;
            self.guard(&git_dir.join("config.worktree"), if_missing)?;
            self.note_config(&git_dir.join("config.worktree"))?;
            if let Some(found) = self.find_via_any_symlinks(&git_dir)? {
                self.note_submodule_configs(&found.real)?;
            }
        }
        Ok(())
    }

    /// Notes a config file, if it exists, so that its credentials are hidden.
    fn note_config(&mut self, path: &Path) -> Result<()> {
        if let Some(config) = self.find_via_any_symlinks(path)?.filter(HostPath::is_file) {
            self.guards.repository_configs.insert(config.real);
        }
        Ok(())
    }

    /// Notes the config of every submodule in the real git folder `git_dir`, even if it is not
    /// checked out.
    fn note_submodule_configs(&mut self, git_dir: &Path) -> Result<()> {
        let mut folders = vec![git_dir.join("modules")];
        // A submodule's name may have slashes. The limit on lookups bounds this walk.
        while let Some(folder) = folders.pop() {
            let is_real =
                self.find_via_any_symlinks(&folder)?.is_some_and(|found| found.real == folder);
            if !is_real || !self.guards.writable.could_write(&folder) {
                continue;
            }
            if self.has_entry(&folder, "HEAD")? {
                self.note_config(&folder.join("config"))?;
                folders.push(folder.join("modules"));
                continue;
            }
            for entry in self.guards.writable.list(PATH_LABEL, &folder)? {
                if entry.kind == EntryKind::Folder {
                    folders.push(folder.join(entry.name));
                }
            }
        }
        Ok(())
    }

    /// Guards a repository's config, and notes it as one that the sandbox may get a copy of.
    fn guard_config(&mut self, path: &Path) -> Result<()> {
        let Some(config) = self.guards.writable.follow_any_symlinks(PATH_LABEL, path)? else {
            return Ok(());
        };
        // A symlink to a file of another name is left out, because git locks that under its own.
        if config.is_file() && config.real.ends_with("config") {
            self.guards.repository_configs.insert(config.real.clone());
        }
        self.guards.add_found(&config, self.reason, Some(GuardKind::EmptyFile))
    }

    /// Reads the relevant settings of config files. Included files are read and guarded too,
    /// whatever the include's condition.
    fn read_settings(&mut self, mut files: Vec<PathBuf>) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        let mut included = BTreeSet::new();
        while let Some(file) = files.pop() {
            let text = self.guards.writable.read(PATH_LABEL, &file)?.unwrap_or_default();
            for setting in parse_selected(&text, &RELEVANT_SETTINGS, &file)? {
                if !is_include(&setting) {
                    settings.push(setting);
                    continue;
                }
                let path = self.included_file(&setting, file.parent().unwrap_or(&file))?;
                let Some(found) = self.find_via_any_symlinks(&path)? else { continue };
                let is_new = included.insert(found.real);
                if is_new {
                    files.push(path);
                }
            }
            if included.len() > MAX_INCLUDED_FILES {
                let file = shown(&file);
                let cause =
                    format!("{file} leads to more than {MAX_INCLUDED_FILES} included files");
                return Err(Error::config(cause, "include fewer, or set `writable_git_config`"));
            }
        }
        Ok(settings)
    }

    /// Guards the file that an include names, and returns its path. A relative path starts at
    /// `folder`.
    fn included_file(&mut self, include: &Setting, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(caller::expand(include.value_as_path(), &self.guards.writable)?);
        self.guard(&path, Some(GuardKind::EmptyFile))?;
        Ok(path)
    }

    /// Guards the programs and hook folders that the settings name. A relative path starts at
    /// `tree`, and is skipped if there is none.
    fn guard_named_paths(&mut self, settings: &[Setting], tree: Option<&Path>) -> Result<()> {
        for setting in settings {
            if !PROGRAM_SETTINGS.contains(&setting.name.as_str()) || setting.value.is_empty() {
                continue;
            }
            let named = caller::expand(setting.value_as_path(), &self.guards.writable)?;
            let path = match tree {
                Some(tree) => tree.join(named),
                None if named.is_absolute() => named,
                None => continue,
            };

            if setting.name != "core.hookspath" {
                // `core.fsmonitor` may be a boolean or a command line, and then no file has its
                // name.
                self.guard(&path, None)?;
            } else if path.ends_with(".husky/_")
                && let Some(scripts) = path.parent()
            {
                // Husky's hooks run the scripts in the folder above them.
                self.guard_hooks(scripts, &path)?;
            } else {
                self.guard_hooks(&path, &path)?;
            }
        }
        Ok(())
    }

    /// Guards `guarded_folder`, and the destinations of the symlinks in `hooks_folder`. The two
    /// differ only for Husky, whose hooks folder lies inside the guarded one.
    fn guard_hooks(&mut self, guarded_folder: &Path, hooks_folder: &Path) -> Result<()> {
        self.guard(guarded_folder, Some(GuardKind::EmptyFolder))?;
        for entry in self.guards.writable.list(PATH_LABEL, hooks_folder)? {
            if entry.kind == EntryKind::Link {
                self.guard(&hooks_folder.join(entry.name), Some(GuardKind::EmptyFile))?;
            }
        }
        Ok(())
    }

    fn guard(&mut self, path: &Path, if_missing: Option<GuardKind>) -> Result<()> {
        self.guards.add(path, self.reason, if_missing)
    }

    /// Whether `folder` has an entry called `name`, even a dangling symlink. Git accepts a `HEAD`
    /// that is a symlink to a branch with no commit yet.
    fn has_entry(&self, folder: &Path, name: &str) -> Result<bool> {
        self.guards.writable.has_entry(PATH_LABEL, &folder.join(name))
    }

    fn find_via_any_symlinks(&self, path: &Path) -> Result<Option<HostPath>> {
        self.guards.writable.find_via_any_symlinks(PATH_LABEL, path)
    }
}

/// Parses `text`, and keeps the settings with these names. `file` is for the error message.
fn parse_selected(text: &[u8], names: &[&str], file: &Path) -> Result<Vec<Setting>> {
    let mut settings = config::parse(text);
    settings.retain(|setting| names.contains(&setting.name.as_str()));
    if settings.len() > MAX_SETTINGS {
        let cause = format!("{} names more than {MAX_SETTINGS} paths", shown(file));
        return Err(Error::config(cause, "shorten it, or set `writable_git_config`"));
    }
    Ok(settings)
}

fn is_include(setting: &Setting) -> bool {
    matches!(setting.name.as_str(), "include.path" | "includeif.path") && !setting.value.is_empty()
}

/// Returns the path in a file that holds nothing else.
fn parse_path_file(text: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(text.trim_ascii()))
}
