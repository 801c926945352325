//! The `workdir` key: where the workspace lies in the sandbox.
//!
//! `/workspace` is a symlink to that path. A resolved policy never relies on the symlink: each of
//! its targets is written with the real path, so that one comparison tells what lies inside what.

use std::path::{Component, Path, PathBuf};

use super::checks::check_text;
use super::grants::Grants;
use super::target::{KERNEL_FOLDERS, WORKSPACE, normalised};
use super::views::SystemView;
use crate::host::system;
use crate::policy::{MountPurpose, Policy, ResolvedMount, ResolvedPolicy};
use crate::text::shown;
use crate::{Error, Result};

/// The value that stands for the workspace's own path on the host.
pub const HOST_WORKDIR: &str = "host";

/// The sandbox's own folders, which a workspace at or above one would cover. The home folder and
/// the system's folders count too.
const OWN_FOLDERS: [&str; 5] = ["/etc", "/run", "/tmp", "/var/run", "/var/tmp"];

/// Linux allows 4,095 bytes in a path, and the files in the workspace need some of them.
const MAX_BYTES: usize = 1024;

const CURE: &str = "choose another `workdir`, or leave it out";

/// Returns the workspace's absolute, normalised path in the sandbox. `workspace` is its real path
/// on the host, if it is a host folder.
pub(super) fn resolve(
    written: Option<&str>,
    workspace: Option<&Path>,
    home: &str,
) -> Result<String> {
    let path = match (written, workspace) {
        (None, _) => return Ok(WORKSPACE.to_owned()),
        (Some(HOST_WORKDIR), Some(workspace)) => workspace.to_owned(),
        (Some(HOST_WORKDIR), None) => {
            let cause = "`workdir` is `host`, but the workspace is not a host folder";
            return Err(Error::config(cause, "set `workspace`, or write a path"));
        }
        (Some(written), _) => checked_path(written)?,
    };

    let Some(text) = path.to_str() else { return Err(invalid(&path, "is not UTF-8")) };
    if text.len() > MAX_BYTES {
        return Err(invalid(&path, "is longer than 1024 bytes"));
    }
    if KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
        return Err(invalid(&path, "is in /proc, /sys or /dev"));
    }
    if text.starts_with("/.cagekit") {
        return Err(invalid(&path, "is a path of cagekit's own"));
    }
    let mut own_folders =
        OWN_FOLDERS.into_iter().chain([home]).chain(system::FOLDERS.iter().copied());
    if let Some(covered) = own_folders.find(|folder| Path::new(folder).starts_with(&path)) {
        return Err(invalid(&path, &format!("would cover the sandbox's {covered}")));
    }
    Ok(text.to_owned())
}

fn checked_path(written: &str) -> Result<PathBuf> {
    check_text("`workdir`", written)?;
    let path = Path::new(written);
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        let cause = format!("the `workdir` {} is not a full path in the sandbox", shown(path));
        return Err(Error::config(cause, "write `host`, or a path such as /app with no `..`"));
    }
    Ok(normalised(path))
}

fn invalid(path: &Path, why: &str) -> Error {
    Error::config(format!("the `workdir` {} {why}", shown(path)), CURE)
}

/// Whether `/workspace` is a symlink to `workdir`. It cannot be one if `workdir` lies inside it.
fn has_link(workdir: &str) -> bool {
    !Path::new(workdir).starts_with(WORKSPACE)
}

/// Returns the real path of a path in the sandbox that may start with the symlink `/workspace`.
pub(in crate::policy) fn follow_link(workdir: &str, path: &Path) -> PathBuf {
    match path.strip_prefix(WORKSPACE) {
        Ok(rest) if has_link(workdir) => normalised(&Path::new(workdir).join(rest)),
        _ => path.to_owned(),
    }
}

/// Returns the path through the symlink `/workspace` that leads to a real path in the sandbox. This
/// is the reverse of [`follow_link`].
pub(in crate::policy) fn through_link(workdir: &str, path: &Path) -> PathBuf {
    match path.strip_prefix(workdir) {
        Ok(rest) if has_link(workdir) => normalised(&Path::new(WORKSPACE).join(rest)),
        _ => path.to_owned(),
    }
}

/// Fails if the system's folders or a mount already show another folder at the workspace's path.
pub(super) fn check_place(grants: &Grants) -> Result<()> {
    let workdir = Path::new(&grants.workdir);
    if grants.mounts.iter().any(|mount| Path::new(&mount.target) == workdir) {
        return Err(invalid(workdir, "is also the target of a mount"));
    }
    match host_path_shown_at(workdir, &grants.mounts, &grants.system) {
        Some(shown_there) if Some(&shown_there) != grants.workspace.as_ref() => {
            Err(invalid(workdir, "lies in a mount or in the system's folders"))
        }
        _ => Ok(()),
    }
}

/// Returns the host path that the sandbox would see at `workdir` if it had no workspace.
fn host_path_shown_at(
    workdir: &Path,
    mounts: &[ResolvedMount],
    system_view: &SystemView,
) -> Option<PathBuf> {
    // Parents come before their children, so the last match is the innermost.
    // The workspace may lie in a kept home, as it may in a private one.
    for mount in mounts.iter().rev().filter(|mount| mount.purpose != MountPurpose::Home) {
        if let Ok(rest) = workdir.strip_prefix(&mount.target) {
            return Some(mount.source.join(rest));
        }
    }
    let is_in_system = *system_view == SystemView::Host && system::contains(workdir);
    is_in_system.then(|| workdir.to_owned())
}

impl Policy {
    /// Returns the workspace's real path, if nothing in the policy keeps the workspace from lying
    /// at that path in the sandbox too, with `/workspace` leading to it.
    #[doc(hidden)]
    pub fn usable_host_workdir(&self) -> Option<PathBuf> {
        let mut policy = self.with_profile().ok()?;
        policy.workdir = Some(HOST_WORKDIR.to_owned());
        let grants = Grants::resolve(&policy).ok()?;
        check_place(&grants).ok()?;
        if has_link(&grants.workdir) || grants.workdir == WORKSPACE {
            grants.workspace
        } else {
            None
        }
    }
}

impl ResolvedPolicy {
    /// Whether a backend must make `/workspace` a symlink to [`workdir`](Self::workdir).
    pub fn has_workspace_link(&self) -> bool {
        has_link(&self.workdir)
    }

    /// The paths that a backend must make symlinks to [`workdir`](Self::workdir).
    #[doc(hidden)]
    pub fn workspace_links(&self) -> Vec<&'static str> {
        let mut links = Vec::new();
        if self.has_workspace_link() {
            links.push(WORKSPACE);
        }
        if self.has_home_link {
            links.push(self.user.home());
        }
        links
    }

    /// Returns the real path of a path in the sandbox that may start with the symlink `/workspace`.
    #[doc(hidden)]
    pub fn follow_workspace_link(&self, path: &Path) -> PathBuf {
        follow_link(&self.workdir, path)
    }

    /// Moves a fork's workspace to `/workspace`, if its path lies in a host folder. The fork would
    /// otherwise find its parent's files there, and not a private copy.
    pub(in crate::policy) fn move_workspace_out_of_host_folders(&mut self) {
        let workdir = PathBuf::from(&self.workdir);
        let is_outside = |mount: &&ResolvedMount| !Path::new(&mount.target).starts_with(&workdir);
        let outer_mounts: Vec<_> = self.mounts.iter().filter(is_outside).cloned().collect();
        if host_path_shown_at(&workdir, &outer_mounts, &self.system_view()).is_none() {
            return;
        }

        // An outer mount still shows the parent's workspace, so the guards and covers in it stay.
        // The user's own mounts must also appear in the copy.
        let is_asked = |mount: &&ResolvedMount| mount.purpose == MountPurpose::Asked;
        let asked: Vec<_> = self.mounts.iter().filter(is_asked).cloned().collect();
        for mounts in [&mut self.mounts, &mut self.pinned_links] {
            let mut moved = Vec::new();
            for mount in mounts.iter() {
                let target = Path::new(&mount.target);
                let is_in_a_user_mount = asked.iter().any(|outer| {
                    Path::new(&outer.target).starts_with(&workdir)
                        && target.starts_with(&outer.target)
                });
                if is_in_a_user_mount && let Ok(rest) = target.strip_prefix(&workdir) {
                    let target = Path::new(WORKSPACE).join(rest).to_string_lossy().into_owned();
                    moved.push(ResolvedMount { target, ..mount.clone() });
                }
            }
            mounts.extend(moved);
            mounts.sort_by(|a, b| a.target.cmp(&b.target));
        }
        self.workdir = WORKSPACE.to_owned();
    }
}
