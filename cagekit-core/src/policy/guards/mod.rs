//! Guards: the paths in writable host folders that a sandbox must not change.
//!
//! The host's programs run what some files say: git its hooks, an editor its tasks, and cagekit its
//! own installation. `git`, `own_files` and `search` find those files and note them in [`Guards`].
//! That one list then serves four ends. A start mounts each path read-only, `download` keeps
//! a copy away from them, `explain` says why a write failed, and `watch` tells what has changed.
//!
//! What is found here may have been planted, so it only ever takes a right away.

mod download;
mod explain;
mod git;
mod globs;
mod listing_cache;
mod own_files;
mod rules;
mod search;
mod transfer;
mod watch;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use download::{DownloadGuard, Verdict};
pub(super) use git::git_folders_of;
pub(super) use rules::Rules;
pub use transfer::UploadGuard;
pub(super) use transfer::would_be_guarded;
pub use watch::{Change, GuardWatch};

use self::listing_cache::Listings;
use super::MountPurpose;
use crate::host::{HostPath, WritableGrants};
use crate::text::shown;
use crate::{Error, Result};

/// The most guards. Each is a mount, and an open file while the sandbox starts.
const MAX_GUARDS: usize = 1024;

/// Why a path is guarded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// The next start of cagekit runs it.
    Installation,
    /// It holds cagekit's records of trust, its snapshots or its cache.
    Records,
    /// The policy was read from it.
    PolicyFile,
    /// It tells the host's git what to run.
    Git,
    /// `protect` matches it, or the nested repository that it is a part of.
    Protect,
}

impl Reason {
    pub(super) fn purpose(self) -> MountPurpose {
        match self {
            Self::Installation => MountPurpose::Installation,
            Self::Git => MountPurpose::GitGuard,
            Self::Records | Self::PolicyFile | Self::Protect => MountPurpose::Protected,
        }
    }

    /// The rest of a sentence that starts with the path.
    pub(super) fn cause(self) -> &'static str {
        match self {
            Self::Installation => {
                "is a part of cagekit's own installation or interpreter, which the host runs"
            }
            Self::Records => "holds cagekit's own records",
            Self::PolicyFile => "is the sandbox's own policy file",
            Self::Git => "tells the host's git what to run",
            Self::Protect => "is under `protect`, since the host's programs act on it unasked",
        }
    }
}

/// What is at a guarded path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Folder,
    /// A symbolic link on the way to something guarded. It must be neither removed nor replaced.
    Link,
    /// Nothing is there, or nothing that can be mounted, so an empty file takes the place.
    EmptyFile,
    /// Nothing is there, so an empty folder takes the place.
    EmptyFolder,
    /// A git folder has no `commondir`, so a start writes a harmless one.
    NewCommondir,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Guard {
    pub(super) reason: Reason,
    pub(super) kind: Kind,
    /// The path that `protect` matched, as a glob from the top of its grant. An exception for that
    /// lifts the guard.
    pub(super) matched_as: Option<String>,
}

/// The guarded paths in some writable grants.
#[derive(Debug, Clone, Default)]
pub(super) struct Guards {
    pub(super) writable: WritableGrants,
    /// By real path, so a folder comes before what is in it.
    pub(super) found: BTreeMap<PathBuf, Guard>,
    /// Those that were added since the last [`note_match`](Self::note_match).
    latest: Vec<PathBuf>,
    /// What the search listed, if a [`GuardWatch`] is to search again.
    listings: Arc<Listings>,
    /// If this is set, a search goes on after an error, and leaves the first one here.
    first_failure: Option<Arc<OnceLock<Error>>>,
}

impl Guards {
    pub(super) fn new(writable: WritableGrants) -> Self {
        Self { writable, ..Self::default() }
    }

    /// Runs a search that follows only so many paths.
    fn within_limit<T>(&mut self, search: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let unlimited = self.writable.clone();
        self.writable = unlimited.for_one_search();
        let found = search(self);
        self.writable = unlimited;
        found
    }

    /// Passes an error on, unless the search is one that goes on after errors.
    fn check(&self, result: Result<()>) -> Result<()> {
        match (result, &self.first_failure) {
            (Err(error), Some(first)) => {
                first.get_or_init(|| error);
                Ok(())
            }
            (result, _) => result,
        }
    }

    /// Guards what a path leads to, and the links on its way. If nothing is there, `if_missing`
    /// says what takes the place.
    pub(super) fn add(
        &mut self,
        path: &Path,
        reason: Reason,
        if_missing: Option<Kind>,
    ) -> Result<()> {
        let Some(path) = self.writable.trace("the guarded path", path)? else { return Ok(()) };
        self.add_found(&path, reason, if_missing)
    }

    /// The same for a path that has been followed already.
    fn add_found(
        &mut self,
        path: &HostPath,
        reason: Reason,
        if_missing: Option<Kind>,
    ) -> Result<()> {
        self.add_links(path, reason)?;
        let kind = match path.file_type {
            Some(_) if path.is_dir() => Some(Kind::Folder),
            Some(_) if path.is_file() => Some(Kind::File),
            Some(_) => Some(Kind::EmptyFile),
            None => if_missing,
        };
        match kind {
            Some(kind) => self.insert(&path.real, reason, kind),
            None => Ok(()),
        }
    }

    /// Guards only the links on the way to a path.
    pub(super) fn add_links(&mut self, path: &HostPath, reason: Reason) -> Result<()> {
        for link in &path.links {
            self.insert(&link.at, reason, Kind::Link)?;
        }
        Ok(())
    }

    /// Notes that `protect` has asked for the latest guards by matching this real path.
    pub(super) fn note_match(&mut self, matched: &Path) {
        let below_grant =
            self.innermost_grant(matched).and_then(|it| matched.strip_prefix(it).ok());
        let glob = below_grant.map(|path| format!("/{}", path.to_string_lossy()));
        for path in std::mem::take(&mut self.latest) {
            if let Some(guard) = self.found.get_mut(&path).filter(|it| it.reason == Reason::Protect)
            {
                guard.matched_as.clone_from(&glob);
            }
        }
    }

    /// The guard that makes a real path read-only: its own, or that of a folder above it.
    ///
    /// Nothing is mounted over the top of a grant, so a guard there or further up does not count.
    pub(super) fn over(&self, real: &Path) -> Option<&Guard> {
        let grant = self.innermost_grant(real)?;
        real.ancestors().take_while(|above| *above != grant).find_map(|above| self.found.get(above))
    }

    fn innermost_grant(&self, real: &Path) -> Option<&Path> {
        let holding = self.writable.paths().iter().filter(|grant| real.starts_with(grant));
        holding.max_by_key(|grant| grant.as_os_str().len()).map(PathBuf::as_path)
    }

    /// Says why a guard would not hold though it is mounted, if there is such a guard.
    pub(super) fn first_gap(&self) -> Result<Option<String>> {
        for (path, guard) in &self.found {
            if self.writable.paths().contains(path) {
                return Ok(Some(format!(
                    "{} is a writable grant, though it {}",
                    shown(path),
                    guard.reason.cause()
                )));
            }
            // Builds and package managers make hard links of installed files.
            if guard.kind != Kind::File || guard.reason == Reason::Installation {
                continue;
            }
            let found =
                self.writable.if_there("the guarded path", path, path.symlink_metadata())?;
            if found.is_some_and(|metadata| metadata.nlink() > 1) {
                let path = shown(path);
                return Ok(Some(format!(
                    "{path} can be changed through a hard link, if one is writable"
                )));
            }
        }
        Ok(None)
    }

    fn insert(&mut self, real: &Path, reason: Reason, kind: Kind) -> Result<()> {
        let is_guarded = self.found.contains_key(real) || self.over(real).is_some();
        if is_guarded || !self.writable.could_write(real) {
            return Ok(());
        }
        if self.found.len() >= MAX_GUARDS {
            return Err(too_many_guards(real, reason));
        }
        self.found.insert(real.to_owned(), Guard { reason, kind, matched_as: None });
        self.latest.push(real.to_owned());
        Ok(())
    }
}

fn too_many_guards(path: &Path, reason: Reason) -> Error {
    let path = shown(path);
    let cause =
        format!("{path} is one of more than {MAX_GUARDS} paths that would have to be read-only");
    let cure = match reason {
        Reason::Protect => {
            "use a smaller folder, or add an exception such as `!vendor/**` to `protect`"
        }
        _ => "use a smaller folder, or set `writable_git_config`",
    };
    Error::config(cause, cure)
}

/// Whether a regular file is one of those that `git init` writes, and git never runs.
pub fn is_sample_hook(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "sample")
        && path.parent().is_some_and(|folder| folder.ends_with("hooks"))
}
