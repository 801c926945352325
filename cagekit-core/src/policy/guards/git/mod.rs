//! Finds the parts of repositories that tell the host's git what to run.
//!
//! Backends pin the folders above a read-only mount, which keeps `.git` from being replaced.

mod caller;
mod config;
mod harmless;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use config::Setting;
pub(super) use harmless::harmless_config;

use super::globs::Globs;
use super::{Guards, Kind, Reason};
use crate::host::{EntryKind, HostPath, WritableGrants, path_in_variable};
use crate::text::shown;
use crate::{Error, Result};

const WHAT: &str = "a part of a repository";
const MAX_INCLUDED_FILES: usize = 64;
/// The most settings in one file that are acted on. Each costs a search of its own.
const MAX_SETTINGS: usize = 1024;
/// With more, their whole folder is made read-only.
const MAX_WORKTREES: usize = 16;

/// The settings that name a program, or a folder of them.
const NAMING_PROGRAMS: [&str; 3] = ["core.fsmonitor", "core.hookspath", "init.templatedir"];
const USED_SETTINGS: [&str; 8] = [
    "core.bare",
    "core.fsmonitor",
    "core.hookspath",
    "core.worktree",
    "extensions.worktreeconfig",
    "include.path",
    "includeif.path",
    "init.templatedir",
];

/// Whether `protect` asks for the guard on a repository whose git folder has this name.
pub(super) fn is_protected_repository(globs: &Globs, name: &str) -> bool {
    name.ends_with(".git")
        && globs.step(name, true).below.is_some_and(|inside| inside.step("config", false).is_match)
}

/// What the search around the grants has learnt, for the search of nested repositories.
pub(super) struct Searched {
    callers_settings: Vec<Setting>,
    seen_trees: BTreeSet<PathBuf>,
}

/// Guards the repositories that the writable grants lie in or are the top of.
pub(super) fn find_around_grants(guards: &mut Guards) -> Result<Searched> {
    let mut search = Search::new(guards)?;
    for grant in search.guards.writable.paths().to_vec() {
        for folder in grant.ancestors() {
            let searched = search.bare_repository(folder).and_then(|()| search.work_tree(folder));
            search.guards.check(searched)?;
        }
    }
    if let Some(git_dir) = path_in_variable("GIT_DIR") {
        let tree = path_in_variable("GIT_WORK_TREE").unwrap_or_else(|| ".".into());
        search.git_dir(&git_dir, &tree)?;
    }
    Ok(Searched { callers_settings: search.callers_settings, seen_trees: search.seen_trees })
}

impl Searched {
    /// Guards the repositories under `protect`, which are given by their git folders or `.git` files.
    pub(super) fn find_nested(self, guards: &mut Guards, nested: &BTreeSet<PathBuf>) -> Result<()> {
        let Self { callers_settings, seen_trees } = self;
        let mut search = Search { guards, reason: Reason::Protect, callers_settings, seen_trees };
        for path in nested {
            let searched = match path.parent() {
                Some(tree) if path.ends_with(".git") => search.work_tree(tree),
                _ => search.bare_repository(path),
            };
            search.guards.check(searched)?;
            let is_named = path.as_os_str().as_encoded_bytes().ends_with(b".git");
            search.guards.note_match(&path.join(if is_named { "config" } else { ".git/config" }));
        }
        Ok(())
    }
}

/// Guards the repository at a real path, if there is one.
pub(super) fn find_at(guards: &mut Guards, folder: &Path) -> Result<()> {
    let mut search = Search::new(guards)?;
    search.bare_repository(folder)?;
    search.work_tree(folder)
}

/// A work tree's own git folder, and the one that it shares with linked worktrees. They may lead anywhere.
pub(in crate::policy) fn git_folders_of(
    tree: &Path,
    writable: &WritableGrants,
) -> Result<Option<(PathBuf, PathBuf)>> {
    let dot_git = tree.join(".git");
    let Some(found) = writable.find(WHAT, &dot_git)? else { return Ok(None) };
    let own = if found.is_dir() { Some(found.real) } else { named_git_dir(tree, writable)? };
    let Some(own) = own else { return Ok(None) };
    let common = common_dir(&own, writable)?;
    Ok(Some((own, common)))
}

/// The folder that a work tree's `.git` file names.
fn named_git_dir(tree: &Path, writable: &WritableGrants) -> Result<Option<PathBuf>> {
    let text = writable.read(WHAT, &tree.join(".git"))?.unwrap_or_default();
    Ok(text.strip_prefix(b"gitdir:").map(|named| tree.join(path_in(named))))
}

fn common_dir(git_dir: &Path, writable: &WritableGrants) -> Result<PathBuf> {
    Ok(match writable.read(WHAT, &git_dir.join("commondir"))? {
        Some(named) => git_dir.join(path_in(&named)),
        None => git_dir.to_owned(),
    })
}

struct Search<'a> {
    guards: &'a mut Guards,
    reason: Reason,
    /// The settings that apply to every repository.
    callers_settings: Vec<Setting>,
    seen_trees: BTreeSet<PathBuf>,
}

impl<'a> Search<'a> {
    /// Reads the caller's own settings, and guards their files and the absolute paths in them.
    fn new(guards: &'a mut Guards) -> Result<Self> {
        let reason = Reason::Git;
        let mut search =
            Self { guards, reason, callers_settings: Vec::new(), seen_trees: BTreeSet::new() };
        let mut files = caller::system_files(&search.guards.writable)?;
        for file in &files {
            search.guard(file, None)?;
        }
        // With the whole host writable, new files in the home folder would guard nothing.
        let has_whole_host = search.guards.writable.could_write(Path::new("/"));
        for file in caller::user_files() {
            search.guard(&file, (!has_whole_host).then_some(Kind::EmptyFile))?;
            files.push(file);
        }
        let mut settings = caller::settings_in_variables();
        for setting in settings.iter().filter(|setting| is_include(setting)) {
            files.push(search.included_file(setting, Path::new("/"))?);
        }
        settings.extend(search.read_settings(files)?);
        search.guard_named_paths(&settings, None)?;
        search.callers_settings = settings;
        Ok(search)
    }

    fn bare_repository(&mut self, folder: &Path) -> Result<()> {
        // A work tree's own git folder is met as a part of that tree.
        let is_bare = !folder.ends_with(".git")
            && self.has_entry(folder, "HEAD")?
            && (self.has_entry(folder, "objects")? || self.has_entry(folder, "commondir")?);
        if is_bare { self.git_dir(folder, folder) } else { Ok(()) }
    }

    /// Guards a work tree's repository, with its submodules and its linked worktrees.
    fn work_tree(&mut self, top: &Path) -> Result<()> {
        let mut trees = vec![top.to_owned()];
        while let Some(tree) = trees.pop() {
            if !self.seen_trees.insert(tree.clone()) {
                continue;
            }
            let Some(git_dir) = self.git_dir_of(&tree)? else { continue };
            self.git_dir(&git_dir, &tree)?;
            for other in self.trees_that_belong_to(&tree, &git_dir)? {
                let found = self.find(&other)?.filter(HostPath::is_dir).map(|found| found.real);
                trees.extend(found.filter(|real| self.guards.writable.could_write(real)));
            }
        }
        Ok(())
    }

    /// Follows `.git`, which is a folder, a link, or a file that names a folder.
    fn git_dir_of(&mut self, tree: &Path) -> Result<Option<PathBuf>> {
        let dot_git = tree.join(".git");
        let Some(found) = self.guards.writable.trace(WHAT, &dot_git)? else { return Ok(None) };
        if found.is_dir() {
            self.guards.add_links(&found, self.reason)?;
            return Ok(Some(found.real));
        }
        self.guard(&dot_git, None)?;
        named_git_dir(tree, &self.guards.writable)
    }

    fn trees_that_belong_to(&self, tree: &Path, git_dir: &Path) -> Result<Vec<PathBuf>> {
        let writable = &self.guards.writable;
        let mut trees = Vec::new();
        let modules = writable.read(WHAT, &tree.join(".gitmodules"))?.unwrap_or_default();
        for setting in parse_only(&modules, &["submodule.path"], &tree.join(".gitmodules"))? {
            trees.push(tree.join(setting.value_as_path()));
        }
        for linked in self.linked_git_dirs(git_dir)? {
            if let Some(dot_git) = writable.read(WHAT, &linked.join("gitdir"))? {
                trees.extend(linked.join(path_in(&dot_git)).parent().map(Path::to_owned));
            }
        }
        Ok(trees)
    }

    fn linked_git_dirs(&self, git_dir: &Path) -> Result<Vec<PathBuf>> {
        let folder = git_dir.join("worktrees");
        let mut entries = self.guards.writable.list(WHAT, &folder)?;
        entries.retain(|entry| matches!(entry.kind, EntryKind::Folder | EntryKind::Link));
        Ok(entries.iter().map(|entry| folder.join(&entry.name)).collect())
    }

    fn git_dir(&mut self, own: &Path, tree: &Path) -> Result<()> {
        let common = common_dir(own, &self.guards.writable)?;
        if !self.has_entry(own, "HEAD")? && !self.has_entry(&common, "config")? {
            return Ok(());
        }
        let own_settings =
            self.read_settings(vec![common.join("config"), own.join("config.worktree")])?;
        let settings = [self.callers_settings.clone(), own_settings].concat();
        self.guard_named_paths(&settings, Some(tree))?;
        let has = |name| settings.iter().any(|setting| setting.name == name && !setting.is_false());

        self.guard(&common.join("config"), Some(Kind::EmptyFile))?;
        self.guard_hooks(&common.join("hooks"), &common.join("hooks"))?;
        self.guard(&own.join("modules"), None)?;
        self.guard(&common.join("modules"), None)?;
        // Beside a `commondir`, git would ignore these two settings.
        if !has("core.bare") && !has("core.worktree") {
            self.guard(&common.join("commondir"), Some(Kind::NewCommondir))?;
        }
        let mut git_dirs = self.linked_git_dirs(&common)?;
        if git_dirs.len() > MAX_WORKTREES {
            self.guard(&common.join("worktrees"), None)?;
        }
        git_dirs.extend([own.to_owned(), common]);
        let if_missing = has("extensions.worktreeconfig").then_some(Kind::EmptyFile);
        for git_dir in git_dirs {
            self.guard(&git_dir.join("commondir"), None)?;
            self.guard(&git_dir.join("config.worktree"), if_missing)?;
        }
        Ok(())
    }

    /// Reads config files, and reads and guards those that they include, on whatever condition.
    fn read_settings(&mut self, mut files: Vec<PathBuf>) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        let mut included = BTreeSet::new();
        while let Some(file) = files.pop() {
            let text = self.guards.writable.read(WHAT, &file)?.unwrap_or_default();
            for setting in parse_only(&text, &USED_SETTINGS, &file)? {
                if !is_include(&setting) {
                    settings.push(setting);
                    continue;
                }
                let path = self.included_file(&setting, file.parent().unwrap_or(&file))?;
                if self.find(&path)?.is_some_and(|found| included.insert(found.real)) {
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

    fn included_file(&mut self, include: &Setting, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(caller::expand(include.value_as_path(), &self.guards.writable)?);
        self.guard(&path, Some(Kind::EmptyFile))?;
        Ok(path)
    }

    /// Guards the hooks that the settings name. A relative path counts only with a `tree`.
    fn guard_named_paths(&mut self, settings: &[Setting], tree: Option<&Path>) -> Result<()> {
        for setting in settings {
            if !NAMING_PROGRAMS.contains(&setting.name.as_str()) || setting.value.is_empty() {
                continue;
            }
            let named = caller::expand(setting.value_as_path(), &self.guards.writable)?;
            let path = match tree {
                Some(tree) => tree.join(named),
                None if named.is_absolute() => named,
                None => continue,
            };
            if setting.name != "core.hookspath" {
                // `core.fsmonitor` may be a boolean or a command line, and then no file has its name.
                self.guard(&path, None)?;
            } else if let Some(scripts) = path.parent().filter(|_| path.ends_with(".husky/_")) {
                // Husky's hooks run the scripts in the folder above them.
                self.guard_hooks(scripts, &path)?;
            } else {
                self.guard_hooks(&path, &path)?;
            }
        }
        Ok(())
    }

    /// Guards `folder`, and what the links among `hooks` lead to.
    fn guard_hooks(&mut self, folder: &Path, hooks: &Path) -> Result<()> {
        self.guard(folder, Some(Kind::EmptyFolder))?;
        for entry in self.guards.writable.list(WHAT, hooks)? {
            if entry.kind == EntryKind::Link {
                self.guard(&hooks.join(entry.name), Some(Kind::EmptyFile))?;
            }
        }
        Ok(())
    }

    fn guard(&mut self, path: &Path, if_missing: Option<Kind>) -> Result<()> {
        self.guards.add(path, self.reason, if_missing)
    }

    /// Git takes a `HEAD` that is a link to a branch with no commit yet, which leads nowhere.
    fn has_entry(&self, folder: &Path, name: &str) -> Result<bool> {
        self.guards.writable.has_entry(WHAT, &folder.join(name))
    }

    fn find(&self, path: &Path) -> Result<Option<HostPath>> {
        self.guards.writable.find(WHAT, path)
    }
}

/// The settings of these names in the text of `file`.
fn parse_only(text: &[u8], names: &[&str], file: &Path) -> Result<Vec<Setting>> {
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

/// The path in a file that holds nothing else.
fn path_in(text: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(text.trim_ascii()))
}
