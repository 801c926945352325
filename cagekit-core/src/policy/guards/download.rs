//! Applies the guards to downloads.
//!
//! A download treats its destination as if it were a host workspace, and leaves out whatever would
//! be hidden or read-only there. Unlike a mount, a download knows each name before the file exists,
//! so it also leaves out a guarded file that would be new.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::globs::Globs;
use super::search::{ActiveGlobs, Search, SearchPurpose};
use super::transfer::{globs_at_top, is_in_hidden_path};
use super::{GuardReason, Guards, git, own_files};
use crate::host::{EntryKind, WritableGrants};
use crate::policy::ResolvedPolicy;
use crate::policy::resolve::HiddenPaths;
use crate::text::shown;
use crate::{Error, Result};

/// What error messages call the paths that are looked at here.
const PATH_LABEL: &str = "the destination";

/// The names in a git folder that tell git what to run, or point it to another git folder.
const GUARDED_IN_GIT_DIR: [&str; 8] = [
    "branches",
    "commondir",
    "config",
    "config.worktree",
    "hooks",
    "modules",
    "remotes",
    "worktrees",
];
/// Git treats any folder as a repository if it has `HEAD` and one of these.
const REPOSITORY_MARKERS: [&str; 2] = ["commondir", "objects"];

/// The globs of `hide` or `protect` that apply in each folder of a download, by the folder's path
/// from the top.
#[derive(Debug)]
struct GlobsByFolder(HashMap<PathBuf, Globs>);

impl GlobsByFolder {
    fn new(globs: &Globs, policy: &ResolvedPolicy, host: &Path, inside: &Path) -> Self {
        Self(HashMap::from([(PathBuf::new(), globs_at_top(globs, policy, host, inside))]))
    }

    /// Returns the globs of the folder that holds `path`, and the path's file name.
    fn at(&self, path: &Path) -> Option<(Globs, String)> {
        let globs = self.0.get(path.parent()?)?;
        Some((globs.clone(), path.file_name()?.to_string_lossy().into_owned()))
    }

    /// Whether a path matches. This also records the globs below it, so each folder must be passed
    /// before its contents.
    fn matches(&mut self, path: &Path, is_dir: bool) -> bool {
        let Some((globs, name)) = self.at(path) else { return false };
        let step = globs.step(&name, is_dir);
        if let Some(below) = step.below {
            self.add(path, below);
        }
        step.is_match
    }

    fn add(&mut self, folder: &Path, globs: Globs) {
        let combined = self.0.get(folder).map(|existing| existing.union(&globs));
        self.0.insert(folder.to_owned(), combined.unwrap_or(globs));
    }
}

/// What a download does with one file, folder or symlink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Verdict {
    /// Write the entry.
    Write,
    /// Leave out the entry, and everything below it.
    LeaveOut,
    /// The entry is a new repository's config. Write only its
    /// [harmless](DownloadGuard::harmless_config) settings.
    WriteHarmlessConfig,
    /// The entry is a `HEAD`, which could turn an ordinary folder into a repository. Write it at
    /// the end, and only if [`allows_head`](DownloadGuard::allows_head) then agrees.
    WriteLast,
}

/// Decides what a download may write below a host folder.
#[derive(Debug)]
#[doc(hidden)]
pub struct DownloadGuard {
    top: PathBuf,
    guards: Guards,
    guards_git: bool,
    hide: GlobsByFolder,
    protect: GlobsByFolder,
    /// The real paths that symlinks such as `.claude` lead to. Only a folder may be written there.
    behind_links: Vec<PathBuf>,
    hidden: HiddenPaths,
}

impl DownloadGuard {
    /// Prepares to download the sandbox's folder `inside`, an absolute path, into the host folder
    /// at the real path `top`. Fails if `top` is hidden or guarded as a whole.
    pub fn for_folder(policy: &ResolvedPolicy, top: &Path, inside: &Path) -> Result<Self> {
        let (mut guard, repositories) = Self::new(policy, top, inside)?;
        // Walk what the destination already holds, because the destinations of its symlinks are
        // guarded too, whatever their names.
        let at_top = |globs| globs_at_top(globs, policy, top, inside).non_empty();
        let active = ActiveGlobs::new(at_top(&policy.rules.hide), at_top(&policy.rules.protect));
        let found = guard.guards.with_lookup_limit(|guards| {
            let mut search = Search::new(SearchPurpose::Download, guards, policy.hidden.clone());
            search.walk(top, active)?;
            let found = search.finish();
            if let Some(repositories) = repositories {
                repositories.find_nested(guards, &found.repositories)?;
            }
            Ok(found)
        })?;

        guard.hidden = found.hidden;
        for (real, globs) in found.behind_links {
            if let Ok(folder) = real.strip_prefix(top) {
                guard.protect.add(folder, globs);
                guard.behind_links.push(real);
            }
        }
        Ok(guard)
    }

    /// Fails unless a single file may be written to `name` in the folder at the real path `top`.
    pub fn check_file(
        policy: &ResolvedPolicy,
        top: &Path,
        name: &OsStr,
        inside: &Path,
    ) -> Result<()> {
        let (mut guard, _) = Self::new(policy, top, inside)?;
        let path = top.join(name);
        if guard.is_hidden(Path::new(name), EntryKind::File)? {
            return Err(hidden_refusal(&path));
        }
        match guard.reason_to_guard(Path::new(name), EntryKind::File)? {
            Some(reason) => Err(refusal(&path, reason)),
            None => Ok(()),
        }
    }

    /// Finds the guards around `top`, without walking its contents. Also returns the search for
    /// nested repositories, if git is guarded.
    fn new(
        policy: &ResolvedPolicy,
        top: &Path,
        inside: &Path,
    ) -> Result<(Self, Option<git::NestedSearch>)> {
        let rules = &policy.rules;
        let mut guards = Guards::new(WritableGrants::new([top.to_owned()]));
        own_files::find(&mut guards, &rules.origins)?;
        let repositories = if rules.guards_git {
            Some(guards.with_lookup_limit(git::find_around_grants)?)
        } else {
            None
        };

        if is_in_hidden_path(&policy.hidden, top) {
            return Err(hidden_refusal(top));
        }
        if let Some(reason) = reason_to_refuse(policy, &guards, top) {
            return Err(refusal(top, reason));
        }

        guards.found.extend(policy.guards.found.clone());
        let guard = Self {
            top: top.to_owned(),
            guards,
            guards_git: rules.guards_git,
            hide: GlobsByFolder::new(&rules.hide, policy, top, inside),
            protect: GlobsByFolder::new(&rules.protect, policy, top, inside),
            behind_links: Vec::new(),
            hidden: policy.hidden.clone(),
        };
        Ok((guard, repositories))
    }

    /// Whether a symlink with this target may be written. One that leads into a git folder is
    /// refused: nothing searches for repositories there, and the symlink could make one appear
    /// among the project's own folders.
    pub fn allows_link(&self, target: &Path) -> bool {
        !self.guards_git || !target.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }

    /// Decides what to do with a path, which is relative to the top. Each folder must be passed
    /// before its contents.
    pub fn judge(&mut self, path: &Path, kind: EntryKind) -> Result<Verdict> {
        let real = self.top.join(path);
        if self.is_hidden(path, kind)? {
            return Ok(Verdict::LeaveOut);
        }

        let is_file = kind == EntryKind::File;
        match self.reason_to_guard(path, kind)? {
            Some(GuardReason::Git) if is_file && self.is_new_config(&real)? => {
                return Ok(Verdict::WriteHarmlessConfig);
            }
            Some(_) => return Ok(Verdict::LeaveOut),
            None => {}
        }
        if !self.guards_git {
            return Ok(Verdict::Write);
        }

        // If the host already has a repository here, guard it before the folder's contents arrive.
        if kind == EntryKind::Folder && self.exists(&real.join(".git"))? {
            self.guards.with_lookup_limit(|guards| git::find_at(guards, &real))?;
        }
        if is_in_refs_or_logs(&real) && self.completes_a_repository(&real)? {
            return Ok(Verdict::LeaveOut);
        }

        let is_in_known_git_dir =
            real.parent().is_some_and(is_named_as_git_dir) || is_in_refs_or_logs(&real);
        if has_name(&real, "HEAD") && kind != EntryKind::Folder && !is_in_known_git_dir {
            return Ok(if is_file { Verdict::WriteLast } else { Verdict::LeaveOut });
        }
        Ok(Verdict::Write)
    }

    /// Whether a `HEAD` may be written at this path, once everything else has been written. A new
    /// one is refused beside an entry such as `config` or `hooks`, which git would then act on.
    pub fn allows_head(&self, path: &Path) -> Result<bool> {
        let head = self.top.join(path);
        if self.exists(&head)? {
            return Ok(true);
        }
        for name in GUARDED_IN_GIT_DIR {
            if self.exists(&head.with_file_name(name))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns a git config file with only its harmless settings, and whether nothing was dropped.
    pub fn harmless_config(text: &[u8]) -> (Vec<u8>, bool) {
        git::harmless_config(text)
    }

    /// Whether writing this path would replace a hidden file on the host. A new file that merely
    /// matches `hide` is the sandbox's own, and may be written.
    fn is_hidden(&mut self, path: &Path, kind: EntryKind) -> Result<bool> {
        let real = self.top.join(path);
        let is_match = self.hide.matches(path, kind == EntryKind::Folder);
        Ok(self.hidden.contains_key(&real) || (is_match && self.exists(&real)?))
    }

    /// Returns why an entry of this kind may not be written at `path`, if it may not.
    fn reason_to_guard(&mut self, path: &Path, kind: EntryKind) -> Result<Option<GuardReason>> {
        let real = self.top.join(path);
        if let Some(guard) = self.guards.found.get(&real) {
            return Ok(Some(guard.reason));
        }

        // Above a guarded path, only a folder may be written. A symlink or a file there would
        // change what the guarded path leads to.
        let mut below = self.guards.found.range(real.clone()..);
        if let Some((_, guard)) = below.next().filter(|(guarded, _)| guarded.starts_with(&real))
            && kind != EntryKind::Folder
        {
            return Ok(Some(guard.reason));
        }
        if kind != EntryKind::Folder
            && self.behind_links.iter().any(|destination| destination.starts_with(&real))
        {
            return Ok(Some(GuardReason::Protect));
        }

        let folder = real.parent().unwrap_or(&real);
        let has_git_name = GUARDED_IN_GIT_DIR.iter().any(|name| has_name(&real, name));
        if has_git_name && self.is_git_dir(folder)? {
            if self.guards_git {
                return Ok(Some(GuardReason::Git));
            }
            // A `protect` glob selects a repository by matching its config. `writable_git_config`
            // lifts that guard too.
            if has_name(&real, "config") {
                return Ok(None);
            }
        }
        if self.guards_git && has_name(&real, ".git") && kind != EntryKind::Folder {
            return Ok(Some(GuardReason::Git));
        }

        let is_link_named_by_glob = kind == EntryKind::Link
            && self
                .protect
                .at(path)
                .is_some_and(|(globs, name)| globs.behind_link(&name).is_some());
        let is_match =
            self.protect.matches(path, matches!(kind, EntryKind::Folder | EntryKind::Link));
        if is_match || is_link_named_by_glob { Ok(Some(GuardReason::Protect)) } else { Ok(None) }
    }

    /// Whether to treat a folder as a git folder. One such as `site.git` may be an ordinary folder,
    /// but that cannot be known until all of it has arrived, so its name decides.
    fn is_git_dir(&self, folder: &Path) -> Result<bool> {
        if is_named_as_git_dir(folder) {
            return Ok(true);
        }
        Ok(!is_in_refs_or_logs(folder) && self.exists(&folder.join("HEAD"))?)
    }

    /// Whether creating this path would make git treat its parent folder as a repository.
    fn completes_a_repository(&self, real: &Path) -> Result<bool> {
        for name in REPOSITORY_MARKERS {
            if (has_name(real, "HEAD") && self.exists(&real.with_file_name(name))?)
                || (has_name(real, name) && self.exists(&real.with_file_name("HEAD"))?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the path is the `config` of a git folder, and does not exist yet.
    fn is_new_config(&self, real: &Path) -> Result<bool> {
        let is_in_git_dir = real.parent().is_some_and(is_named_as_git_dir);
        Ok(is_in_git_dir && real.ends_with("config") && !self.exists(real)?)
    }

    fn exists(&self, real: &Path) -> Result<bool> {
        self.guards.writable.has_entry(PATH_LABEL, real)
    }
}

/// Returns why the whole folder `top` is guarded, if it is.
fn reason_to_refuse(
    policy: &ResolvedPolicy,
    around_top: &Guards,
    top: &Path,
) -> Option<GuardReason> {
    if let Some(guard) = policy.guards.guard_over(top).or(around_top.found.get(top)) {
        return Some(guard.reason);
    }
    if policy.rules.guards_git && top.ancestors().any(is_named_as_part_of_git_dir) {
        return Some(GuardReason::Git);
    }

    let parent_globs = globs_at_top(&policy.rules.protect, policy, top.parent()?, Path::new("/"));
    let is_grant = policy.guards.writable.paths().iter().any(|grant| grant == top);
    let is_match = parent_globs.step(&top.file_name()?.to_string_lossy(), true).is_match;
    if is_match && !is_grant { Some(GuardReason::Protect) } else { None }
}

/// Whether a path's file name is `name`. Letter case is ignored, as some file systems ignore it.
fn has_name(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|file_name| file_name.eq_ignore_ascii_case(name))
}

fn is_named_as_git_dir(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_ascii_lowercase();
    name.as_encoded_bytes().ends_with(b".git")
}

/// Whether a path lies in `.git/refs` or `.git/logs`. Git keeps other files called `HEAD` there,
/// beside branches that may have any name, such as `config`.
fn is_in_refs_or_logs(path: &Path) -> bool {
    path.ancestors().any(|folder| {
        (has_name(folder, "refs") || has_name(folder, "logs"))
            && folder.parent().is_some_and(|parent| has_name(parent, ".git"))
    })
}

/// Whether a path is a guarded name directly inside `.git`, such as `.git/hooks`.
fn is_named_as_part_of_git_dir(path: &Path) -> bool {
    GUARDED_IN_GIT_DIR.iter().any(|name| has_name(path, name))
        && path.parent().is_some_and(|folder| has_name(folder, ".git"))
}

fn refusal(path: &Path, reason: GuardReason) -> Error {
    let cause = format!("a download may not write to {}, which {}", shown(path), reason.cause());
    Error::policy_denied(cause, "choose another destination")
}

fn hidden_refusal(path: &Path) -> Error {
    let cause = format!("a download may not replace {}, which is hidden", shown(path));
    Error::policy_denied(cause, "choose another destination")
}
