//! Resolves the paths that callers give.
//!
//! A path has two resolved forms. The *real* path is the one that the guest opens. The *policy*
//! path is the one that a policy would use for the same file, such as `/workspace/a`. Only in bare
//! mode, or with a custom backend's own working directory, do they name different folders.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use cagekit_core::policy::{MountPurpose, ResolvedPolicy};
use cagekit_core::text::shown;
use cagekit_core::{FileError, Result, check_path, expand_home, path_bytes};

use crate::host::path_map::PathMap;
use crate::options::Options;

/// Resolves the paths of one sandbox. Every file call and every `cwd` goes through it.
pub(crate) struct SandboxPaths {
    pub(crate) path_map: PathMap,
    /// Follows the symlink `/workspace`, so that a call on that path acts on the workspace itself.
    workspace_link: PathMap,
    workdir: String,
    /// The workspace's path in the policy.
    policy_workdir: String,
    home: String,
    granted_folders: Vec<GrantedFolder>,
}

/// A host folder that is the workspace or the home, or is in the policy's `mounts`.
struct GrantedFolder {
    source: PathBuf,
    target: String,
    /// The folder's device and inode when the sandbox started. The sandbox holds the folder open,
    /// so no new folder can get the same pair.
    file_id: (u64, u64),
}

impl GrantedFolder {
    /// Returns `None` unless `source` is a folder.
    fn new(source: &Path, target: &str) -> Option<Self> {
        let metadata = source.symlink_metadata().ok()?;
        if !metadata.is_dir() {
            return None;
        }
        let file_id = (metadata.dev(), metadata.ino());
        Some(Self { source: source.to_owned(), target: target.to_owned(), file_id })
    }

    /// Whether the host has deleted, moved or replaced the folder.
    fn is_gone(&self) -> bool {
        match self.source.symlink_metadata() {
            Ok(metadata) => (metadata.dev(), metadata.ino()) != self.file_id,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

impl SandboxPaths {
    /// Returns the paths of a sandbox on a server, which has no folder of this machine.
    pub(crate) fn of_remote(policy: &ResolvedPolicy, workdir: &str) -> Self {
        Self {
            path_map: PathMap::default(),
            workspace_link: workspace_links(policy),
            workdir: workdir.to_owned(),
            policy_workdir: policy.workdir.clone(),
            home: policy.home_inside().to_owned(),
            granted_folders: Vec::new(),
        }
    }

    pub(crate) fn new(options: &Options) -> Self {
        let policy = &options.settings.policy;
        let home = policy.env.get("HOME").or(options.base_env.get("HOME"));

        let mut granted_folders = Vec::new();
        if let Some(workspace) = &policy.workspace
            && let Some(folder) = GrantedFolder::new(workspace, &policy.workdir)
        {
            granted_folders.push(folder);
        }
        for mount in &policy.mounts {
            if matches!(mount.purpose, MountPurpose::Asked | MountPurpose::Home)
                && let Some(folder) = GrantedFolder::new(&mount.source, &mount.target)
            {
                granted_folders.push(folder);
            }
        }

        let workspace_link =
            if options.bare.is_none() { workspace_links(policy) } else { PathMap::default() };

        Self {
            path_map: options.path_map(),
            workspace_link,
            policy_workdir: policy.workdir.clone(),
            workdir: options.workdir.clone(),
            home: home.map_or(policy.user.home(), String::as_str).to_owned(),
            granted_folders,
        }
    }

    /// Replaces a leading `~` with the home folder. A call that splits a path does this first.
    pub(crate) fn expand_home(&self, path: &str) -> String {
        expand_home(path, &self.home)
    }

    /// The path that the guest is to open.
    pub(crate) fn real_path(&self, path: &str) -> Result<Vec<u8>> {
        check_path(path)?;
        let path = self.workspace_link.real_path(&self.expand_home(path));
        path_bytes(&self.path_map.real_path(&path))
    }

    /// The path as a policy would write it: absolute, with no `..`, and with the workspace and the
    /// home folder in their usual places.
    pub(crate) fn policy_path(&self, path: &str) -> Result<PathBuf> {
        let absolute = Path::new(&self.workdir).join(OsStr::from_bytes(&self.real_path(path)?));
        let mut normalised = PathBuf::new();
        for component in absolute.components() {
            if component == Component::ParentDir {
                normalised.pop();
            } else {
                normalised.push(component);
            }
        }

        if let Ok(rest) = normalised.strip_prefix(&self.workdir) {
            return Ok(Path::new(&self.policy_workdir).join(rest));
        }
        for (usual, real) in &self.path_map.moved_folders {
            if let Ok(rest) = normalised.strip_prefix(real) {
                return Ok(Path::new(usual).join(rest));
            }
        }
        Ok(normalised)
    }

    /// Fails for a path in a granted folder that the host has deleted, moved or replaced. The
    /// sandbox still sees the old folder, which the caller would mistake for the host's current
    /// one.
    pub(crate) fn check_grant_exists(&self, path: &str) -> Result<()> {
        if self.granted_folders.is_empty() {
            return Ok(());
        }
        let policy_path = self.policy_path(path)?;
        let innermost = self
            .granted_folders
            .iter()
            .filter(|folder| policy_path.starts_with(&folder.target))
            .max_by_key(|folder| folder.target.len());
        match innermost {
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

/// Maps each symlink that leads to the workspace to the workspace's own path.
fn workspace_links(policy: &ResolvedPolicy) -> PathMap {
    let mut links = PathMap::default();
    for link in policy.workspace_links() {
        links.moved_folders.push((link, policy.workdir.clone()));
    }
    links
}
