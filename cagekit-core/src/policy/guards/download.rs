//! Makes the guards hold for downloads.
//!
//! A download treats its destination as if that were a host workspace, and leaves out what would be
//! hidden or read-only there. It knows each name before the file exists, so it also leaves out a
//! guarded file that would be new.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::globs::Globs;
use super::search::{Purpose, Search, Wanted};
use super::transfer::{globs_at_top, is_covered};
use super::{Guards, Reason, git, own_files};
use crate::host::{EntryKind, WritableGrants};
use crate::policy::ResolvedPolicy;
use crate::policy::resolve::Hidden;
use crate::text::shown;
use crate::{Error, Result};

const WHAT: &str = "the destination";

/// The names in a git folder that tell git what to run, or send it to another such folder.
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
/// With one of these beside a `HEAD`, git takes any folder for a repository.
const BESIDE_HEAD: [&str; 2] = ["commondir", "objects"];

/// The globs of one key in each folder of a download, by its path from the top.
#[derive(Debug)]
struct GlobsByFolder(HashMap<PathBuf, Globs>);

impl GlobsByFolder {
    fn new(globs: &Globs, policy: &ResolvedPolicy, host: &Path, inside: &Path) -> Self {
        Self(HashMap::from([(PathBuf::new(), globs_at_top(globs, policy, host, inside))]))
    }

    /// The globs for a path's last name, and that name.
    fn at(&self, path: &Path) -> Option<(Globs, String)> {
        let globs = self.0.get(path.parent()?)?;
        Some((globs.clone(), path.file_name()?.to_string_lossy().into_owned()))
    }

    /// Whether a path matches. Each folder must be given before what is in it.
    fn matches(&mut self, path: &Path, is_dir: bool) -> bool {
        let Some((globs, name)) = self.at(path) else { return false };
        let step = globs.step(&name, is_dir);
        if let Some(below) = step.below {
            self.add(path, below);
        }
        step.is_match
    }

    fn add(&mut self, folder: &Path, globs: Globs) {
        let all = self.0.get(folder).map(|known| known.and(&globs));
        self.0.insert(folder.to_owned(), all.unwrap_or(globs));
    }
}

/// What a download does with one file, folder or link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It is written.
    Write,
    /// It is left out, with all that is below it.
    LeaveOut,
    /// It is a new repository's config, of which only the [harmless](DownloadGuard::harmless_config)
    /// settings are written.
    WriteHarmlessConfig,
    /// It is a `HEAD`, which could make a repository of a folder that is not named as one. It is
    /// written at the end, if [`allows_head`](DownloadGuard::allows_head) says so then.
    WriteLast,
}

/// Decides what a download may write below a host folder.
#[derive(Debug)]
pub struct DownloadGuard {
    top: PathBuf,
    guards: Guards,
    guards_git: bool,
    hide: GlobsByFolder,
    protect: GlobsByFolder,
    /// The real paths that links such as `.claude` lead to. Only a folder may be written there.
    behind_links: Vec<PathBuf>,
    hidden: Hidden,
}

impl DownloadGuard {
    /// `top` is the real path of the folder that is written to, and `inside` the absolute path of
    /// the sandbox's folder that is read. It fails if all of `top` is guarded.
    pub fn for_folder(policy: &ResolvedPolicy, top: &Path, inside: &Path) -> Result<Self> {
        let (mut guard, repositories) = Self::new(policy, top, inside)?;
        // What the links there lead to is guarded too, under whatever name.
        let at_top = |globs| globs_at_top(globs, policy, top, inside).unless_empty();
        let wanted = Wanted::new(at_top(&policy.rules.hide), at_top(&policy.rules.protect));
        let found = guard.guards.within_limit(|guards| {
            let mut search = Search::new(Purpose::Download, guards, policy.hidden.clone());
            search.walk(top, wanted)?;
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

    fn new(
        policy: &ResolvedPolicy,
        top: &Path,
        inside: &Path,
    ) -> Result<(Self, Option<git::Searched>)> {
        let rules = &policy.rules;
        let mut guards = Guards::new(WritableGrants::new([top.to_owned()]));
        own_files::find(&mut guards, &rules.origins)?;
        let repositories =
            rules.guards_git.then(|| guards.within_limit(git::find_around_grants)).transpose()?;
        if is_covered(&policy.hidden, top) {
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

    /// Whether a link with this target may be written. One that leads into a git folder could put
    /// a repository from there, which nothing looks at, among the project's own folders.
    pub fn allows_link(&self, target: &Path) -> bool {
        !self.guards_git || !target.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }

    /// What to do with a path below the top. Each folder comes before what is in it.
    pub fn judge(&mut self, path: &Path, kind: EntryKind) -> Result<Verdict> {
        let real = self.top.join(path);
        if self.is_hidden(path, kind)? {
            return Ok(Verdict::LeaveOut);
        }
        let is_file = kind == EntryKind::File;
        match self.reason_to_guard(path, kind)? {
            Some(Reason::Git) if is_file && self.is_new_config(&real)? => {
                return Ok(Verdict::WriteHarmlessConfig);
            }
            Some(_) => return Ok(Verdict::LeaveOut),
            None => {}
        }
        if !self.guards_git {
            return Ok(Verdict::Write);
        }
        if kind == EntryKind::Folder && self.exists(&real.join(".git"))? {
            self.guards.within_limit(|guards| git::find_at(guards, &real))?;
        }
        if is_among_branches(&real) && self.completes_a_repository(&real)? {
            return Ok(Verdict::LeaveOut);
        }
        let is_known = real.parent().is_some_and(is_named_as_git_dir) || is_among_branches(&real);
        if has_name(&real, "HEAD") && kind != EntryKind::Folder && !is_known {
            return Ok(if is_file { Verdict::WriteLast } else { Verdict::LeaveOut });
        }
        Ok(Verdict::Write)
    }

    /// Whether a `HEAD` at this path would leave its folder harmless, with all else written.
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

    /// The text of a config file with only its harmless settings, and whether those were all.
    pub fn harmless_config(text: &[u8]) -> (Vec<u8>, bool) {
        git::harmless_config(text)
    }

    /// A hidden file that the host has is kept. A new file of such a name is the sandbox's own.
    fn is_hidden(&mut self, path: &Path, kind: EntryKind) -> Result<bool> {
        let real = self.top.join(path);
        let is_match = self.hide.matches(path, kind == EntryKind::Folder);
        Ok(self.hidden.contains_key(&real) || (is_match && self.exists(&real)?))
    }

    fn reason_to_guard(&mut self, path: &Path, kind: EntryKind) -> Result<Option<Reason>> {
        let real = self.top.join(path);
        if let Some(guard) = self.guards.found.get(&real) {
            return Ok(Some(guard.reason));
        }
        // A link or a file in a folder's place would change what a guarded path leads to.
        let mut below = self.guards.found.range(real.clone()..);
        if let Some((_, guard)) = below.next().filter(|(guarded, _)| guarded.starts_with(&real))
            && kind != EntryKind::Folder
        {
            return Ok(Some(guard.reason));
        }
        if kind != EntryKind::Folder && self.behind_links.iter().any(|it| it.starts_with(&real)) {
            return Ok(Some(Reason::Protect));
        }
        let folder = real.parent().unwrap_or(&real);
        let has_git_name = GUARDED_IN_GIT_DIR.iter().any(|name| has_name(&real, name));
        if has_git_name && self.is_git_dir(folder)? {
            if self.guards_git {
                return Ok(Some(Reason::Git));
            }
            // `protect` names a repository by its config, and `writable_git_config` lifts that.
            if has_name(&real, "config") {
                return Ok(None);
            }
        }
        if self.guards_git && has_name(&real, ".git") && kind != EntryKind::Folder {
            return Ok(Some(Reason::Git));
        }
        let is_named_link = kind == EntryKind::Link
            && self
                .protect
                .at(path)
                .is_some_and(|(globs, name)| globs.through_link(&name).is_some());
        let is_match =
            self.protect.matches(path, matches!(kind, EntryKind::Folder | EntryKind::Link));
        Ok((is_match || is_named_link).then_some(Reason::Protect))
    }

    /// A folder such as `site.git` may be an ordinary one, but is not told apart from a new
    /// repository until all of it has come.
    fn is_git_dir(&self, folder: &Path) -> Result<bool> {
        if is_named_as_git_dir(folder) {
            return Ok(true);
        }
        Ok(!is_among_branches(folder) && self.exists(&folder.join("HEAD"))?)
    }

    /// Whether git would take the folder above this path for a repository, once the path exists.
    fn completes_a_repository(&self, real: &Path) -> Result<bool> {
        for name in BESIDE_HEAD {
            if (has_name(real, "HEAD") && self.exists(&real.with_file_name(name))?)
                || (has_name(real, name) && self.exists(&real.with_file_name("HEAD"))?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_new_config(&self, real: &Path) -> Result<bool> {
        let is_in_git_dir = real.parent().is_some_and(is_named_as_git_dir);
        Ok(is_in_git_dir && real.ends_with("config") && !self.exists(real)?)
    }

    fn exists(&self, real: &Path) -> Result<bool> {
        self.guards.writable.has_entry(WHAT, real)
    }
}

/// Why all of the folder `top` is guarded, if it is.
fn reason_to_refuse(policy: &ResolvedPolicy, around_top: &Guards, top: &Path) -> Option<Reason> {
    if let Some(guard) = policy.guards.over(top).or(around_top.found.get(top)) {
        return Some(guard.reason);
    }
    if policy.rules.guards_git && top.ancestors().any(is_named_as_part_of_git_dir) {
        return Some(Reason::Git);
    }
    let beside = globs_at_top(&policy.rules.protect, policy, top.parent()?, Path::new("/"));
    let is_grant = policy.guards.writable.paths().iter().any(|grant| grant == top);
    let is_match = beside.step(&top.file_name()?.to_string_lossy(), true).is_match;
    (is_match && !is_grant).then_some(Reason::Protect)
}

/// Some file systems ignore letter case.
fn has_name(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

fn is_named_as_git_dir(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_ascii_lowercase();
    name.as_encoded_bytes().ends_with(b".git")
}

/// Git keeps other files called `HEAD` there, beside branches of any name.
fn is_among_branches(path: &Path) -> bool {
    path.ancestors().any(|folder| {
        (has_name(folder, "refs") || has_name(folder, "logs"))
            && folder.parent().is_some_and(|above| has_name(above, ".git"))
    })
}

fn is_named_as_part_of_git_dir(path: &Path) -> bool {
    GUARDED_IN_GIT_DIR.iter().any(|name| has_name(path, name))
        && path.parent().is_some_and(|folder| has_name(folder, ".git"))
}

fn refusal(path: &Path, reason: Reason) -> Error {
    let cause = format!("a download may not write to {}, which {}", shown(path), reason.cause());
    Error::policy_denied(cause, "choose another destination")
}

fn hidden_refusal(path: &Path) -> Error {
    let cause = format!("a download may not replace {}, which is hidden", shown(path));
    Error::policy_denied(cause, "choose another destination")
}
