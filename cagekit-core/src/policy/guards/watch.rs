//! Tells which guarded files have appeared or changed while a sandbox ran.
//!
//! Only what exists at the start can be made read-only, and bare mode cannot do even that.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::globs::Globs;
use super::{Guards, Reason, Rules};
use crate::host::{EntryKind, Folder};
use crate::policy::ResolvedPolicy;
use crate::{Error, Result};

/// The most files that are compared in one guarded folder.
const MAX_FILES: usize = 10_000;
/// A larger file is compared by its time of change, which no program can set.
const MAX_HASHED_BYTES: u64 = 64 << 10;

/// The guarded files of a sandbox, as they were before it ran anything.
#[derive(Debug)]
pub struct GuardWatch {
    policy: ResolvedPolicy,
    before: Fingerprints,
}

/// What became of one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It was not there before.
    Appeared,
    /// Its content, its mode or its kind differs.
    Changed,
    /// It is no longer there.
    Removed,
    /// It cannot be read, or it is a folder with too many files.
    Unchecked,
}

type Fingerprints = BTreeMap<PathBuf, Fingerprint>;

#[derive(Debug, PartialEq, Eq)]
enum Fingerprint {
    Content { mode: u32, hash: blake3::Hash },
    LargeFile { inode: u64, changed: (i64, i64) },
    Link(PathBuf),
    Special,
    Unreadable,
}

impl GuardWatch {
    /// Call this when the sandbox has started, and before it runs a command.
    pub fn begin(policy: &ResolvedPolicy) -> Self {
        let mut before = Fingerprints::new();
        add_guarded(&policy.guards, &mut before);
        Self { policy: policy.clone(), before }
    }

    /// The real paths that differ now. The error is what kept the search from being complete.
    pub fn changes(&self) -> (BTreeMap<PathBuf, Change>, Option<Error>) {
        let mut guards = Guards::new(self.policy.writable_grants());
        let searched = self.search_again(&mut guards);
        let mut after = Fingerprints::new();
        add_guarded(&self.policy.guards, &mut after);
        guards.found.retain(|path, _| !self.policy.guards.found.contains_key(path));
        add_guarded(&guards, &mut after);

        let mut changes = BTreeMap::new();
        for (path, now) in &after {
            let change = match self.before.get(path) {
                Some(before) if before == now => continue,
                _ if *now == Fingerprint::Unreadable => Change::Unchecked,
                Some(_) => Change::Changed,
                None => Change::Appeared,
            };
            changes.insert(path.clone(), change);
        }
        for path in self.before.keys().filter(|path| !after.contains_key(*path)) {
            changes.insert(path.clone(), Change::Removed);
        }
        (changes, searched.err())
    }

    /// A new folder whose name `hide` matches was not covered, so it is searched like any other.
    fn search_again(&self, guards: &mut Guards) -> Result<()> {
        let ResolvedPolicy { rules, hidden, workspace, mounts, .. } = &self.policy;
        let rules = Rules { hide: Globs::new("hide", &[])?, ..rules.clone() };
        rules.search_beside(hidden.clone(), workspace.as_deref(), mounts, guards).map(drop)
    }
}

fn add_guarded(guards: &Guards, fingerprints: &mut Fingerprints) {
    for (path, guard) in &guards.found {
        // These are large, and a sandbox that could write the installation does not start.
        if !matches!(guard.reason, Reason::Installation | Reason::Records) {
            add_tree(path, fingerprints);
        }
    }
}

/// Adds a file, or the files in a folder.
fn add_tree(top: &Path, fingerprints: &mut Fingerprints) {
    let mut pending = vec![top.to_owned()];
    for _ in 0..MAX_FILES {
        let Some(path) = pending.pop() else { return };
        match look_at(&path, &mut pending) {
            Ok(None) => {}
            Ok(Some(fingerprint)) => drop(fingerprints.insert(path, fingerprint)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(_) => drop(fingerprints.insert(path, Fingerprint::Unreadable)),
        }
    }
    fingerprints.insert(top.to_owned(), Fingerprint::Unreadable);
}

/// A folder has no fingerprint. Its entries are added to `pending`.
fn look_at(path: &Path, pending: &mut Vec<PathBuf>) -> io::Result<Option<Fingerprint>> {
    let (folder, name) = Folder::holding(path)?;
    match folder.kind_of(name)? {
        None => Ok(None),
        Some(EntryKind::File) => fingerprint_of_file(&folder, name).map(Some),
        Some(EntryKind::Link) => Ok(Some(Fingerprint::Link(folder.read_link(name)?))),
        Some(EntryKind::Other) => Ok(Some(Fingerprint::Special)),
        Some(EntryKind::Folder) => {
            for entry in folder.folder(Path::new(name))?.entries()?.take(MAX_FILES) {
                let inner = path.join(entry?.name);
                // `git init` writes these, and git never runs them.
                if name != "hooks" || inner.extension().is_none_or(|ending| ending != "sample") {
                    pending.push(inner);
                }
            }
            Ok(None)
        }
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
