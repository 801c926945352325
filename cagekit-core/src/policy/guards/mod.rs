//! Guards: the paths in writable host folders that a sandbox must not change.
//!
//! The host's programs run what some files tell them to: git runs its hooks, an editor its tasks,
//! and cagekit its own installation. A sandbox that changed such a file could run code on the host.
//!
//! `rules` drives the search for those files, and collects them in [`Guards`]:
//!
//! - `own_files` finds cagekit's installation, records and policy files.
//! - `git` finds the hooks and config of repositories.
//! - `search` walks the granted folders for `protect` and `hide`, using `globs` and
//!   `listing_cache`.
//!
//! That one list then has four uses:
//!
//! - A start mounts each path read-only, in `resolve::guard_mounts`.
//! - `download` keeps a download from writing to them. `transfer` applies `hide` to uploads.
//! - `explain` tells the user which guard made a write fail.
//! - `watch` reports which of them changed while a sandbox ran.
//!
//! An earlier sandbox may have planted anything that is read here. So a result is only ever used to
//! take access away, never to grant it.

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

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use download::{DownloadGuard, Verdict};
pub use git::{EnclosingRepository, GitIdentity, PrivateGitConfig, WriteBack};
pub(super) use git::{git_folders_of, without_credentials};
pub(super) use rules::{GuardRules, HomeSearch, granted_folders};
pub use transfer::UploadGuard;
pub(super) use transfer::would_be_guarded;
pub use watch::{Change, GuardWatch};

use self::listing_cache::ListingCache;
use super::MountPurpose;
use crate::host::{HostPath, WritableGrants};
use crate::text::shown;
use crate::{Error, Result};

/// The maximum number of guards. Each costs a mount, and a file descriptor while the sandbox
/// starts.
const MAX_GUARDS: usize = 1024;

/// Why a path is guarded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum GuardReason {
    /// The path is a part of cagekit or its interpreter, which the next start runs.
    Installation,
    /// The path holds cagekit's records of trusted policies, its snapshots or its cache.
    Records,
    /// The policy was read from the path.
    PolicyFile,
    /// The path tells the host's git what to run.
    Git,
    /// `protect` matches the path, or the nested repository that it is a part of.
    Protect,
}

impl GuardReason {
    pub(super) fn purpose(self) -> MountPurpose {
        match self {
            Self::Installation => MountPurpose::Installation,
            Self::Git => MountPurpose::GitGuard,
            Self::Records | Self::PolicyFile | Self::Protect => MountPurpose::Protected,
        }
    }

    /// The reason in words, as the rest of a sentence that starts with the path.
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
pub(super) enum GuardKind {
    File,
    Folder,
    /// A symlink on the way to something guarded. It must be neither removed nor replaced.
    Link,
    /// Nothing is there, or nothing that can be mounted, so an empty file is mounted in its place.
    EmptyFile,
    /// Nothing is there, so an empty folder is mounted in its place.
    EmptyFolder,
    /// A git folder has no `commondir`, so the start writes a harmless one.
    NewCommondir,
}

/// The guard on one path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Guard {
    pub(super) reason: GuardReason,
    pub(super) kind: GuardKind,
    /// The path that `protect` matched, as a glob that starts at the top of its grant. Adding that
    /// glob as an exception lifts the guard.
    pub(super) matched_glob: Option<String>,
}

/// The guarded paths in some writable grants.
#[derive(Debug, Clone, Default)]
pub(super) struct Guards {
    pub(super) writable: WritableGrants,
    /// The guards by real path. A folder sorts before its contents.
    pub(super) found: BTreeMap<PathBuf, Guard>,
    /// The real path of each repository's config, even of one in a folder that is guarded as a whole.
    pub(super) repository_configs: BTreeSet<PathBuf>,
    /// The paths that were guarded since the last [`record_match`](Self::record_match).
    unattributed: Vec<PathBuf>,
    /// The folder listings of the search, if a [`GuardWatch`] will search again.
    listing_cache: Arc<ListingCache>,
    /// If this is set, a search continues after an error, and stores the first error here.
    first_error: Option<Arc<OnceLock<Error>>>,
}

impl Guards {
    pub(super) fn new(writable: WritableGrants) -> Self {
        Self { writable, ..Self::default() }
    }

    /// Runs `search` with a limit on the number of path lookups, so that planted symlinks and
    /// settings cannot drag it out.
    fn with_lookup_limit<T>(&mut self, search: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let unlimited = self.writable.clone();
        self.writable = unlimited.for_one_search();
        let result = search(self);
        self.writable = unlimited;
        result
    }

    /// Returns an error as it is, unless this search continues after errors. Then the first error
    /// is recorded, and the result is `Ok`.
    fn propagate_or_record(&self, result: Result<()>) -> Result<()> {
        match (result, &self.first_error) {
            (Err(error), Some(first)) => {
                first.get_or_init(|| error);
                Ok(())
            }
            (result, _) => result,
        }
    }

    /// Guards the destination of `path`, and the symlinks on the way to it. If nothing is there,
    /// `if_missing` says what to put in its place; with `None`, only the symlinks are guarded.
    pub(super) fn add(
        &mut self,
        path: &Path,
        reason: GuardReason,
        if_missing: Option<GuardKind>,
    ) -> Result<()> {
        let Some(path) = self.writable.follow_any_symlinks("the guarded path", path)? else {
            return Ok(());
        };
        self.add_found(&path, reason, if_missing)
    }

    /// Like [`add`](Self::add), for a path that has already been followed.
    fn add_found(
        &mut self,
        path: &HostPath,
        reason: GuardReason,
        if_missing: Option<GuardKind>,
    ) -> Result<()> {
        self.add_links(path, reason)?;
        let kind = match path.file_type {
            Some(_) if path.is_dir() => Some(GuardKind::Folder),
            Some(_) if path.is_file() => Some(GuardKind::File),
            Some(_) => Some(GuardKind::EmptyFile),
            None => if_missing,
        };
        match kind {
            Some(kind) => self.insert(&path.real, reason, kind),
            None => Ok(()),
        }
    }

    /// Guards only the symlinks on the way to a path.
    pub(super) fn add_links(&mut self, path: &HostPath, reason: GuardReason) -> Result<()> {
        for link in &path.links {
            self.insert(&link.at, reason, GuardKind::Link)?;
        }
        Ok(())
    }

    /// Attributes the `protect` guards that were added since the last call to a match at the real
    /// path `matched`.
    pub(super) fn record_match(&mut self, matched: &Path) {
        let relative =
            self.innermost_grant(matched).and_then(|grant| matched.strip_prefix(grant).ok());
        let glob = relative.map(|path| format!("/{}", path.to_string_lossy()));
        for path in std::mem::take(&mut self.unattributed) {
            if let Some(guard) = self.found.get_mut(&path)
                && guard.reason == GuardReason::Protect
            {
                guard.matched_glob.clone_from(&glob);
            }
        }
    }

    /// Returns the guard that makes a real path read-only: its own, or that of a folder above it.
    ///
    /// Nothing is mounted over the top of a grant, so a guard there or further up does not count.
    pub(super) fn guard_over(&self, real: &Path) -> Option<&Guard> {
        let grant = self.innermost_grant(real)?;
        real.ancestors()
            .take_while(|ancestor| *ancestor != grant)
            .find_map(|ancestor| self.found.get(ancestor))
    }

    fn innermost_grant(&self, real: &Path) -> Option<&Path> {
        let enclosing = self.writable.paths().iter().filter(|grant| real.starts_with(grant));
        enclosing.max_by_key(|grant| grant.as_os_str().len()).map(PathBuf::as_path)
    }

    /// Describes the first guard that could be bypassed even though it is mounted, if there is one.
    pub(super) fn first_gap(&self) -> Result<Option<String>> {
        for (path, guard) in &self.found {
            if self.writable.paths().contains(path) {
                return Ok(Some(format!(
                    "{} is a writable grant, though it {}",
                    shown(path),
                    guard.reason.cause()
                )));
            }
            // Only files can have hard links. The installation is exempt, because builds and
            // package managers routinely hard-link installed files.
            if guard.kind != GuardKind::File || guard.reason == GuardReason::Installation {
                continue;
            }
            let metadata =
                self.writable.none_if_absent("the guarded path", path, path.symlink_metadata())?;
            if metadata.is_some_and(|metadata| metadata.nlink() > 1) {
                let path = shown(path);
                return Ok(Some(format!(
                    "{path} can be changed through a hard link, if one is writable"
                )));
            }
        }
        Ok(None)
    }

    /// Adds a guard, unless the path is guarded already or no sandbox can write it.
    fn insert(&mut self, real: &Path, reason: GuardReason, kind: GuardKind) -> Result<()> {
        let is_guarded = self.found.contains_key(real) || self.guard_over(real).is_some();
        if is_guarded || !self.writable.could_write(real) {
            return Ok(());
        }
        if self.found.len() >= MAX_GUARDS {
            return Err(too_many_guards(real, reason));
        }
        self.found.insert(real.to_owned(), Guard { reason, kind, matched_glob: None });
        self.unattributed.push(real.to_owned());
        Ok(())
    }
}

fn too_many_guards(path: &Path, reason: GuardReason) -> Error {
    let path = shown(path);
    let cause =
        format!("{path} is one of more than {MAX_GUARDS} paths that would have to be read-only");
    let cure = match reason {
        GuardReason::Protect => {
            "use a smaller folder, or add an exception such as `!vendor/**` to `protect`"
        }
        _ => "use a smaller folder, or set `writable_git_config`",
    };
    Error::config(cause, cure)
}

/// Whether a regular file is one of the sample hooks that `git init` writes and git never runs.
#[doc(hidden)]
pub fn is_sample_hook(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sample")
        && path.parent().is_some_and(|folder| folder.ends_with("hooks"))
}
