//! Moves entries aside while an archive arrives, and at its end deletes them or puts them back.

use std::collections::HashSet;
use std::os::fd::AsFd;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::attributes::owner_of;
use super::{NOFOLLOW, Unpack};
use crate::erase::rename::rename;
use crate::erase::{Removal, mode_of_handle, set_mode_of_handle};
use crate::serve::files::cleanup::{Targets, next_unkept_name};
use crate::serve::files::{join_path, root, split_path};
use crate::serve::root::changes;
use crate::serve::shared_workspace;
use crate::wire::archive::{Item, Owner};

/// The most extra entries (those that a `Prune` removes) that one restore moves aside. Each takes
/// memory and time.
const MAX_EXTRAS_MOVED: usize = 2048;

/// A change that can be undone.
pub(super) enum Change {
    Created(Vec<u8>),
    /// The entry at `path` was renamed to `aside_name`, in the same folder.
    MovedAside {
        path: Vec<u8>,
        aside_name: Vec<u8>,
    },
    /// A folder that already existed, with the mode and the time that it had.
    ReusedFolder(Item),
    /// A folder that already existed, with the owner that it had.
    ChangedOwner(Vec<u8>, Owner),
}

impl Unpack {
    /// Renames an entry out of the way, if it exists. It stays in its own folder, because any other
    /// folder may be on a different mount.
    pub(super) fn move_aside(&mut self, path: &[u8]) -> Result<()> {
        self.current_path = path.to_vec();
        let aside_name = format!("{}{}", self.aside_prefix(), self.undo_log.len()).into_bytes();
        let (folder, name) = split_path(path);
        if changes::get().is_some_and(|system| system.has_owners)
            && let Ok(stat) = fs::statat(&self.root, path, NOFOLLOW)
        {
            self.replaced = Some((path.to_vec(), owner_of(&stat)));
        }
        if self.merge.as_ref().is_some_and(|merge| merge.needs_no_undo) {
            let Some(removal) = Removal::start(self.root.as_fd(), path)? else { return Ok(()) };
            return removal.finish(self.root.as_fd()).map_err(|error| error.errno);
        }
        match self.rename_within(folder, name, &aside_name) {
            Ok(()) => self.undo_log.push(Change::MovedAside { path: path.to_vec(), aside_name }),
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }

    /// Renames an entry within its folder. The rename is relative to a handle of that folder,
    /// because the full path with the new name could exceed `PATH_MAX`.
    fn rename_within(&self, folder: &[u8], from: &[u8], to: &[u8]) -> Result<()> {
        if folder.is_empty() {
            return rename((self.root.as_fd(), from), (self.root.as_fd(), to));
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = fs::openat(&self.root, folder, flags, Mode::empty())?;
        rename((folder.as_fd(), from), (folder.as_fd(), to))
    }

    /// Arranges that every entry of `folder` that is not in `kept_names` goes.
    ///
    /// Moving these extra entries aside shows that they can be removed, while the call can still be
    /// undone. There may be millions, so beyond [`MAX_EXTRAS_MOVED`] they are only queued for
    /// deletion at the commit. So are those of root's system and of a shared workspace: any of them can
    /// be removed, and moving one of the image's or the snapshot's would copy it.
    pub(super) fn prune(&mut self, folder: Vec<u8>, kept_names: HashSet<Vec<u8>>) -> Result<()> {
        self.current_path.clone_from(&folder);
        let mut entries = root::open_entries(&self.root, &folder)?;
        let aside_prefix = self.aside_prefix();

        let mut has_extras = false;
        while let Some(name) = next_unkept_name(&mut entries, &kept_names)? {
            if name.starts_with(aside_prefix.as_bytes()) {
                continue;
            }
            has_extras = true;
            let is_on_overlay =
                changes::holds(entries.fd()?) || shared_workspace::holds(entries.fd()?);
            if self.extras_moved == MAX_EXTRAS_MOVED || is_on_overlay {
                break;
            }
            self.extras_moved += 1;
            match self.move_aside(&join_path(&folder, &name)) {
                // A new name may need disk space. Leave the rest for the commit to delete.
                Err(Errno::NOSPC | Errno::DQUOT) => break,
                moved => moved?,
            }
        }
        if has_extras {
            self.cleanup.add(folder, Targets::AllBut(kept_names));
        }
        Ok(())
    }

    fn aside_prefix(&self) -> String {
        format!(".cagekit-{:x}-", self.name_nonce)
    }

    /// Passes the point of no return, and queues the deletion of everything that was moved aside.
    pub(super) fn commit(&mut self) {
        self.is_committed = true;
        for change in std::mem::take(&mut self.undo_log) {
            if let Change::MovedAside { path, aside_name } = change {
                self.cleanup.add(split_path(&path).0.to_vec(), Targets::Only(Some(aside_name)));
            }
        }
    }

    /// Does one piece of the commit's work: first the deletions, then the folders' modes and times,
    /// and last the root's mode. Returns `false` when the commit is complete.
    pub(super) fn commit_step(&mut self) -> bool {
        if self.cleanup.step(&self.root) {
            return true;
        }
        if let Some(folder) = self.unfinished_folders.pop() {
            self.set_mode_and_time(&folder);
            if self.merge.is_some() {
                self.set_group_bit(&folder);
            }
            return true;
        }

        if self.locked_root_mode.take().is_some() {
            let _ = set_mode_of_handle(&self.root, root::initial_workspace_mode());
        } else if self.is_reset
            && let Ok(mode) = mode_of_handle(&self.root)
            && !root::initial_workspace_mode().contains(mode)
        {
            // Take back only the permissions that were added. Those that were removed stay so,
            // because the host may have removed them.
            let _ = set_mode_of_handle(&self.root, mode & root::initial_workspace_mode());
        }
        false
    }

    /// Reverts every logged change, newest first.
    pub(super) fn undo(&mut self) {
        self.content = None;
        while let Some(change) = self.undo_log.pop() {
            match change {
                Change::Created(path) => {
                    if let Ok(Some(removal)) = Removal::start(self.root.as_fd(), &path) {
                        let _ = removal.finish(self.root.as_fd());
                    }
                }
                Change::MovedAside { path, aside_name } => {
                    let (folder, name) = split_path(&path);
                    let _ = self.rename_within(folder, &aside_name, name);
                }
                Change::ReusedFolder(folder) => self.set_mode_and_time(&folder),
                Change::ChangedOwner(path, owner) => {
                    let _ = self.set_owner(&path, owner);
                }
            }
        }
        if let Some(mode) = self.locked_root_mode.take() {
            let _ = set_mode_of_handle(&self.root, mode);
        }
    }
}

/// Completes or undoes a call that is cancelled, or whose host has gone.
impl Drop for Unpack {
    fn drop(&mut self) {
        if self.is_committed {
            while self.commit_step() {}
        } else {
            self.undo();
        }
    }
}
