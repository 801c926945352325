//! One walk through the granted folders, for the globs of both `hide` and `protect`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::io::Errno;

use super::globs::Globs;
use super::listing_cache::{Listings, Stamp};
use super::{Guards, Kind, MAX_GUARDS, Reason, git};
use crate::host::{Entry, EntryKind, Folder, cannot_read};
use crate::policy::resolve::Hidden;
use crate::text::shown;
use crate::{Error, Result};

const MAX_ENTRIES: usize = 1_000_000;
/// Each is a mount, and an open file while the sandbox starts.
const MAX_HIDDEN: usize = 256;
/// Nothing could be mounted at a longer path.
const MAX_PATH_BYTES: usize = 4096;
const WHAT: &str = "the searched path";

/// The globs that can still match in a folder.
#[derive(Clone)]
pub(super) struct Wanted {
    hide: Option<Globs>,
    protect: Option<Globs>,
    is_behind_link: bool,
    /// The match of `protect` that this folder is a part of. What its links lead to is a part too.
    part_of: Option<Rc<Path>>,
}

impl Wanted {
    pub(super) fn new(hide: Option<Globs>, protect: Option<Globs>) -> Self {
        Self { hide, protect, is_behind_link: false, part_of: None }
    }

    /// Whether anything could come of a visit to this name.
    fn cares_about(&self, name: &OsStr, kind: EntryKind) -> bool {
        let name = name.to_string_lossy();
        let mut all_globs = self.hide.iter().chain(&self.protect);
        kind == EntryKind::Folder
            || (kind == EntryKind::Link && self.part_of.is_some())
            || name == "HEAD"
            || all_globs.any(|it| it.matches_a_part(&name))
    }

    fn is_empty(&self) -> bool {
        self.hide.is_none() && self.protect.is_none() && self.part_of.is_none()
    }
}

/// What a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Each match becomes a mount, so their number is limited.
    Start,
    /// A closed folder cannot be passed over, since the copy would lack it.
    Upload,
    /// What a link leads to is guarded even if it is missing.
    Download,
    /// It also looks inside git folders, where a start must mount nothing among git's own files.
    Watch,
}

/// What a search has found, besides the guards.
#[derive(Default)]
pub(super) struct Found {
    /// The walk does not enter these.
    pub(super) hidden: Hidden,
    /// The git folders, and the `.git` files, whose `config` is under `protect`.
    pub(super) repositories: BTreeSet<PathBuf>,
    /// The real paths that links such as `.claude` lead to, with the globs that apply there.
    pub(super) behind_links: Vec<(PathBuf, Globs)>,
}

/// What a search does about the listings of another.
pub(super) enum Memory<'a> {
    None,
    /// It keeps its own here.
    Keep(&'a mut Listings),
    /// It takes these for the folders that have not changed.
    Reuse(&'a Listings),
}

/// A folder that is being listed.
struct Listed {
    handle: Folder,
    path: PathBuf,
    wanted: Wanted,
    /// Whether it is a git folder, whose `config` is left to the guard on repositories.
    is_git_dir: bool,
}

/// A folder that is still to be listed. It is opened through its parent, so that a link which has
/// taken its place cannot lead the walk elsewhere.
struct Pending {
    parent: Option<Rc<Listed>>,
    /// Its name in that parent, or else its whole real path.
    name: OsString,
    wanted: Wanted,
    is_git_dir: bool,
}

impl Pending {
    fn at(real: PathBuf, wanted: Wanted) -> Self {
        Self { parent: None, name: real.into(), wanted, is_git_dir: false }
    }

    fn path(&self) -> PathBuf {
        match &self.parent {
            Some(parent) => parent.path.join(&self.name),
            None => self.name.clone().into(),
        }
    }

    fn open(&self) -> io::Result<Rc<Listed>> {
        let path = self.path();
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        let handle = match &self.parent {
            Some(parent) => parent.handle.folder(Path::new(&self.name))?,
            None => Folder::open(&path)?,
        };
        Ok(Rc::new(Listed {
            handle,
            path,
            wanted: self.wanted.clone(),
            is_git_dir: self.is_git_dir,
        }))
    }
}

pub(super) struct Search<'a, 'm> {
    purpose: Purpose,
    memory: Memory<'m>,
    guards: &'a mut Guards,
    found: Found,
    pending: Vec<Pending>,
    followed_links: BTreeSet<PathBuf>,
    protected_folders: BTreeSet<PathBuf>,
    entries: usize,
}

impl<'a, 'm> Search<'a, 'm> {
    /// What `protect` matches is added to `guards`.
    pub(super) fn new(purpose: Purpose, guards: &'a mut Guards, hidden: Hidden) -> Self {
        Self {
            purpose,
            memory: Memory::None,
            guards,
            found: Found { hidden, ..Found::default() },
            pending: Vec::new(),
            followed_links: BTreeSet::new(),
            protected_folders: BTreeSet::new(),
            entries: 0,
        }
    }

    pub(super) fn with_memory(self, memory: Memory<'m>) -> Self {
        Self { memory, ..self }
    }

    pub(super) fn finish(self) -> Found {
        self.found
    }

    /// Searches the folder at the real path `top`.
    pub(super) fn walk(&mut self, top: &Path, wanted: Wanted) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        self.pending.push(Pending::at(top.to_owned(), wanted));
        while let Some(next) = self.pending.pop() {
            let visited = match next.open().and_then(|folder| self.visit_all(&folder, top)) {
                Ok(visited) => visited,
                Err(error) => self.cannot_list(&next, top, &error),
            };
            self.guards.check(visited)?;
        }
        Ok(())
    }

    /// The outer error is that of listing the folder.
    fn visit_all(&mut self, folder: &Rc<Listed>, top: &Path) -> io::Result<Result<()>> {
        // Behind a link other globs apply, and so other names matter.
        let uses_listings = folder.wanted.protect.is_some()
            && !folder.wanted.is_behind_link
            && !matches!(self.memory, Memory::None);
        let stamp = if uses_listings { Stamp::of(&folder.handle.metadata()?) } else { None };
        if let Memory::Reuse(listings) = self.memory
            && let Some(entries) = stamp.and_then(|stamp| listings.get(&folder.path, stamp))
        {
            return Ok(entries.iter().try_for_each(|it| self.visit(folder, &it.name, it.kind)));
        }
        let mut kept = Vec::new();
        let visited = folder.handle.visit_entries(|name, kind| {
            self.count_entry(top)?;
            if !folder.wanted.cares_about(name, kind) {
                return Ok(());
            }
            if stamp.is_some() {
                kept.push(Entry { name: name.to_owned(), kind });
            }
            self.visit(folder, name, kind)
        })?;
        if let (Memory::Keep(listings), Some(stamp)) = (&mut self.memory, stamp) {
            listings.insert(folder.path.clone(), stamp, kept);
        }
        Ok(visited)
    }

    /// A sandbox could have closed a folder, to open it again after the search, so it is taken whole.
    fn cannot_list(&mut self, folder: &Pending, top: &Path, error: &io::Error) -> Result<()> {
        let path = folder.path();
        if error.kind() == ErrorKind::NotFound {
            return Ok(());
        }
        if error.kind() != ErrorKind::PermissionDenied
            || path == top
            || self.purpose == Purpose::Upload
        {
            return Err(cannot_read(WHAT, &path, error));
        }
        if folder.wanted.protect.is_some() {
            self.guards.add(&path, Reason::Protect, None)?;
            self.guards.note_match(&path.join("**"));
        }
        if folder.wanted.hide.is_some() {
            self.hide(path, true)?;
        }
        Ok(())
    }

    fn visit(&mut self, folder: &Rc<Listed>, name: &OsStr, kind: EntryKind) -> Result<()> {
        let visited = self.apply_globs(folder, name, kind);
        self.guards.check(visited)
    }

    fn apply_globs(
        &mut self,
        folder: &Rc<Listed>,
        own_name: &OsStr,
        kind: EntryKind,
    ) -> Result<()> {
        let name = own_name.to_string_lossy();
        let path = || folder.path.join(own_name);
        let is_dir = kind == EntryKind::Folder;
        let part_of = folder.wanted.part_of.clone().filter(|_| is_dir);
        let mut below = Wanted { hide: None, protect: None, part_of, ..folder.wanted };
        let mut is_git_dir = false;

        if let Some(globs) = &folder.wanted.hide {
            if kind == EntryKind::Link {
                self.hide_behind_link(globs, &name, &path())?;
            } else {
                let step = globs.step(&name, is_dir);
                if step.is_match {
                    return self.hide(path(), is_dir);
                }
                below.hide = step.below;
            }
        }
        if let Some(matched) = folder.wanted.part_of.as_ref().filter(|_| kind == EntryKind::Link) {
            self.protect(&path(), matched)?;
        }
        if let Some(globs) = &folder.wanted.protect
            && !(folder.is_git_dir && name == "config")
        {
            is_git_dir = git::is_protected_repository(globs, &name);
            if is_git_dir {
                self.add_repository(path())?;
            }
            // Git takes a folder of any name for a repository, if it has this and a little more.
            if name == "HEAD" && !folder.is_git_dir && git::is_protected_repository(globs, ".git") {
                self.add_repository(folder.path.clone())?;
            }
            // Whatever a link leads to now, a sandbox may make a folder of that later.
            let step = globs.step(&name, is_dir || kind == EntryKind::Link);
            if step.is_match && !self.found.hidden.contains_key(&path()) {
                self.protect(&path(), &path().into())?;
            } else if is_dir && is_git_dir && self.purpose == Purpose::Watch {
                below.protect = step.below.map(|inside| inside.and(&globs.for_repositories()));
            } else if is_dir {
                below.protect = step.below;
            } else if kind == EntryKind::Link && !is_git_dir {
                self.protect_behind_link(globs, &name, path())?;
            }
        }
        if !below.is_empty() && !self.found.hidden.contains_key(&path()) {
            let parent = Some(Rc::clone(folder));
            self.pending.push(Pending {
                parent,
                name: own_name.to_owned(),
                wanted: below,
                is_git_dir,
            });
        }
        Ok(())
    }

    /// Guards what `path` leads to, as a part of `matched`. A folder is then searched for links.
    fn protect(&mut self, path: &Path, matched: &Rc<Path>) -> Result<()> {
        let Some(found) = self.guards.writable.trace(WHAT, path)? else { return Ok(()) };
        let if_missing = (self.purpose == Purpose::Download).then_some(Kind::EmptyFile);
        self.guards.add_found(&found, Reason::Protect, if_missing)?;
        self.guards.note_match(matched);
        let is_new = !found.real.ancestors().any(|above| self.protected_folders.contains(above));
        if found.is_dir() && is_new && self.guards.over(&found.real).is_some() {
            self.protected_folders.insert(found.real.clone());
            let wanted = Wanted { part_of: Some(Rc::clone(matched)), ..Wanted::new(None, None) };
            self.pending.push(Pending::at(found.real, wanted));
        }
        Ok(())
    }

    fn add_repository(&mut self, path: PathBuf) -> Result<()> {
        if self.found.repositories.len() >= MAX_GUARDS {
            return Err(super::too_many_guards(&path, Reason::Protect));
        }
        self.found.repositories.insert(path);
        Ok(())
    }

    /// Nothing can be mounted on a link, so what it leads to is covered.
    fn hide_behind_link(&mut self, globs: &Globs, name: &str, link: &Path) -> Result<()> {
        if !globs.step(name, true).is_match && !globs.step(name, false).is_match {
            return Ok(());
        }
        match self.guards.writable.find(WHAT, link)? {
            Some(found) if globs.step(name, found.is_dir()).is_match => {
                let is_dir = found.is_dir();
                self.hide(found.real, is_dir)
            }
            _ => Ok(()),
        }
    }

    /// A link called `.claude` makes `.claude/settings.json` of a file in any other folder.
    fn protect_behind_link(&mut self, globs: &Globs, name: &str, link: PathBuf) -> Result<()> {
        let Some(behind) = globs.through_link(name) else { return Ok(()) };
        let Some(found) = self.guards.writable.trace(WHAT, &link)? else { return Ok(()) };
        self.guards.add_links(&found, Reason::Protect)?;
        self.guards.note_match(&link.join("**"));
        let is_writable_folder = found.is_dir() && self.guards.writable.could_write(&found.real);
        if self.purpose == Purpose::Download {
            self.found.behind_links.push((found.real.clone(), behind.clone()));
        }
        if is_writable_folder && self.followed_links.insert(link) {
            let wanted = Wanted { is_behind_link: true, ..Wanted::new(None, Some(behind)) };
            self.pending.push(Pending::at(found.real, wanted));
        }
        Ok(())
    }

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

    fn hide(&mut self, path: PathBuf, is_dir: bool) -> Result<()> {
        let is_full = self.purpose == Purpose::Start && self.found.hidden.len() >= MAX_HIDDEN;
        if is_full && !self.found.hidden.contains_key(&path) {
            return Err(Error::config(
                format!("`hide` matches more than {MAX_HIDDEN} paths, such as {}", shown(&path)),
                "hide the folders that hold them, or narrow the globs",
            ));
        }
        self.found.hidden.insert(path, is_dir);
        Ok(())
    }
}
