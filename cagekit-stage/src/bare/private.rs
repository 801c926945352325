//! The folder on the host that holds a bare sandbox's private files.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use cagekit_core::host::is_shortage;
use cagekit_core::sync::PerProcess;
use cagekit_core::{Error, FileError, Result};
use cagekit_guest::erase::erase;
use cagekit_link::Owner;
use rustix::fs::{Access, StatVfsMountFlags};

use super::User;
use crate::errors::NAME;

const PREFIX: &str = "cagekit-bare-";

/// The broker removes it. Dropping this does too, in case there is no broker or it was killed.
#[derive(Debug)]
pub struct PrivateFolder {
    path: String,
    folders: Vec<String>,
    maker: u32,
}

impl PrivateFolder {
    /// Makes it, with these folders in it, outside the `grants`.
    pub fn new(user: &User, folders: &[&str], grants: &[PathBuf]) -> Result<Self> {
        let usable = bases()
            .filter(|base| !grants.iter().any(|grant| Path::new(base).starts_with(grant)))
            .filter(|base| rustix::fs::access(base, Access::WRITE_OK).is_ok())
            .filter(|base| !user.is_other || (user.may(base.as_ref(), 0o1) && is_guarded(base)));
        let is_noexec = |base: &String| {
            rustix::fs::statvfs(base).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC))
        };
        let made = match usable.min_by_key(is_noexec) {
            Some(base) => Self::make(&base, user, folders),
            None => Err(io::Error::other("no temporary folder is writable and outside the grants")),
        };
        made.map_err(|error| {
            let cause = format!("bare mode cannot make its private folder: {error}");
            Error::backend_unavailable(NAME, cause, "point TMPDIR at a folder that can hold it")
        })
    }

    fn make(base: &str, user: &User, folders: &[&str]) -> io::Result<Self> {
        let (owner, unique) = (Owner::current()?, RandomState::new().hash_one(base) as u32);
        static HAS_SWEPT: PerProcess<AtomicBool> = PerProcess::new();
        if !HAS_SWEPT.get().swap(true, Ordering::Relaxed) {
            sweep(base, &owner);
        }
        let path = format!("{base}/{PREFIX}{owner}-{unique:x}");
        let make = |path: &str| DirBuilder::new().mode(0o700).create(path);
        let hand_over = |path: &str| match user.is_other {
            true => lchown(path, Some(user.ids.uid), Some(user.ids.gid)),
            false => Ok(()),
        };
        make(&path)?;
        let folders = folders.iter().map(|name| format!("{path}/{name}")).collect();
        let made = Self { path, folders, maker: std::process::id() };
        for folder in &made.folders {
            make(folder).and_then(|()| hand_over(folder))?;
        }
        // Last, so that its new owner cannot have put a link in the way.
        hand_over(&made.path).map(|()| made)
    }

    /// Its real path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The path of a folder in it.
    pub fn join(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    /// This needs no descriptor, and a start may have failed for want of one.
    fn remove_if_unused(&self) -> bool {
        if fs::symlink_metadata(&self.path).is_ok_and(|top| top.is_dir()) {
            self.folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
        }
        fs::remove_dir(&self.path).map_or_else(|it| it.kind() == io::ErrorKind::NotFound, |()| true)
    }

    pub(crate) fn erase(&self) -> Result<()> {
        if self.maker == std::process::id()
            && let Err(errno) = erase(self.path.as_ref())
            && !(is_shortage(&errno.into()) && self.remove_if_unused())
        {
            let cause = format!("the sandbox has ended, but its private folder remains: {errno}");
            let error = FileError::from_errno(errno.raw_os_error(), &self.path);
            return Err(error.because(&cause, "remove it, or run `cagekit prune` later").into());
        }
        Ok(())
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        if let Err(error) = self.erase() {
            tracing::warn!(%error, "a private folder is left for a later sweep");
        }
    }
}

/// Whether only root can replace a folder that is made in it, which root is about to give away.
fn is_guarded(base: &str) -> bool {
    let is_sticky_or_closed = |mode: u32| mode & 0o1000 != 0 || mode & 0o022 == 0;
    fs::metadata(base).is_ok_and(|found| found.uid() == 0 && is_sticky_or_closed(found.mode()))
}

/// The real paths of the places for one, best first.
fn bases() -> impl Iterator<Item = String> {
    let bases = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    bases
        .into_iter()
        .filter_map(|base| base.canonicalize().ok()?.into_os_string().into_string().ok())
}

pub(crate) fn sweep_all() -> Vec<PathBuf> {
    let Ok(this_process) = Owner::current() else { return Vec::new() };
    bases().flat_map(|base| sweep(&base, &this_process)).collect()
}

/// Removes the folders of hosts that died with their brokers, and gives them.
fn sweep(base: &str, this_process: &Owner) -> Vec<PathBuf> {
    let mut removed = Vec::new();
    let caller = rustix::process::geteuid();
    for entry in fs::read_dir(base).into_iter().flatten().flatten() {
        if this_process.has_outlived_maker(&entry.file_name(), PREFIX)
            && (caller.is_root() || entry.metadata().is_ok_and(|it| it.uid() == caller.as_raw()))
            && erase(&entry.path()).is_ok()
        {
            removed.push(entry.path());
        }
    }
    removed
}
