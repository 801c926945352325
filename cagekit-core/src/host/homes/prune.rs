//! Removes projects' homes that no sandbox is using.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::record::Record;
use super::{PATH_LABEL, is_still_at};
use crate::host::{EntryKind, Folder, WritableGrants, cannot_read};
use crate::text::shown;
use crate::{Error, Result};

/// An entry is renamed to start with this before it is emptied. No sandbox can then get a home that
/// is half deleted, even if the prune is interrupted.
const REMOVING_PREFIX: &str = ".removing-";

/// A choice among the home folders that cagekit keeps for projects.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Homes {
    /// Every home.
    All,
    /// The homes that have not been used for at least this long.
    UnusedFor(Duration),
    /// The homes whose project's folder has been deleted, moved or replaced.
    Orphaned,
    /// The home of the project in this folder, and of each earlier one at the same path.
    OfProject(PathBuf),
}

impl Homes {
    fn includes(&self, record: Option<&Record>) -> bool {
        match (self, record) {
            (Self::All, _) => true,
            // Nothing is known of a home whose record is damaged, so it goes only when all do.
            (_, None) => false,
            (Self::UnusedFor(age), Some(record)) => record.unused_for() >= *age,
            (Self::Orphaned, Some(record)) => record.project().is_gone(),
            (Self::OfProject(folder), Some(record)) => record.project().path == *folder,
        }
    }
}

/// Removes the selected homes, and describes each. `remove_tree` must cope with hostile content.
///
/// A home that cannot be removed does not keep the others from being removed. The first such
/// failure is the error.
pub fn prune(selection: &Homes, remove_tree: fn(&Path) -> io::Result<()>) -> Result<Vec<String>> {
    let writable = WritableGrants::of_earlier_sandboxes();
    let selection = match selection {
        Homes::OfProject(folder) => {
            Homes::OfProject(writable.follow_unless_planted("the project", folder)?.real)
        }
        other => other.clone(),
    };
    let Some(Listing { homes, path, names }) = list_entries(&writable)? else {
        return Ok(Vec::new());
    };

    let pruner = Pruner { homes, path: &path, selection, remove_tree };
    let mut removed = Vec::new();
    let mut first_error = None;
    for name in names {
        match pruner.remove_if_selected(&name) {
            Ok(description) => removed.extend(description),
            // Another prune was faster.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // Only the version of cagekit that wrote the record can tell whether the home is in use.
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            Err(error) => {
                let name = name.to_string_lossy();
                let cause = format!(
                    "cannot remove the home {} in {}: {}",
                    shown(Path::new(&*name)),
                    shown(&path),
                    error.to_string().to_lowercase()
                );
                let cure = if error.kind() == ErrorKind::ResourceBusy {
                    "end that sandbox first"
                } else {
                    "remove what is left of it by hand"
                };
                first_error.get_or_insert(Error::config(cause, cure));
            }
        }
    }
    match first_error {
        Some(error) => Err(error),
        None => Ok(removed),
    }
}

/// Returns the projects at or below `folder` that have a home, relative to `folder`. So the path of
/// the folder's own project is empty.
pub fn projects_within(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let writable = WritableGrants::of_earlier_sandboxes();
    let folder = writable.follow_unless_planted("the project", folder)?.real;
    let mut projects = BTreeSet::new();
    let Some(Listing { homes, path, names }) = list_entries(&writable)? else {
        return Ok(projects);
    };

    for name in names {
        let record = match homes.folder(Path::new(&name)).and_then(|entry| Record::read(&entry)) {
            Ok(record) => record,
            // `prune` passes over these entries too.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) => {
                None
            }
            Err(error) => return Err(cannot_read("the home", &path.join(name), &error)),
        };
        if let Some(record) = record
            && let Ok(relative) = record.project().path.strip_prefix(&folder)
        {
            projects.insert(relative.to_owned());
        }
    }
    Ok(projects)
}

/// The folder of homes, with the sorted names of its entries.
struct Listing {
    homes: Folder,
    /// The real path of `homes`.
    path: PathBuf,
    names: Vec<OsString>,
}

/// Returns `None` if there is no folder of homes.
fn list_entries(writable: &WritableGrants) -> Result<Option<Listing>> {
    let Some(written) = super::folder() else { return Ok(None) };
    let Some(found) = writable.find_via_any_symlinks(PATH_LABEL, &written)? else {
        return Ok(None);
    };
    writable.refuse_planted_links(&found)?;
    let homes =
        Folder::open(&found.real).map_err(|error| cannot_read(PATH_LABEL, &written, &error))?;

    let mut entries = writable.list(PATH_LABEL, &found.real)?;
    entries.retain(|entry| entry.kind == EntryKind::Folder && is_entry_name(&entry.name));
    let mut names: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
    names.sort();
    Ok(Some(Listing { homes, path: found.real, names }))
}

/// Whether cagekit could have made this name. Other folders are left alone, in case the folder of
/// homes is a symlink to one that has other uses.
fn is_entry_name(name: &OsStr) -> bool {
    let Some((_, hash)) = name.to_str().and_then(|name| name.rsplit_once('-')) else {
        return false;
    };
    hash.len() == super::HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
}

struct Pruner<'a> {
    homes: Folder,
    /// The real path of `homes`.
    path: &'a Path,
    selection: Homes,
    remove_tree: fn(&Path) -> io::Result<()>,
}

impl Pruner<'_> {
    /// Returns a description of the home, if it was removed.
    fn remove_if_selected(&self, name: &OsStr) -> io::Result<Option<String>> {
        let entry = self.homes.folder(Path::new(name))?;
        let lock = entry.as_file()?;
        match rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return self.skip_home_in_use(&entry),
            locked => locked?,
        }
        if !is_still_at(&entry, &self.homes, name)? {
            return Ok(None);
        }

        let path = self.path.join(name);
        if name.as_encoded_bytes().starts_with(REMOVING_PREFIX.as_bytes()) {
            (self.remove_tree)(&path)?;
            return Ok(Some(format!("the rest of the home {}", shown(&path))));
        }

        let record = Record::read(&entry)?;
        if !self.selection.includes(record.as_ref()) {
            return Ok(None);
        }
        // The inode keeps the name apart from that of the same project's earlier home.
        let inode = rustix::fs::fstat(&entry)?.st_ino;
        let mut new_name = OsString::from(format!("{REMOVING_PREFIX}{inode}-"));
        new_name.push(name);
        rustix::fs::renameat(&self.homes, name, &self.homes, &new_name)?;
        // A sandbox that is starting may be waiting for the lock, and can now make a new entry.
        rustix::fs::flock(&lock, FlockOperation::Unlock)?;
        (self.remove_tree)(&self.path.join(new_name))?;

        Ok(Some(match record {
            Some(record) => format!("the home of the project {}", shown(&record.project().path)),
            None => format!("the home {}", shown(&path)),
        }))
    }

    /// Leaves a home alone. That is an error only if the caller asked for this very home.
    fn skip_home_in_use(&self, entry: &Folder) -> io::Result<Option<String>> {
        let is_for_one_project = matches!(self.selection, Homes::OfProject(_));
        if is_for_one_project && self.selection.includes(Record::read(entry)?.as_ref()) {
            return Err(io::Error::new(ErrorKind::ResourceBusy, "a sandbox is using it"));
        }
        Ok(None)
    }
}
