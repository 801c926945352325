//! Guards: the paths in writable host folders that a sandbox must not change.
//!
//! The host's programs run what some files say: git its hooks, an editor its tasks, and cagekit its
//! own installation. `git`, `own_files` and `search` find those files and note them in [`Guards`].
//! That one list then serves four ends. A start mounts each path read-only, `transfer` keeps a
//! download away from them, `explain` says why a write failed, and `watch` tells what has changed.
//!
//! What is found here may have been planted, so it only ever takes a right away.

mod explain;
mod git;
mod globs;
mod own_files;
mod rules;
mod search;
mod transfer;
mod watch;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) use rules::Rules;
pub use transfer::{DownloadGuard, UploadGuard, Verdict};
pub use watch::{Change, GuardWatch};

use super::MountPurpose;
use crate::Result;
use crate::host::{HostPath, WritableGrants};

/// The most guards for one reason. Each is a mount, and an open file while the sandbox starts.
const MAX_GUARDS: usize = 256;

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

    pub(super) fn cure(self) -> &'static str {
        match self {
            Self::Installation => {
                "install packages somewhere else, or install cagekit outside the workspace"
            }
            Self::Records | Self::PolicyFile => "change it on the host",
            Self::Git => "change it on the host, or set `writable_git_config`",
            Self::Protect => "change it on the host, or add an exception to `protect`",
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

#[derive(Debug, Clone, Copy)]
pub(super) struct Guard {
    pub(super) reason: Reason,
    pub(super) kind: Kind,
}

/// The guarded paths in some writable grants.
#[derive(Debug, Clone, Default)]
pub(super) struct Guards {
    pub(super) writable: WritableGrants,
    /// By real path, so a folder comes before what is in it.
    pub(super) found: BTreeMap<PathBuf, Guard>,
}

impl Guards {
    pub(super) fn new(writable: WritableGrants) -> Self {
        Self { writable, found: BTreeMap::new() }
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
        self.add_links(&path, reason)?;
        let kind = match path.file_type {
            Some(_) if path.is_dir() => Some(Kind::Folder),
            Some(_) if path.is_file() => Some(Kind::File),
            Some(_) => Some(Kind::EmptyFile),
            None => if_missing,
        };
        match kind {
            Some(kind) => self.insert(&path, &path.real, Guard { reason, kind }),
            None => Ok(()),
        }
    }

    /// Guards only the links on the way to a path.
    pub(super) fn add_links(&mut self, path: &HostPath, reason: Reason) -> Result<()> {
        for link in &path.links {
            self.insert(path, &link.at, Guard { reason, kind: Kind::Link })?;
        }
        Ok(())
    }

    /// The guard on a real path or on a folder above it, with that guard's own path.
    pub(super) fn over<'a>(&self, real: &'a Path) -> Option<(&'a Path, Guard)> {
        // A grant inside a guarded folder is writable because the user asked for just that.
        let innermost_grant = self.writable.paths().iter().filter(|grant| real.starts_with(grant));
        let depth = innermost_grant.map(|grant| grant.iter().count()).max().unwrap_or(0);
        let mut within_grant = real.ancestors().take_while(|above| above.iter().count() >= depth);
        within_grant.find_map(|above| Some((above, *self.found.get(above)?)))
    }

    /// Builds and package managers make hard links of installed files, so those do not count.
    pub(super) fn file_with_another_name(&self) -> Result<Option<PathBuf>> {
        for (path, guard) in &self.found {
            if guard.kind != Kind::File || guard.reason == Reason::Installation {
                continue;
            }
            let found =
                self.writable.if_there("the guarded path", path, path.symlink_metadata())?;
            if found.is_some_and(|metadata| metadata.nlink() > 1) {
                return Ok(Some(path.clone()));
            }
        }
        Ok(None)
    }

    fn insert(&mut self, path: &HostPath, real: &Path, guard: Guard) -> Result<()> {
        if !self.writable.could_write(real) || self.over(real).is_some() {
            return Ok(());
        }
        let alike = self.found.values().filter(|other| other.reason == guard.reason);
        if alike.count() >= MAX_GUARDS {
            let why = format!("is one of more than {MAX_GUARDS} that would have to be read-only");
            let cure = match guard.reason {
                Reason::Protect => {
                    "mount less, or add an exception such as `!vendor/**` to `protect`"
                }
                _ => "mount less, or set `writable_git_config`",
            };
            return Err(path.refusal(&why, cure));
        }
        self.found.insert(real.to_owned(), guard);
        Ok(())
    }
}
