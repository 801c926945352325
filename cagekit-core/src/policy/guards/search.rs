//! Walks the granted folders once, matching the globs of both `hide` and `protect`.
//!
//! The walk enters a folder only while some glob can still match below it. It does not follow
//! symlinks as it goes: where one matters, its destination is queued as a separate folder.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::io::Errno;

use super::globs::Globs;
use super::listing_cache::{FolderStamp, ListingCache};
use super::{GuardKind, GuardReason, Guards, MAX_GUARDS, git};
use crate::host::{Entry, EntryKind, Folder, cannot_read};
use crate::policy::resolve::{HiddenPaths, PathKind};
use crate::text::shown;
use crate::{Error, Result};

/// The maximum number of folder entries that one search reads.
const MAX_ENTRIES: usize = 1_000_000;
/// The maximum number of hidden paths. Each costs a mount, and a file descriptor while the sandbox
/// starts.
const MAX_HIDDEN: usize = 256;
/// The maximum length of a searched path. Nothing could be mounted at a longer one.
const MAX_PATH_BYTES: usize = 4096;
/// What error messages call the paths that are looked at here.
const PATH_LABEL: &str = "the searched path";

/// The globs that can still match in a folder.
#[derive(Clone)]
pub(super) struct ActiveGlobs {
    hide: Option<Globs>,
    protect: Option<Globs>,
    /// Whether the walk reached this folder through a symlink that a `protect` glob names.
    is_behind_link: bool,
    /// The path that `protect` matched, if this folder belongs to such a match. The destinations of
    /// the symlinks in it are protected too.
    protected_match: Option<Rc<Path>>,
}

impl ActiveGlobs {
    pub(super) fn new(hide: Option<Globs>, protect: Option<Globs>) -> Self {
        Self { hide, protect, is_behind_link: false, protected_match: None }
    }

    /// Whether visiting this entry could have any effect. The test is quick, and rules out most
    /// entries.
    fn cares_about(&self, name: &OsStr, kind: EntryKind) -> bool {
        let name = name.to_string_lossy();
        let mut all_globs = self.hide.iter().chain(&self.protect);
        kind == EntryKind::Folder
            || (kind == EntryKind::Link && self.protected_match.is_some())
            || name == "HEAD"
            || all_globs.any(|globs| globs.matches_next_part(&name))
    }

    fn is_empty(&self) -> bool {
        self.hide.is_none() && self.protect.is_none() && self.protected_match.is_none()
    }
}

/// What a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SearchPurpose {
    /// Starting a sandbox. Each match becomes a mount, so their number is limited.
    Start,
    /// An upload. An unreadable folder is an error, because the copy would lack it.
    Upload,
    /// A download. A symlink's destination is guarded even if it does not exist yet.
    Download,
    /// Looking for changes. The search also looks for repositories inside git folders. A start does
    /// not, because it must mount nothing among git's own files.
    Watch,
}

/// What a search has found, besides the guards.
#[derive(Default)]
pub(super) struct SearchResults {
    /// The hidden paths. The walk does not enter them.
    pub(super) hidden: HiddenPaths,
    /// The git folders, and the `.git` files, whose `config` is under `protect`.
    pub(super) repositories: BTreeSet<PathBuf>,
    /// The real paths that symlinks such as `.claude` lead to, with the globs that apply there.
    /// Only a download collects them.
    pub(super) behind_links: Vec<(PathBuf, Globs)>,
}

/// How a search uses the cache of folder listings.
pub(super) enum CacheMode<'a> {
    /// The search uses no cache.
    Off,
    /// The search stores its listings here.
    Fill(&'a mut ListingCache),
    /// The search takes these listings for the folders that have not changed.
    Reuse(&'a ListingCache),
}

/// A folder that is being listed.
struct OpenFolder {
    handle: Folder,
    path: PathBuf,
    active: ActiveGlobs,
    /// Whether it is a git folder, whose `config` is left to the guard on repositories.
    is_git_dir: bool,
}

/// A folder that is still to be listed. It is opened through its parent's file descriptor, so that
/// a symlink swapped in for it cannot lead the walk elsewhere.
struct PendingFolder {
    parent: Option<Rc<OpenFolder>>,
    /// The folder's name in `parent`, or its whole real path if there is no parent.
    name: OsString,
    active: ActiveGlobs,
    is_git_dir: bool,
}

impl PendingFolder {
    fn at(real: PathBuf, active: ActiveGlobs) -> Self {
        Self { parent: None, name: real.into(), active, is_git_dir: false }
    }

    fn path(&self) -> PathBuf {
        match &self.parent {
            Some(parent) => parent.path.join(&self.name),
            None => self.name.clone().into(),
        }
    }

    fn open(&self) -> io::Result<Rc<OpenFolder>> {
        let path = self.path();
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        let handle = match &self.parent {
            Some(parent) => parent.handle.folder(Path::new(&self.name))?,
            None => Folder::open(&path)?,
        };
        Ok(Rc::new(OpenFolder {
            handle,
            path,
            active: self.active.clone(),
            is_git_dir: self.is_git_dir,
        }))
    }
}

/// One search, which may walk several folders.
pub(super) struct Search<'a, 'm> {
    purpose: SearchPurpose,
    cache_mode: CacheMode<'m>,
    guards: &'a mut Guards,
    found: SearchResults,
    pending: Vec<PendingFolder>,
    /// The symlinks whose destinations have been queued. This keeps the walk out of loops.
    followed_links: BTreeSet<PathBuf>,
    /// The protected folders that have been queued, to be searched for symlinks.
    protected_folders: BTreeSet<PathBuf>,
    /// The number of folder entries read so far.
    entries: usize,
}

impl<'a, 'm> Search<'a, 'm> {
    /// Creates a search that adds the matches of `protect` to `guards`, and those of `hide` to
    /// `hidden`.
    pub(super) fn new(purpose: SearchPurpose, guards: &'a mut Guards, hidden: HiddenPaths) -> Self {
        Self {
            purpose,
            cache_mode: CacheMode::Off,
            guards,
            found: SearchResults { hidden, ..SearchResults::default() },
            pending: Vec::new(),
            followed_links: BTreeSet::new(),
            protected_folders: BTreeSet::new(),
            entries: 0,
        }
    }

    pub(super) fn with_cache(self, cache_mode: CacheMode<'m>) -> Self {
        Self { cache_mode, ..self }
    }

    pub(super) fn finish(self) -> SearchResults {
        self.found
    }

    /// Searches the folder at the real path `top`.
    pub(super) fn walk(&mut self, top: &Path, active: ActiveGlobs) -> Result<()> {
        if active.is_empty() {
            return Ok(());
        }
        self.pending.push(PendingFolder::at(top.to_owned(), active));

        while let Some(next) = self.pending.pop() {
            let visited = match next.open().and_then(|folder| self.visit_folder(&folder, top)) {
                Ok(visited) => visited,
                Err(error) => self.handle_unlistable(&next, top, &error),
            };
            self.guards.propagate_or_record(visited)?;
        }
        Ok(())
    }

    /// Visits each entry of a folder. The outer error is a failure to list the folder, and the
    /// inner one comes from an entry.
    fn visit_folder(&mut self, folder: &Rc<OpenFolder>, top: &Path) -> io::Result<Result<()>> {
        // Do not use the cache behind a symlink. Other globs apply there, so other entries matter.
        let uses_cache = folder.active.protect.is_some()
            && !folder.active.is_behind_link
            && !matches!(self.cache_mode, CacheMode::Off);
        let stamp = if uses_cache { FolderStamp::of(&folder.handle.metadata()?) } else { None };
        if let CacheMode::Reuse(listing_cache) = self.cache_mode
            && let Some(entries) = stamp.and_then(|stamp| listing_cache.get(&folder.path, stamp))
        {
            let visited =
                entries.iter().try_for_each(|entry| self.visit(folder, &entry.name, entry.kind));
            return Ok(visited);
        }

        let mut relevant = Vec::new();
        let visited = folder.handle.visit_entries(|name, kind| {
            self.count_entry(top)?;
            if !folder.active.cares_about(name, kind) {
                return Ok(());
            }
            if stamp.is_some() {
                relevant.push(Entry { name: name.to_owned(), kind });
            }
            self.visit(folder, name, kind)
        })?;
        if let (CacheMode::Fill(listing_cache), Some(stamp)) = (&mut self.cache_mode, stamp) {
            listing_cache.insert(folder.path.clone(), stamp, relevant);
        }
        Ok(visited)
    }

    /// Handles a folder that cannot be listed. If permission is denied, the whole folder is hidden
    /// or protected: a sandbox could have removed the permission, to restore it after the search.
    /// For the top folder, or in an upload, denied permission is an error instead.
    fn handle_unlistable(
        &mut self,
        folder: &PendingFolder,
        top: &Path,
        error: &io::Error,
    ) -> Result<()> {
        let path = folder.path();
        if error.kind() == ErrorKind::NotFound {
            return Ok(());
        }
        if error.kind() != ErrorKind::PermissionDenied
            || path == top
            || self.purpose == SearchPurpose::Upload
        {
            return Err(cannot_read(PATH_LABEL, &path, error));
        }

        if folder.active.protect.is_some() {
            self.guards.add(&path, GuardReason::Protect, None)?;
            self.guards.record_match(&path.join("**"));
        }
        if folder.active.hide.is_some() {
            self.hide(path, PathKind::Folder)?;
        }
        Ok(())
    }

    fn visit(&mut self, folder: &Rc<OpenFolder>, name: &OsStr, kind: EntryKind) -> Result<()> {
        let visited = self.apply_globs(folder, name, kind);
        self.guards.propagate_or_record(visited)
    }

    /// Applies `hide` and `protect` to one entry, and queues it if a glob can match below it.
    fn apply_globs(
        &mut self,
        folder: &Rc<OpenFolder>,
        file_name: &OsStr,
        kind: EntryKind,
    ) -> Result<()> {
        let name = file_name.to_string_lossy();
        let path = || folder.path.join(file_name);
        let is_dir = kind == EntryKind::Folder;
        let mut below = ActiveGlobs {
            hide: None,
            protect: None,
            is_behind_link: folder.active.is_behind_link,
            protected_match: if is_dir { folder.active.protected_match.clone() } else { None },
        };

        if let Some(globs) = &folder.active.hide {
            if kind == EntryKind::Link {
                self.hide_behind_link(globs, &name, &path())?;
            } else {
                let step = globs.step(&name, is_dir);
                if step.is_match {
                    let path_kind = if is_dir { PathKind::Folder } else { PathKind::File };
                    return self.hide(path(), path_kind);
                }
                below.hide = step.below;
            }
        }

        if kind == EntryKind::Link
            && let Some(matched) = &folder.active.protected_match
        {
            self.protect(&path(), matched)?;
        }

        let mut is_git_dir = false;
        if let Some(globs) = &folder.active.protect
            && !(folder.is_git_dir && name == "config")
        {
            is_git_dir = git::is_protected_repository(globs, &name);
            if is_git_dir {
                self.add_repository(path())?;
            }
            // Git treats a folder of any name as a repository if it has `HEAD` and a few other
            // entries.
            if name == "HEAD" && !folder.is_git_dir && git::is_protected_repository(globs, ".git") {
                self.add_repository(folder.path.clone())?;
            }

            // Match a symlink as a folder: whatever it leads to, a sandbox may make a folder there
            // later.
            let step = globs.step(&name, is_dir || kind == EntryKind::Link);
            if step.is_match && !self.found.hidden.contains_key(&path()) {
                self.protect(&path(), &path().into())?;
            } else if is_dir && is_git_dir && self.purpose == SearchPurpose::Watch {
                below.protect = step.below.map(|inside| inside.union(&globs.for_repositories()));
            } else if is_dir {
                below.protect = step.below;
            } else if kind == EntryKind::Link && !is_git_dir {
                self.protect_behind_link(globs, &name, path())?;
            }
        }

        if !below.is_empty() && !self.found.hidden.contains_key(&path()) {
            self.pending.push(PendingFolder {
                parent: Some(Rc::clone(folder)),
                name: file_name.to_owned(),
                active: below,
                is_git_dir,
            });
        }
        Ok(())
    }

    /// Guards the destination of `path`, on behalf of the `protect` match `matched`. If that is a
    /// folder, it is queued to be searched for symlinks.
    fn protect(&mut self, path: &Path, matched: &Rc<Path>) -> Result<()> {
        let Some(found) = self.guards.writable.follow_any_symlinks(PATH_LABEL, path)? else {
            return Ok(());
        };
        let if_missing =
            if self.purpose == SearchPurpose::Download { Some(GuardKind::EmptyFile) } else { None };
        self.guards.add_found(&found, GuardReason::Protect, if_missing)?;
        self.guards.record_match(matched);

        let is_new =
            !found.real.ancestors().any(|ancestor| self.protected_folders.contains(ancestor));
        if found.is_dir() && is_new && self.guards.guard_over(&found.real).is_some() {
            self.protected_folders.insert(found.real.clone());
            let active = ActiveGlobs {
                protected_match: Some(Rc::clone(matched)),
                ..ActiveGlobs::new(None, None)
            };
            self.pending.push(PendingFolder::at(found.real, active));
        }
        Ok(())
    }

    /// Notes a repository, to be guarded after the walk.
    fn add_repository(&mut self, path: PathBuf) -> Result<()> {
        if self.found.repositories.len() >= MAX_GUARDS {
            return Err(super::too_many_guards(&path, GuardReason::Protect));
        }
        self.found.repositories.insert(path);
        Ok(())
    }

    /// If `hide` matches a symlink, hides its destination, because nothing can be mounted on a
    /// symlink.
    fn hide_behind_link(&mut self, globs: &Globs, name: &str, link: &Path) -> Result<()> {
        if !globs.step(name, true).is_match && !globs.step(name, false).is_match {
            return Ok(());
        }
        match self.guards.writable.find_via_any_symlinks(PATH_LABEL, link)? {
            Some(found) if globs.step(name, found.is_dir()).is_match => {
                let kind = PathKind::of(&found);
                self.hide(found.real, kind)
            }
            _ => Ok(()),
        }
    }

    /// Follows a symlink that a `protect` glob names as a folder. For example, a symlink called
    /// `.claude` turns the `settings.json` of any folder into `.claude/settings.json`.
    fn protect_behind_link(&mut self, globs: &Globs, name: &str, link: PathBuf) -> Result<()> {
        let Some(globs_behind) = globs.behind_link(name) else { return Ok(()) };
        let Some(found) = self.guards.writable.follow_any_symlinks(PATH_LABEL, &link)? else {
            return Ok(());
        };
        self.guards.add_links(&found, GuardReason::Protect)?;
        self.guards.record_match(&link.join("**"));

        let is_writable_folder = found.is_dir() && self.guards.writable.could_write(&found.real);
        if self.purpose == SearchPurpose::Download {
            self.found.behind_links.push((found.real.clone(), globs_behind.clone()));
        }
        if is_writable_folder && self.followed_links.insert(link) {
            let active =
                ActiveGlobs { is_behind_link: true, ..ActiveGlobs::new(None, Some(globs_behind)) };
            self.pending.push(PendingFolder::at(found.real, active));
        }
        Ok(())
    }

    /// Counts one entry. Past the limit, abandons the walk with an error.
    fn count_entry(&mut self, top: &Path) -> Result<()> {
        self.entries += 1;
        if self.entries <= MAX_ENTRIES {
            return Ok(());
        }
        self.pending.clear();
        let top = shown(top);
        Err(Error::config(
            format!("`hide` and `protect` would search more than {MAX_ENTRIES} files, in {top}"),
            "start each glob at the top, as in `/.env`, or use a smaller folder",
        ))
    }

    fn hide(&mut self, path: PathBuf, kind: PathKind) -> Result<()> {
        let is_full = self.purpose == SearchPurpose::Start && self.found.hidden.len() >= MAX_HIDDEN;
        if is_full && !self.found.hidden.contains_key(&path) {
            return Err(Error::config(
                format!("`hide` matches more than {MAX_HIDDEN} paths, such as {}", shown(&path)),
                "hide the folders that hold them, or narrow the globs",
            ));
        }
        self.found.hidden.insert(path, kind);
        Ok(())
    }
}
