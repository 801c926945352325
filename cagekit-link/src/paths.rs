//! Turns the paths that callers give into those that the guest opens, and those that a policy names.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use cagekit_core::policy::{MountPurpose, ResolvedPolicy};
use cagekit_core::text::shown;
use cagekit_core::{FileError, Result, check_path, expand_home, path_bytes};

use crate::{Options, Relocation, layout};

/// What one sandbox's paths mean. Every file call and every `cwd` goes through it.
pub(crate) struct Paths {
    pub(crate) relocation: Relocation,
    workdir: String,
    home: String,
    host_folders: Vec<HostFolder>,
}

/// The host's workspace, or a folder in `mounts`.
struct HostFolder {
    source: PathBuf,
    target: String,
    /// Its device and inode at the start. The sandbox holds it open, so no new folder gets the same.
    identity: (u64, u64),
}

impl HostFolder {
    fn new(source: &Path, target: &str) -> Option<Self> {
        let found = source.symlink_metadata().ok().filter(|found| found.is_dir())?;
        let identity = (found.dev(), found.ino());
        Some(Self { source: source.to_owned(), target: target.to_owned(), identity })
    }

    fn is_gone(&self) -> bool {
        match self.source.symlink_metadata() {
            Ok(found) => (found.dev(), found.ino()) != self.identity,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

impl Paths {
    pub(crate) fn new(options: &Options, policy: &ResolvedPolicy) -> Self {
        let home = policy.env.get("HOME").or(options.base_env.get("HOME"));
        let mut host_folders = Vec::new();
        if let Some(workspace) = &policy.workspace {
            host_folders.extend(HostFolder::new(workspace, layout::WORKSPACE));
        }
        for mount in policy.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Asked) {
            host_folders.extend(HostFolder::new(&mount.source, &mount.target));
        }
        Self {
            relocation: options.relocation.clone(),
            workdir: options.workdir.clone(),
            home: home.map_or(layout::HOME, String::as_str).to_owned(),
            host_folders,
        }
    }

    /// The path with no `~`, for a call that takes it apart.
    pub(crate) fn expanded(&self, path: &str) -> String {
        expand_home(path, &self.home)
    }

    /// The bytes that the guest is to open.
    pub(crate) fn real(&self, path: &str) -> Result<Vec<u8>> {
        check_path(path)?;
        path_bytes(&self.relocation.path(&self.expanded(path)))
    }

    /// The path as the policy spells it: absolute, with no `..`, and with the workspace and the
    /// home folder in their usual places.
    pub(crate) fn usual(&self, path: &str) -> Result<PathBuf> {
        let real = Path::new(&self.workdir).join(OsStr::from_bytes(&self.real(path)?));
        let mut normal = PathBuf::new();
        for part in real.components() {
            if part == Component::ParentDir {
                normal.pop();
            } else {
                normal.push(part);
            }
        }
        let moved = self.relocation.moved.iter().map(|(usual, real)| (*usual, real));
        for (usual, real) in [(layout::WORKSPACE, &self.workdir)].into_iter().chain(moved) {
            if let Ok(rest) = normal.strip_prefix(real) {
                return Ok(Path::new(usual).join(rest));
            }
        }
        Ok(normal)
    }

    /// Fails for a path in a granted folder that the host has deleted, moved or replaced. The
    /// sandbox still has the old folder, which would pass for the host's.
    pub(crate) fn check_host_folder(&self, path: &str) -> Result<()> {
        if self.host_folders.is_empty() {
            return Ok(());
        }
        let usual = self.usual(path)?;
        let holding = self.host_folders.iter().filter(|folder| usual.starts_with(&folder.target));
        match holding.max_by_key(|folder| folder.target.len()) {
            Some(folder) if folder.is_gone() => {
                let cause = format!(
                    "the host's folder {} has been deleted, moved or replaced since the sandbox \
                     started",
                    shown(&folder.source)
                );
                let error = FileError::from_errno(FileError::NOT_FOUND, path);
                Err(error.because(&cause, "start a new sandbox").into())
            }
            _ => Ok(()),
        }
    }
}
