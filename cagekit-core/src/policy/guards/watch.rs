//! Tells which guarded files have appeared or changed while a sandbox ran.
//!
//! Only what exists at the start can be made read-only, and bare mode cannot do even that.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::globs::Globs;
use super::search::Memory;
use super::{Guards, Reason, Rules};
use crate::host::{EntryKind, Folder};
use crate::policy::ResolvedPolicy;
use crate::{Error, Result};

/// A guarded folder with more entries, or more levels of folders, is not compared.
const MAX_ENTRIES: usize = 10_000;
const MAX_DEPTH: usize = 32;
/// A larger file is compared by its time of change, which no program can set.
const MAX_HASHED_BYTES: u64 = 64 << 10;
/// With more changes in one guarded folder, the folder is named in their place.
const MAX_CHANGES_IN_A_FOLDER: usize = 20;

/// The guarded files of a sandbox, as they were before it ran anything.
#[derive(Debug)]
pub struct GuardWatch {
    policy: ResolvedPolicy,
    before: BTreeMap<PathBuf, Option<Fingerprints>>,
}

/// What became of one file, or of a folder with many changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It was not there before.
    Appeared,
    /// Its content, its mode or its kind differs.
    Changed,
    /// It is no longer there.
    Removed,
    /// It cannot be read, or it is a folder with too much in it.
    Unchecked,
}

/// The files at or below one guarded path.
type Fingerprints = BTreeMap<PathBuf, Fingerprint>;

#[derive(Debug, PartialEq, Eq)]
enum Fingerprint {
    Content {
        mode: u32,
        hash: blake3::Hash,
    },
    LargeFile {
        inode: u64,
        changed: (i64, i64),
    },
    Link(PathBuf),
    Special,
    /// It is closed to the caller. A sandbox that opened it meanwhile would change this time.
    Closed {
        changed: (i64, i64),
    },
}

impl GuardWatch {
    /// Call this when the sandbox has started, and before it runs a command.
    pub fn begin(policy: &ResolvedPolicy) -> Self {
        let before = watched(&policy.guards).map(|path| (path.clone(), fingerprints_of(path).ok()));
        Self { policy: policy.clone(), before: before.collect() }
    }

    /// The real paths that differ now. The error is what kept the search from being complete.
    pub fn changes(&self) -> (BTreeMap<PathBuf, Change>, Option<Error>) {
        let mut guards = Guards::new(self.policy.writable_grants());
        // One path that a sandbox has spoilt must not keep the others off the list.
        guards.first_failure = Some(Arc::default());
        let searched = self.search_again(&mut guards);
        let first_failure = guards.first_failure.take().and_then(Arc::into_inner);
        let mut changes = BTreeMap::new();
        for (path, before) in &self.before {
            changes.extend(changes_at(path, before.as_ref()));
        }
        let is_new =
            |path: &&PathBuf| !path.ancestors().any(|above| self.before.contains_key(above));
        for path in watched(&guards).filter(is_new) {
            changes.extend(changes_at(path, Some(&Fingerprints::new())));
        }
        (changes, first_failure.and_then(OnceLock::into_inner).or(searched.err()))
    }

    /// A new folder whose name `hide` matches was not covered, so it is searched like any other.
    fn search_again(&self, guards: &mut Guards) -> Result<()> {
        let ResolvedPolicy { rules, hidden, workspace, mounts, .. } = &self.policy;
        let rules = Rules { hide: Globs::new("hide", &[])?, ..rules.clone() };
        let memory = Memory::Reuse(&self.policy.guards.listings);
        guards.within_limit(|guards| {
            rules.search_beside(hidden.clone(), memory, workspace.as_deref(), mounts, guards)?;
            Ok(())
        })
    }
}

/// The installation and the records are large. Where a sandbox could write the first, it does not
/// start, and where it could write the second, `enforcement` says so.
fn watched(guards: &Guards) -> impl Iterator<Item = &PathBuf> {
    let small = guards.found.iter().filter(|(path, guard)| {
        // A link may lead to the top of a grant. That link is listed, and not the whole project.
        !matches!(guard.reason, Reason::Installation | Reason::Records)
            && !guards.writable.paths().contains(path)
    });
    small.map(|(path, _)| path)
}

fn changes_at(top: &Path, before: Option<&Fingerprints>) -> Vec<(PathBuf, Change)> {
    let (Some(before), Ok(after)) = (before, fingerprints_of(top)) else {
        return vec![(top.to_owned(), Change::Unchecked)];
    };
    let mut changes = Vec::new();
    for (path, now) in &after {
        let change = match (before.get(path), now) {
            (Some(earlier), _) if earlier == now => continue,
            (_, Fingerprint::Closed { .. }) => Change::Unchecked,
            (Some(_), _) => Change::Changed,
            (None, _) => Change::Appeared,
        };
        changes.push((path.clone(), change));
    }
    let removed = before.keys().filter(|path| !after.contains_key(*path));
    changes.extend(removed.map(|path| (path.clone(), Change::Removed)));
    if changes.len() > MAX_CHANGES_IN_A_FOLDER {
        let change = if before.is_empty() { Change::Appeared } else { Change::Changed };
        return vec![(top.to_owned(), change)];
    }
    changes
}

fn fingerprints_of(top: &Path) -> io::Result<Fingerprints> {
    let mut reader = Reader { fingerprints: Fingerprints::new(), entries: 0 };
    match Folder::holding(top) {
        Ok((folder, _)) => reader.add(&folder, top, 0)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    Ok(reader.fingerprints)
}

struct Reader {
    fingerprints: Fingerprints,
    entries: usize,
}

impl Reader {
    /// Adds the file at `path`, or the files below it. `folder` is the one that holds it.
    fn add(&mut self, folder: &Folder, path: &Path, depth: usize) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES || depth > MAX_DEPTH {
            return Err(io::Error::other("there is too much to compare"));
        }
        let name = path.file_name().unwrap_or_default();
        let Some(status) = folder.status_of(name)? else { return Ok(()) };
        let looked_at = match EntryKind::of(&status) {
            EntryKind::File => fingerprint_of_file(folder, name).map(Some),
            EntryKind::Link => folder.read_link(name).map(|target| Some(Fingerprint::Link(target))),
            EntryKind::Other => Ok(Some(Fingerprint::Special)),
            EntryKind::Folder => self.add_folder(folder, path, depth).map(|()| None),
        };
        let fingerprint = match looked_at {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Some(Fingerprint::Closed {
                    changed: (status.st_ctime as _, status.st_ctime_nsec as _),
                })
            }
            other => other?,
        };
        self.fingerprints.extend(fingerprint.map(|found| (path.to_owned(), found)));
        Ok(())
    }

    fn add_folder(&mut self, parent: &Folder, path: &Path, depth: usize) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        let folder = parent.folder(Path::new(name))?;
        for entry in folder.entries()? {
            let entry = entry?;
            let inner = path.join(entry.name);
            if entry.kind != EntryKind::File || !super::is_sample_hook(&inner) {
                self.add(&folder, &inner, depth + 1)?;
            }
        }
        Ok(())
    }
}

fn fingerprint_of_file(folder: &Folder, name: &OsStr) -> io::Result<Fingerprint> {
    let file = folder.file(name)?;
    let metadata = file.metadata()?;
    if metadata.len() > MAX_HASHED_BYTES {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        return Ok(Fingerprint::LargeFile { inode: metadata.ino(), changed });
    }
    let hash = blake3::Hasher::new().update_reader(file.take(MAX_HASHED_BYTES))?.finalize();
    Ok(Fingerprint::Content { mode: metadata.mode(), hash })
}
