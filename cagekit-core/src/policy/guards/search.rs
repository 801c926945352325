//! One walk through the granted folders, for the globs of both `hide` and `protect`.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::globs::Globs;
use super::{Guards, Reason, git};
use crate::host::{Entry, EntryKind, Folder, cannot_read};
use crate::policy::resolve::Hidden;
use crate::text::shown;
use crate::{Error, Result};

const MAX_ENTRIES: usize = 1_000_000;
/// Each is a mount, and an open file while the sandbox starts.
const MAX_HIDDEN: usize = 256;
const WHAT: &str = "the searched path";

/// The globs that can still match in a folder.
#[derive(Clone, Default)]
pub(super) struct Wanted {
    pub(super) hide: Option<Globs>,
    pub(super) protect: Option<Globs>,
}

impl Wanted {
    fn is_empty(&self) -> bool {
        self.hide.is_none() && self.protect.is_none()
    }
}

/// A folder that is still to be listed. It is opened through its parent, so that a link which has
/// taken its place cannot lead the walk elsewhere.
struct Pending {
    parent: Option<Rc<Folder>>,
    path: PathBuf,
    wanted: Wanted,
    /// Whether it is a git folder, whose `config` is left to the guard on repositories.
    is_git_dir: bool,
}

pub(super) struct Search<'a> {
    guards: &'a mut Guards,
    /// The walk does not enter these.
    hidden: Hidden,
    /// The git folders, and the `.git` files, whose `config` is under `protect`.
    repositories: Vec<PathBuf>,
    pending: Vec<Pending>,
    followed_links: BTreeSet<PathBuf>,
    entries: usize,
    /// Whether each match becomes a mount. Their number is then limited.
    is_for_mounts: bool,
}

impl<'a> Search<'a> {
    /// What `protect` matches is added to `guards`.
    pub(super) fn new(guards: &'a mut Guards, hidden: Hidden) -> Self {
        Self {
            guards,
            hidden,
            repositories: Vec::new(),
            pending: Vec::new(),
            followed_links: BTreeSet::new(),
            entries: 0,
            is_for_mounts: true,
        }
    }

    /// A search of an upload's source, where a closed folder is an error.
    pub(super) fn for_upload(guards: &'a mut Guards, hidden: Hidden) -> Self {
        Self { is_for_mounts: false, ..Self::new(guards, hidden) }
    }

    /// What is hidden, and the repositories that are under `protect`.
    pub(super) fn finish(self) -> (Hidden, Vec<PathBuf>) {
        (self.hidden, self.repositories)
    }

    /// Searches the folder at the real path `top`.
    pub(super) fn walk(&mut self, top: &Path, wanted: Wanted) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        self.pending.push(Pending {
            parent: None,
            path: top.to_owned(),
            wanted,
            is_git_dir: false,
        });
        while let Some(folder) = self.pending.pop() {
            match list(&folder) {
                Ok((handle, entries)) => {
                    self.count(entries.len(), top)?;
                    for entry in entries {
                        self.visit(&folder, &handle, &entry)?;
                    }
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // A sandbox could have closed it, to open it again after the search.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && folder.path != top
                        && self.is_for_mounts =>
                {
                    self.take_whole(&folder)?;
                }
                Err(error) => return Err(cannot_read(WHAT, &folder.path, &error)),
            }
        }
        Ok(())
    }

    fn take_whole(&mut self, folder: &Pending) -> Result<()> {
        if folder.wanted.hide.is_some() {
            self.hide(folder.path.clone(), true)?;
        }
        if folder.wanted.protect.is_some() {
            self.guards.add(&folder.path, Reason::Protect, None)?;
        }
        Ok(())
    }

    fn visit(&mut self, folder: &Pending, handle: &Rc<Folder>, entry: &Entry) -> Result<()> {
        let name = entry.name.to_string_lossy();
        let path = || folder.path.join(&entry.name);
        let is_dir = entry.kind == EntryKind::Folder;
        let mut below = Wanted::default();
        let mut is_git_dir = false;

        if let Some(globs) = &folder.wanted.hide {
            if entry.kind == EntryKind::Link {
                self.hide_behind_link(globs, &name, &path())?;
            } else {
                let step = globs.step(&name, is_dir);
                if step.is_match {
                    return self.hide(path(), is_dir);
                }
                below.hide = step.below;
            }
        }
        if let Some(globs) = &folder.wanted.protect
            && !(folder.is_git_dir && name == "config")
        {
            is_git_dir = git::is_protected_repository(globs, &name);
            if is_git_dir {
                self.repositories.push(path());
            }
            // Whatever a link leads to now, a sandbox may make a folder of that later.
            let step = globs.step(&name, is_dir || entry.kind == EntryKind::Link);
            if step.is_match {
                self.guards.add(&path(), Reason::Protect, None)?;
            } else if is_dir {
                below.protect = step.below;
            } else if entry.kind == EntryKind::Link && !is_git_dir {
                self.protect_behind_link(globs, &name, path())?;
            }
        }
        if !below.is_empty() && !self.hidden.contains_key(&path()) {
            let parent = Some(Rc::clone(handle));
            self.pending.push(Pending { parent, path: path(), wanted: below, is_git_dir });
        }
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
        let is_writable_folder = found.is_dir() && self.guards.writable.could_write(&found.real);
        if is_writable_folder && self.followed_links.insert(link) {
            let wanted = Wanted { hide: None, protect: Some(behind) };
            self.pending.push(Pending {
                parent: None,
                path: found.real,
                wanted,
                is_git_dir: false,
            });
        }
        Ok(())
    }

    fn count(&mut self, more: usize, top: &Path) -> Result<()> {
        self.entries += more;
        if self.entries <= MAX_ENTRIES {
            return Ok(());
        }
        let top = shown(top);
        Err(Error::config(
            format!("`hide` and `protect` would search more than {MAX_ENTRIES} files, in {top}"),
            "start each glob at the top, as in `/.env`, or mount less",
        ))
    }

    fn hide(&mut self, path: PathBuf, is_dir: bool) -> Result<()> {
        if self.is_for_mounts && self.hidden.len() >= MAX_HIDDEN && !self.hidden.contains_key(&path)
        {
            return Err(Error::config(
                format!("`hide` matches more than {MAX_HIDDEN} paths, such as {}", shown(&path)),
                "hide the folders that hold them, or narrow the globs",
            ));
        }
        self.hidden.insert(path, is_dir);
        Ok(())
    }
}

fn list(folder: &Pending) -> io::Result<(Rc<Folder>, Vec<Entry>)> {
    let handle = match (&folder.parent, folder.path.file_name()) {
        (Some(parent), Some(name)) => parent.folder(Path::new(name))?,
        _ => Folder::open(&folder.path)?,
    };
    let entries = handle.entries()?.take(MAX_ENTRIES + 1).collect::<io::Result<_>>()?;
    Ok((Rc::new(handle), entries))
}
