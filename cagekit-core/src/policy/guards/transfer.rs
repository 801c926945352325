//! Makes `hide` and the guards hold for uploads and downloads.
//!
//! An upload leaves out what is hidden. A download treats its destination as if that were a host
//! workspace, and leaves out what would be hidden or read-only there. It knows each name before the
//! file exists, so it also leaves out a guarded file that would be new.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::globs::Globs;
use super::rules::granted_folders;
use super::search::{Search, Wanted};
use super::{Guards, Reason, git, own_files};
use crate::host::{EntryKind, HostPath, WritableGrants};
use crate::policy::ResolvedPolicy;
use crate::policy::resolve::{Hidden, WORKSPACE};
use crate::text::shown;
use crate::{Error, Result};

const WHAT: &str = "the destination";

/// The names in a git folder that tell git what to run, or send it to another such folder.
const GUARDED_IN_GIT_DIR: [&str; 6] =
    ["commondir", "config", "config.worktree", "hooks", "modules", "worktrees"];

/// The globs start at the top of a transfer, and also wherever they would have started had `host`
/// been mounted, or been at `inside` from the beginning.
fn globs_at_top(globs: &Globs, policy: &ResolvedPolicy, host: &Path, inside: &Path) -> Globs {
    if globs.is_empty() {
        return globs.clone();
    }
    let mut at_top = globs.at_paths(&[host, inside]).and(&globs.unanchored().within(host));
    if let Ok(in_workspace) = inside.strip_prefix(WORKSPACE) {
        at_top = at_top.and(&globs.without_exceptions().within(in_workspace));
    }
    for folder in granted_folders(policy.workspace.as_deref(), &policy.mounts) {
        if let Ok(below) = host.strip_prefix(folder.source) {
            at_top = at_top.and(&globs.at_paths(&[folder.target]).within(below));
        }
    }
    at_top
}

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
            self.0.insert(path.to_owned(), below);
        }
        step.is_match
    }
}

/// Decides what an upload leaves out.
#[derive(Debug)]
pub struct UploadGuard(Hidden);

impl UploadGuard {
    /// Fails if the source itself is hidden. `inside` is the absolute path that it goes to.
    pub fn new(policy: &ResolvedPolicy, source: &HostPath, inside: &Path) -> Result<Self> {
        if is_covered(&policy.hidden, &source.real) {
            let cause = format!("{} is hidden from this sandbox", shown(&source.real));
            return Err(Error::policy_denied(cause, "upload something else, or narrow `hide`"));
        }
        let hide = globs_at_top(&policy.rules.hide, policy, &source.real, inside).unless_empty();
        let mut guards = Guards::new(WritableGrants::new([source.real.clone()]));
        let mut search = Search::for_upload(&mut guards, policy.hidden.clone());
        if source.is_dir() {
            search.walk(&source.real, Wanted { hide, protect: None })?;
        }
        Ok(Self(search.finish().0))
    }

    /// Whether to leave out a real path, with all that is below it.
    pub fn leaves_out(&self, real: &Path) -> bool {
        self.0.contains_key(real)
    }
}

fn is_covered(hidden: &Hidden, real: &Path) -> bool {
    real.ancestors().any(|above| hidden.contains_key(above))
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
    hidden: Hidden,
}

impl DownloadGuard {
    /// `top` is the real path of the folder that is written to, and `inside` the absolute path of
    /// the sandbox's folder that is read. It fails if all of `top` is guarded.
    pub fn new(policy: &ResolvedPolicy, top: &Path, inside: &Path) -> Result<Self> {
        let rules = &policy.rules;
        let mut guards = Guards::new(WritableGrants::new([top.to_owned()]));
        own_files::find(&mut guards, &rules.origins)?;
        if rules.guards_git {
            git::find_around_grants(&mut guards)?;
        }
        guards.found.extend(policy.guards.found.clone());
        let guard = Self {
            top: top.to_owned(),
            guards,
            guards_git: rules.guards_git,
            hide: GlobsByFolder::new(&rules.hide, policy, top, inside),
            protect: GlobsByFolder::new(&rules.protect, policy, top, inside),
            hidden: policy.hidden.clone(),
        };
        let reason = policy.guards.over(top).or(guard.guards.over(top)).map(|(_, it)| it.reason);
        let is_in_git_dir = guard.guards_git && top.ancestors().any(is_named_as_part_of_git_dir);
        match reason.or(is_in_git_dir.then_some(Reason::Git)) {
            Some(reason) => Err(refusal(top, reason)),
            None if is_covered(&guard.hidden, top) => Err(hidden_refusal(top)),
            None => Ok(guard),
        }
    }

    /// Fails unless a single file may be written to this name at the top.
    pub fn check_file(&mut self, name: &OsStr) -> Result<()> {
        let path = self.top.join(name);
        if self.is_hidden(Path::new(name), EntryKind::File)? {
            return Err(hidden_refusal(&path));
        }
        match self.reason_to_guard(Path::new(name), EntryKind::File)? {
            Some(reason) => Err(refusal(&path, reason)),
            None => Ok(()),
        }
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
            git::find_at(&mut self.guards, &real)?;
        }
        let is_known = real.parent().is_some_and(is_named_as_git_dir) || is_below_dot_git(&real);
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
        Ok(!is_below_dot_git(folder) && self.exists(&folder.join("HEAD"))?)
    }

    fn is_new_config(&self, real: &Path) -> Result<bool> {
        let is_in_git_dir = real.parent().is_some_and(is_named_as_git_dir);
        Ok(is_in_git_dir && real.ends_with("config") && !self.exists(real)?)
    }

    fn exists(&self, real: &Path) -> Result<bool> {
        let traced = self.guards.writable.trace(WHAT, real)?;
        let is_link = |path: &HostPath| path.links.iter().any(|link| link.at == real);
        Ok(traced.is_some_and(|path| path.file_type.is_some() || is_link(&path)))
    }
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
fn is_below_dot_git(path: &Path) -> bool {
    path.ancestors().skip(1).any(|folder| has_name(folder, ".git"))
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
