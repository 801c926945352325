//! Reports which guarded files appeared or changed while a sandbox ran.
//!
//! Guards alone cannot prevent that: only a path that exists at the start can be made read-only,
//! and bare mode cannot do even that. So the watch fingerprints the guarded files at the start, and
//! compares them later.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::globs::Globs;
use super::search::CacheMode;
use super::{GuardReason, GuardRules, Guards, WriteBack};
use crate::host::{EntryKind, Folder};
use crate::policy::ResolvedPolicy;
use crate::{Error, Result};

/// A guarded folder with more entries than this is not compared.
const MAX_ENTRIES: usize = 10_000;
/// A guarded folder with more levels than this is not compared.
const MAX_DEPTH: usize = 32;
/// A larger file is compared by its inode and its ctime, which no program can set.
const MAX_HASHED_BYTES: u64 = 64 << 10;
/// If one guarded folder has more changes than this, the folder is reported instead of its files.
const MAX_CHANGES_IN_A_FOLDER: usize = 20;
/// What git writes in a linked worktree's `commondir`. It leads back to the same repository.
const USUAL_COMMONDIR: &[u8] = b"../..\n";

/// The guarded files of a sandbox, as they were before it ran anything.
#[derive(Debug)]
#[doc(hidden)]
pub struct GuardWatch {
    policy: ResolvedPolicy,
    /// The fingerprints for each guarded path, or `None` if it could not be read.
    before: BTreeMap<PathBuf, Option<Fingerprints>>,
}

/// What happened to one file, or to a folder with many changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Change {
    /// The path did not exist before.
    Appeared,
    /// The content, the mode or the file type differs.
    Changed,
    /// The path no longer exists.
    Removed,
    /// The path cannot be read, or is a folder with too much in it.
    Unchecked,
}

/// The fingerprint of each file at or below one guarded path.
type Fingerprints = BTreeMap<PathBuf, Fingerprint>;

/// Enough of a file's state to tell whether it has changed.
#[derive(Debug, PartialEq, Eq)]
enum Fingerprint {
    Content {
        mode: u32,
        hash: blake3::Hash,
    },
    LargeFile {
        inode: u64,
        ctime: (i64, i64),
    },
    Link(PathBuf),
    /// A socket, a pipe or a device.
    Special,
    /// The caller has no permission to read the path. A sandbox that changed the mode to get in
    /// would have changed the ctime.
    Unreadable {
        ctime: (i64, i64),
    },
}

impl GuardWatch {
    /// Records the guarded files. Call this after the sandbox has started, and before it runs a
    /// command.
    pub fn begin(policy: &ResolvedPolicy) -> Self {
        let before =
            watched_paths(&policy.guards).map(|path| (path.clone(), fingerprints_of(path).ok()));
        Self { policy: policy.clone(), before: before.collect() }
    }

    /// Keeps cagekit's own write to a repository's config from counting as a change. It still counts
    /// if anything else changed the file, before or after.
    pub fn accept(&mut self, write_back: &WriteBack) {
        if let Some((old_hash, new_hash)) = write_back.hashes
            && let Some(Some(before)) = self.before.get_mut(&write_back.config)
            && let Some(Fingerprint::Content { hash, .. }) = before.get_mut(&write_back.config)
            && *hash == old_hash
        {
            *hash = new_hash;
        }
    }

    /// Returns the real paths that differ from the start. If the search was incomplete, also
    /// returns the first error that it met.
    pub fn changes(&self) -> (BTreeMap<PathBuf, Change>, Option<Error>) {
        let mut guards = self.policy.rules.new_guards(&self.policy.writable_grants());
        // Continue after errors, so that a sandbox cannot hide other changes by breaking one path.
        guards.first_error = Some(Arc::default());
        let search_result = self.search_again(&mut guards);
        let first_error = guards.first_error.take().and_then(Arc::into_inner);

        let mut changes = BTreeMap::new();
        for (path, before) in &self.before {
            changes.extend(changes_at(path, before.as_ref(), &self.policy.guards));
        }
        let is_new =
            |path: &&PathBuf| !path.ancestors().any(|ancestor| self.before.contains_key(ancestor));
        for path in watched_paths(&guards).filter(is_new) {
            changes.extend(changes_at(path, Some(&Fingerprints::new()), &guards));
        }
        (changes, first_error.and_then(OnceLock::into_inner).or(search_result.err()))
    }

    /// Repeats the start's search, to find guarded files that are new. `hide` is left out: a new
    /// folder that it matches was never covered, so it must be searched like any other.
    fn search_again(&self, guards: &mut Guards) -> Result<()> {
        let ResolvedPolicy { rules, hidden, .. } = &self.policy;
        let rules = GuardRules { hide: Globs::new("hide", &[])?, ..rules.clone() };
        let cache_mode = CacheMode::Reuse(&self.policy.guards.listing_cache);
        guards.with_lookup_limit(|guards| {
            rules.search_skipping(
                hidden.clone(),
                cache_mode,
                &self.policy.granted_folders(),
                guards,
            )?;
            Ok(())
        })
    }
}

/// The guarded paths to compare.
///
/// The installation and the records are left out, because they are large. A sandbox that could
/// write the installation does not start, and one that could write the records says so in its
/// enforcement report.
fn watched_paths(guards: &Guards) -> impl Iterator<Item = &PathBuf> {
    let worth_watching = guards.found.iter().filter(|(path, guard)| {
        // A guarded symlink may lead to the top of a grant. Watch the symlink, but not the whole
        // project.
        !matches!(guard.reason, GuardReason::Installation | GuardReason::Records)
            && !guards.writable.paths().contains(path)
    });
    worth_watching.map(|(path, _)| path)
}

/// Compares the files at or below `top`, which is one of `guards`, with their earlier fingerprints.
fn changes_at(
    top: &Path,
    before: Option<&Fingerprints>,
    guards: &Guards,
) -> Vec<(PathBuf, Change)> {
    let (Some(before), Ok(after)) = (before, fingerprints_of(top)) else {
        return vec![(top.to_owned(), Change::Unchecked)];
    };
    if is_worktree_added_or_removed(top, before.get(top), after.get(top), guards) {
        return Vec::new();
    }

    let mut changes = Vec::new();
    for (path, current) in &after {
        let change = match (before.get(path), current) {
            (Some(previous), _) if previous == current => continue,
            (_, Fingerprint::Unreadable { .. }) => Change::Unchecked,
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

/// Whether `path` is the usual `commondir` of a linked worktree that has come or gone.
fn is_worktree_added_or_removed(
    path: &Path,
    before: Option<&Fingerprint>,
    after: Option<&Fingerprint>,
    guards: &Guards,
) -> bool {
    let Some(git_dir) = path.parent() else { return false };
    let Some(worktrees) = git_dir.parent() else { return false };
    let is_in_guarded_repository = path.ends_with("commondir")
        && worktrees.ends_with("worktrees")
        && guards.found.contains_key(&worktrees.with_file_name("config"));
    if !is_in_guarded_repository {
        return false;
    }

    let usual_hash = blake3::hash(USUAL_COMMONDIR);
    match (before, after) {
        (None, Some(Fingerprint::Content { hash, .. })) => *hash == usual_hash,
        // A git folder that has lost only its `commondir` would use a config and hooks of its own.
        (Some(Fingerprint::Content { hash, .. }), None) => {
            *hash == usual_hash
                && git_dir
                    .symlink_metadata()
                    .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        }
        _ => false,
    }
}

fn fingerprints_of(top: &Path) -> io::Result<Fingerprints> {
    let mut fingerprinter = Fingerprinter { fingerprints: Fingerprints::new(), entries: 0 };
    match Folder::open_parent(top) {
        Ok((folder, _)) => fingerprinter.add(&folder, top, 0)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    Ok(fingerprinter.fingerprints)
}

/// Walks one guarded path, and fingerprints its files.
struct Fingerprinter {
    fingerprints: Fingerprints,
    entries: usize,
}

impl Fingerprinter {
    /// Adds the file at `path`, or the files below it. `folder` is the open folder that holds
    /// `path`.
    fn add(&mut self, folder: &Folder, path: &Path, depth: usize) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES || depth > MAX_DEPTH {
            return Err(io::Error::other("there is too much to compare"));
        }
        let name = path.file_name().unwrap_or_default();
        let Some(status) = folder.status_of(name)? else { return Ok(()) };

        let result = match EntryKind::of(&status) {
            EntryKind::File => fingerprint_of_file(folder, name).map(Some),
            EntryKind::Link => folder.read_link(name).map(|target| Some(Fingerprint::Link(target))),
            EntryKind::Other => Ok(Some(Fingerprint::Special)),
            EntryKind::Folder => self.add_folder(folder, path, depth).map(|()| None),
        };
        let fingerprint = match result {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Some(Fingerprint::Unreadable {
                    ctime: (status.st_ctime as _, status.st_ctime_nsec as _),
                })
            }
            other => other?,
        };
        if let Some(fingerprint) = fingerprint {
            self.fingerprints.insert(path.to_owned(), fingerprint);
        }
        Ok(())
    }

    fn add_folder(&mut self, parent: &Folder, path: &Path, depth: usize) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        let folder = parent.folder(Path::new(name))?;
        for entry in folder.entries()? {
            let entry = entry?;
            let child = path.join(entry.name);
            if entry.kind != EntryKind::File || !super::is_sample_hook(&child) {
                self.add(&folder, &child, depth + 1)?;
            }
        }
        Ok(())
    }
}

fn fingerprint_of_file(folder: &Folder, name: &OsStr) -> io::Result<Fingerprint> {
    let file = folder.file(name)?;
    let metadata = file.metadata()?;
    if metadata.len() > MAX_HASHED_BYTES {
        let ctime = (metadata.ctime(), metadata.ctime_nsec());
        return Ok(Fingerprint::LargeFile { inode: metadata.ino(), ctime });
    }
    let hash = blake3::Hasher::new().update_reader(file.take(MAX_HASHED_BYTES))?.finalize();
    Ok(Fingerprint::Content { mode: metadata.mode(), hash })
}
