//! The `hide` key: covers what matches with an empty file or folder.

mod globs;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::empty;
use super::grants::Grants;
use crate::policy::MountPurpose;
use crate::text::shown;
use crate::{Error, Result};
use globs::Globs;

const MAX_ENTRIES: usize = 1_000_000;
/// Each is a mount, and an open file while the sandbox starts.
const MAX_MATCHES: usize = 256;

pub(super) fn add(written: &[String], grants: &mut Grants) -> Result<()> {
    if written.is_empty() {
        return Ok(());
    }
    let mut search = Search { globs: Globs::new(written)?, found: BTreeMap::new(), entries: 0 };
    if let Some(workspace) = &grants.workspace {
        search.walk(grants, workspace, Path::new(super::target::WORKSPACE))?;
    }
    for mount in grants.mounts.iter().filter(|one| one.is_dir && one.purpose == MountPurpose::Asked)
    {
        search.walk(grants, &mount.source, Path::new(&mount.target))?;
    }
    // Parents come first, and what lies in a covered folder has no place left.
    for (path, is_dir) in search.found {
        let places = grants.places(&path);
        refuse_mounts_within(grants, &path, &places)?;
        for (target, _) in places {
            grants.add(&empty::source(grants, is_dir)?, &target, is_dir, MountPurpose::Hidden)?;
        }
    }
    Ok(())
}

/// A toolchain taken from a hidden path would show it again, and a sandbox's link can ask for one.
fn refuse_mounts_within(grants: &Grants, hidden: &Path, places: &[(PathBuf, bool)]) -> Result<()> {
    let clash = grants.mounts.iter().find(|mount| {
        (mount.purpose == MountPurpose::Toolchain && mount.source.starts_with(hidden))
            || places.iter().any(|(place, _)| Path::new(&mount.target).starts_with(place))
    });
    clash.map_or(Ok(()), |mount| {
        let target = shown(Path::new(&mount.target));
        let cause = format!("`hide` covers {}, which the mount at {target} needs", shown(hidden));
        Err(Error::config(cause, "narrow `hide`, or leave out that mount or toolchain"))
    })
}

struct Search<'a> {
    globs: Globs<'a>,
    /// Real paths, and whether each is a folder.
    found: BTreeMap<PathBuf, bool>,
    entries: usize,
}

impl Search<'_> {
    fn walk(&mut self, grants: &Grants, top: &Path, target: &Path) -> Result<()> {
        let mut folders = vec![(top.to_owned(), self.globs.start([top, target]))];
        while let Some((folder, progress)) = folders.pop() {
            let entries = match fs::read_dir(&folder) {
                Ok(entries) => entries,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                // A sandbox could have closed it, to open it again after the search.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && folder != top => {
                    self.note(folder, true)?;
                    continue;
                }
                Err(error) => return Err(unreadable(&folder, &error)),
            };
            for entry in entries {
                self.count(top)?;
                let entry = entry.map_err(|error| unreadable(&folder, &error))?;
                let kind = entry.file_type().map_err(|error| unreadable(&folder, &error))?;
                let name = entry.file_name();
                let step = |is_dir| self.globs.step(&progress, &name.to_string_lossy(), is_dir);
                if kind.is_symlink() {
                    // Nothing can be mounted on a link, so cover what it leads to.
                    if (step(true).0 || step(false).0)
                        && let Ok(real) = entry.path().canonicalize()
                        && let is_dir = real.is_dir()
                        && step(is_dir).0
                        && !grants.places(&real).is_empty()
                    {
                        self.note(real, is_dir)?;
                    }
                    continue;
                }
                match step(kind.is_dir()) {
                    (true, _) => self.note(entry.path(), kind.is_dir())?,
                    (_, below) if !below.is_empty() => folders.push((entry.path(), below)),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn count(&mut self, top: &Path) -> Result<()> {
        self.entries += 1;
        if self.entries <= MAX_ENTRIES {
            return Ok(());
        }
        Err(Error::config(
            format!("`hide` would search more than {MAX_ENTRIES} files, in {}", shown(top)),
            "start each glob at the top, as in `/.env`, or mount less",
        ))
    }

    fn note(&mut self, path: PathBuf, is_dir: bool) -> Result<()> {
        if self.found.len() >= MAX_MATCHES && !self.found.contains_key(&path) {
            return Err(Error::config(
                format!("`hide` matches more than {MAX_MATCHES} paths, such as {}", shown(&path)),
                "hide the folders that hold them, or narrow the globs",
            ));
        }
        self.found.insert(path, is_dir);
        Ok(())
    }
}

fn unreadable(folder: &Path, error: &io::Error) -> Error {
    let why = error.to_string().to_lowercase();
    Error::config(format!("`hide` cannot search {}: {why}", shown(folder)), "make it readable")
}
