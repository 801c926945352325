//! Divides `disk` among the private folders. Docker cannot put them on one file system.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result};
use cagekit_link::layout;

use crate::spec::grants::Grant;
use crate::spec::identity::User;

const PAGE: u64 = 4096;

/// One tmpfs.
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) bytes: u64,
    pub(crate) mode: u32,
}

impl Folder {
    pub(crate) fn mount_options(&self, user: &User) -> String {
        let (Self { bytes, mode, .. }, User { uid, gid, .. }) = (self, user);
        // An empty file takes kernel memory too.
        let inodes = 256 + bytes / PAGE;
        format!(
            "rw,exec,nosuid,nodev,size={bytes},nr_inodes={inodes},mode={mode:o},uid={uid},gid={gid}"
        )
    }
}

/// The largest comes first.
pub(crate) fn folders(
    policy: &ResolvedPolicy,
    grants: &[Grant],
    volumes: &[String],
) -> Result<Vec<Folder>> {
    let mut modes = BTreeMap::from_iter(
        layout::private_folders(policy).into_iter().map(|(path, mode)| (PathBuf::from(path), mode)),
    );
    modes.retain(|path, _| !grants.iter().any(|grant| path.starts_with(&grant.target)));
    // Left alone, each would be a folder on the daemon's disk, of any size.
    for volume in volumes.iter().map(|volume| cleaned(volume)) {
        if volume.parent().is_some() && !grants.iter().any(|grant| grant.target == volume) {
            modes.entry(volume).or_insert(0o755);
        }
    }
    for path in ways_to_mounts(&modes, grants) {
        modes.insert(path, 0o755);
    }

    let pages = layout::private_bytes(policy) / PAGE;
    let total: u64 = modes.keys().map(|path| weight(path)).sum();
    // To tmpfs, a size of zero means no limit.
    if pages < total {
        let cause = format!("`disk` is too small to share among {} folders", modes.len());
        return Err(Error::config(cause, "raise `disk`"));
    }
    let mut folders = Vec::from_iter(modes.into_iter().map(|(path, mode)| Folder {
        bytes: pages / total * weight(&path) * PAGE,
        path,
        mode,
    }));
    folders.sort_by_key(|folder| std::cmp::Reverse(folder.bytes));
    if let Some(largest) = folders.first_mut() {
        largest.bytes += pages % total * PAGE;
    }
    Ok(folders)
}

fn weight(path: &Path) -> u64 {
    match path.to_str() {
        Some(layout::WORKSPACE) => 8,
        Some("/tmp" | layout::HOME) => 3,
        _ => 1,
    }
}

/// The folders between a private one and a mount inside it. The runtime would make them root's, so
/// that a mount at `~/.cache/pip` left `~/.cache` closed, and a rename could displace the mount.
fn ways_to_mounts(private: &BTreeMap<PathBuf, u32>, grants: &[Grant]) -> Vec<PathBuf> {
    let is_granted = |path: &Path| grants.iter().any(|grant| grant.target == path);
    let mut ways = Vec::new();
    for target in grants.iter().map(|grant| &grant.target).chain(private.keys()) {
        let above = Vec::from_iter(target.ancestors().skip(1));
        let nearest = above.iter().position(|&path| private.contains_key(path) || is_granted(path));
        if let Some(nearest) = nearest.filter(|&nearest| !is_granted(above[nearest])) {
            ways.extend(above[..nearest].iter().map(|&path| path.to_owned()));
        }
    }
    ways
}

/// A volume's path as the daemon reads it.
fn cleaned(volume: &str) -> PathBuf {
    let mut path = PathBuf::from("/");
    for part in Path::new(volume).components() {
        if part == Component::ParentDir {
            path.pop();
        } else if part != Component::CurDir {
            path.push(part);
        }
    }
    path
}
