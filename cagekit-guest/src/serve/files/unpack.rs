//! Applies an archive to a folder, either completely or not at all.
//!
//! Nothing is deleted until the `End` record shows that the archive is complete. Until then, an
//! entry that an item replaces is only renamed ("moved aside"), and every change is logged so that
//! it can be undone. At `End` the call *commits*: it deletes what was moved aside, and runs to
//! completion even if it is cancelled.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::cleanup::{Cleanup, Targets, next_unkept_name};
use super::{
    ENTRIES_PER_TURN, Outbox, Stream, Turn, as_path, join_path, next_record, report_progress, root,
    split_path,
};
use crate::erase::{Removal, SETTABLE_MODE_BITS, mode_of_handle, set_mode_of_handle};
use crate::wire::archive::{Item, Kind, Record, Time};
use crate::wire::{Failure, Lane};

const NOFOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;

/// The most extra entries (those that a `Prune` removes) that one restore moves aside. Each takes
/// memory and time.
const MAX_EXTRAS_MOVED: usize = 2048;

/// The permission bits that the guest's umask clears.
const UMASK_BITS: u32 = 0o022;

pub(in crate::serve) struct Unpack {
    root: OwnedFd,
    /// Whether the archive began with [`Record::Reset`], which makes it a restore.
    is_reset: bool,
    /// The root's original mode, if a reset had to give its owner access.
    locked_root_mode: Option<Mode>,
    /// The file whose content is being received.
    content: Option<PendingContent>,
    undo_log: Vec<Change>,
    /// The folders whose mode and time are still to be set. That happens last, when their contents
    /// are in place.
    unfinished_folders: Vec<Item>,
    /// The names that the next [`Record::Prune`] keeps.
    kept_names: HashSet<Vec<u8>>,
    extras_moved: usize,
    cleanup: Cleanup,
    is_committed: bool,
    /// The path to report if the current step fails.
    current_path: Vec<u8>,
    /// Makes the names of the entries that are moved aside unique to this call.
    name_nonce: u128,
}

struct PendingContent {
    file: OwnedFd,
    /// How many bytes are still to come.
    remaining: u64,
    modified: Time,
}

/// A change that can be undone.
enum Change {
    Created(Vec<u8>),
    /// The entry at `path` was renamed to `aside_name`, in the same folder.
    MovedAside {
        path: Vec<u8>,
        aside_name: Vec<u8>,
    },
    /// A folder that already existed, with the mode and the time that it had.
    ReusedFolder(Item),
}

fn timestamps((seconds, nanoseconds): Time) -> Timestamps {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.min(999_999_999).into() };
    Timestamps { last_access: time, last_modification: time }
}

fn mode_of(item: &Item) -> Mode {
    Mode::from_raw_mode(item.mode & SETTABLE_MODE_BITS)
}

impl Unpack {
    pub(super) fn open(path: &[u8]) -> std::result::Result<Self, Failure> {
        let root = match root::open(path) {
            Ok(root) => root,
            Err(_) => {
                std::fs::create_dir_all(as_path(path))?;
                root::open(path)?
            }
        };
        Ok(Self {
            root,
            is_reset: false,
            locked_root_mode: None,
            content: None,
            undo_log: Vec::new(),
            unfinished_folders: Vec::new(),
            kept_names: HashSet::new(),
            extras_moved: 0,
            cleanup: Cleanup::default(),
            is_committed: false,
            current_path: Vec::new(),
            name_nonce: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos(),
        })
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
    ) -> std::result::Result<Turn, Failure> {
        for _ in 0..ENTRIES_PER_TURN {
            if self.is_committed {
                if !self.commit_step() {
                    let Some(error) = &self.cleanup.first_error else { return Ok(Turn::Finished) };
                    stream.send(outbox, Lane::Stderr, &error.path);
                    return Err(Failure::CleanupFailed(error.errno.raw_os_error()));
                }
                continue;
            }
            match self.step(stream, outbox) {
                Ok(Turn::Wait) => return Ok(Turn::Wait),
                Ok(_) => {}
                Err(errno) => {
                    // Undo first, so that the folder is back to normal when the host sees the
                    // failure.
                    self.undo();
                    stream.send(outbox, Lane::Stderr, &self.current_path);
                    return Err(errno.into());
                }
            }
        }
        report_progress(stream, outbox);
        Ok(Turn::Again)
    }

    /// Writes some of the current file's content, or applies the next record.
    fn step(&mut self, stream: &mut Stream, outbox: &mut Outbox) -> Result<Turn> {
        if let Some(content) = &mut self.content {
            if content.remaining == 0 {
                fs::futimens(&content.file, &timestamps(content.modified))?;
                self.content = None;
                return Ok(Turn::Again);
            }

            let input = stream.contiguous_input();
            let chunk = &input[..input.len().min(content.remaining as usize)];
            if chunk.is_empty() {
                return if stream.has_input_ended() { Err(Errno::IO) } else { Ok(Turn::Wait) };
            }
            let count = rustix::io::write(&content.file, chunk)?;
            content.remaining -= count as u64;
            stream.consume_input(outbox, count);
            return Ok(Turn::Again);
        }

        let Some(record) = next_record(stream, outbox)? else { return Ok(Turn::Wait) };
        match record {
            Record::Item(item) => self.apply_item(item)?,
            Record::Remove(path) => self.move_aside(&path)?,
            Record::Reset => self.reset()?,
            Record::Keep(name) => {
                self.kept_names.insert(name);
            }
            Record::Prune(folder) => self.prune(folder)?,
            Record::Skipped(_) => return Err(Errno::INVAL),
            Record::End(_) => self.commit(),
        }
        Ok(Turn::Again)
    }

    /// Starts a restore, and gives the root's owner full access to it.
    fn reset(&mut self) -> Result<()> {
        self.is_reset = true;
        let mode = mode_of_handle(&self.root)?;
        // A failure is ignored: the root may belong to another user and still be accessible.
        if !mode.contains(Mode::RWXU) && set_mode_of_handle(&self.root, mode | Mode::RWXU).is_ok() {
            self.locked_root_mode = Some(mode);
        }
        Ok(())
    }

    fn apply_item(&mut self, item: Item) -> Result<()> {
        self.current_path.clone_from(&item.path);
        match self.create(&item) {
            Err(Errno::EXIST) => {
                let stat = fs::statat(&self.root, &*item.path, NOFOLLOW)?;
                // A folder can replace a file, or a file a folder, only after a `Remove` record for
                // that path.
                let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
                if is_folder != (item.kind == Kind::Folder) {
                    return Err(if is_folder { Errno::ISDIR } else { Errno::NOTDIR });
                }
                if is_folder {
                    self.reuse_folder(item, &stat);
                    return Ok(());
                }
                self.move_aside(&item.path)?;
                self.create(&item)?;
            }
            result => result?,
        }
        self.undo_log.push(Change::Created(item.path.clone()));
        self.fix_new_entry_mode(item)
    }

    /// Keeps an existing folder for `item`, and makes sure that its owner can write to it.
    fn reuse_folder(&mut self, item: Item, stat: &fs::Stat) {
        let modified = (stat.st_mtime, stat.st_mtime_nsec as u32);
        let original = Item { mode: stat.st_mode, modified, ..item.clone() };
        if !mode_of(&original).contains(Mode::RWXU) {
            self.set_mode(&item.path, mode_of(&original) | Mode::RWXU);
        }
        self.undo_log.push(Change::ReusedFolder(original));
        self.unfinished_folders.push(item);
    }

    /// Corrects the mode of an entry that has just been created. The umask takes permission bits
    /// from a new entry, and so may a default ACL that a command has set.
    fn fix_new_entry_mode(&mut self, item: Item) -> Result<()> {
        match (&item.kind, &self.content) {
            (Kind::Folder, _) => {
                if self.is_reset {
                    self.set_mode(&item.path, Mode::RWXU);
                }
                self.unfinished_folders.push(item);
            }
            (_, Some(content)) => {
                let has_lost_bits = item.mode & UMASK_BITS != 0
                    || (self.is_reset && mode_of_handle(&content.file)? != mode_of(&item));
                if has_lost_bits {
                    fs::fchmod(&content.file, mode_of(&item))?;
                }
            }
            (Kind::Link(_) | Kind::Fifo, _) => self.set_mode_and_time(&item),
            _ => {}
        }
        Ok(())
    }

    /// Creates the item's entry. Fails with `EEXIST` if something is already at its path.
    fn create(&mut self, item: &Item) -> Result<()> {
        let root = &self.root;
        let path = item.path.as_slice();
        match &item.kind {
            Kind::Folder => fs::mkdirat(root, path, Mode::RWXU),
            Kind::Link(target) => fs::symlinkat(&**target, root, path),
            Kind::HardLink(first) => fs::linkat(root, &**first, root, path, AtFlags::empty()),
            Kind::Fifo => fs::mknodat(root, path, FileType::Fifo, mode_of(item), 0),
            Kind::File { has_content: false, .. } => Err(Errno::INVAL),
            Kind::File { size, .. } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = fs::openat(root, path, flags, mode_of(item))?;
                self.content =
                    Some(PendingContent { file, remaining: *size, modified: item.modified });
                Ok(())
            }
        }
    }

    /// Renames an entry out of the way, if it exists. It stays in its own folder, because any other
    /// folder may be on a different mount.
    fn move_aside(&mut self, path: &[u8]) -> Result<()> {
        self.current_path = path.to_vec();
        let aside_name = format!("{}{}", self.aside_prefix(), self.undo_log.len()).into_bytes();
        let (folder, name) = split_path(path);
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
            return fs::renameat(&self.root, from, &self.root, to);
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = fs::openat(&self.root, folder, flags, Mode::empty())?;
        fs::renameat(&folder, from, &folder, to)
    }

    /// Handles a `Prune` record: every entry of `folder` that was not named by a `Keep` must go.
    ///
    /// Moving these extra entries aside shows that they can be removed, while the call can still be
    /// undone. There may be millions, so beyond [`MAX_EXTRAS_MOVED`] they are only queued for
    /// deletion at the commit.
    fn prune(&mut self, folder: Vec<u8>) -> Result<()> {
        self.current_path.clone_from(&folder);
        let kept_names = std::mem::take(&mut self.kept_names);
        let mut entries = root::open_entries(&self.root, &folder)?;
        let aside_prefix = self.aside_prefix();

        let mut has_extras = false;
        while let Some(name) = next_unkept_name(&mut entries, &kept_names)? {
            if name.starts_with(aside_prefix.as_bytes()) {
                continue;
            }
            has_extras = true;
            if self.extras_moved == MAX_EXTRAS_MOVED {
                break;
            }
            self.extras_moved += 1;
            match self.move_aside(&join_path(&folder, &name)) {
                // A new name may need disk space, and overlayfs cannot rename a folder from a lower
                // layer. Leave the rest for the commit to delete.
                Err(Errno::NOSPC | Errno::DQUOT | Errno::XDEV) => break,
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
    fn commit(&mut self) {
        self.is_committed = true;
        for change in std::mem::take(&mut self.undo_log) {
            if let Change::MovedAside { path, aside_name } = change {
                self.cleanup.add(split_path(&path).0.to_vec(), Targets::Only(Some(aside_name)));
            }
        }
    }

    /// Does one piece of the commit's work: first the deletions, then the folders' modes and times,
    /// and last the root's mode. Returns `false` when the commit is complete.
    fn commit_step(&mut self) -> bool {
        if self.cleanup.step(&self.root) {
            return true;
        }
        if let Some(folder) = self.unfinished_folders.pop() {
            self.set_mode_and_time(&folder);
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
    fn undo(&mut self) {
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
            }
        }
        if let Some(mode) = self.locked_root_mode.take() {
            let _ = set_mode_of_handle(&self.root, mode);
        }
    }

    /// Sets an entry's time and mode. Failures are ignored: both calls fail on another user's
    /// folder, which is no reason to give up the files in it.
    fn set_mode_and_time(&self, item: &Item) {
        let _ = fs::utimensat(&self.root, &*item.path, &timestamps(item.modified), NOFOLLOW);
        if !matches!(item.kind, Kind::Link(_)) {
            self.set_mode(&item.path, mode_of(item));
        }
    }

    /// Sets an entry's mode if it differs. A needless `chmod` would clear the set-gid bit of a
    /// shared folder.
    fn set_mode(&self, path: &[u8], mode: Mode) {
        if let Ok(stat) = fs::statat(&self.root, path, NOFOLLOW)
            && stat.st_mode & SETTABLE_MODE_BITS != mode.bits()
        {
            let _ = fs::chmodat(&self.root, path, mode, AtFlags::empty());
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
