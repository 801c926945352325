//! Applies an archive to a folder, either completely or not at all.
//!
//! Nothing is deleted until the `End` record shows that the archive is complete. Until then, an
//! entry that an item replaces is only renamed ("moved aside"), and every change is logged so that
//! it can be undone. At `End` the call *commits*: it deletes what was moved aside, and runs to
//! completion even if it is cancelled.
//!
//! [`commit`] has that part, and [`attributes`] gives entries their owners, modes and times. In an
//! archive of parts, [`Merge`] first decides where each item goes and what is to be removed.

mod attributes;
mod commit;
mod merge;

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use self::attributes::{mode_of, owner_of, timestamps};
use self::commit::Change;
use self::merge::{KeptNames, Merge};
use super::cleanup::Cleanup;
use super::{
    ENTRIES_PER_TURN, Outbox, Stream, Turn, WriteBudget, as_path, next_record, report_progress,
    root,
};
use crate::erase::{mode_of_handle, set_mode_of_handle};
use crate::wire::archive::{Item, Kind, Owner, Record, Time};
use crate::wire::{self, Failure, Lane};

const NOFOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;

pub(in crate::serve) struct Unpack {
    root: OwnedFd,
    /// Whether the root's files count against the limit that a watch keeps.
    is_watched: bool,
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
    /// The pieces of [`Record::Parts`] that have arrived.
    encoded_parts: Vec<u8>,
    /// Present in an archive of parts.
    merge: Option<Merge>,
    /// The folders that are still to be pruned, once an archive of parts has ended.
    unpruned_folders: Option<KeptNames>,
    /// The owner for the next item.
    next_owner: Option<Owner>,
    /// The path and the owner of the entry that was last moved aside. An item that replaces it and
    /// names no owner gets this one.
    replaced: Option<(Vec<u8>, Owner)>,
}

struct PendingContent {
    /// `None` if the content is to be dropped.
    file: Option<OwnedFd>,
    /// How many bytes are still to come.
    remaining: u64,
    modified: Time,
}

impl Unpack {
    pub(super) fn open(
        path: &[u8],
        budget: &WriteBudget<'_>,
    ) -> std::result::Result<Self, Failure> {
        let root = match root::open(path) {
            Ok(root) => root,
            Err(_) => {
                std::fs::create_dir_all(as_path(path))?;
                root::open(path)?
            }
        };
        Ok(Self {
            root,
            is_watched: budget.applies_to(as_path(path)),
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
            encoded_parts: Vec::new(),
            merge: None,
            unpruned_folders: None,
            next_owner: None,
            replaced: None,
        })
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
        mut budget: WriteBudget<'_>,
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
            match self.step(stream, outbox, &mut budget) {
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
    fn step(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
        budget: &mut WriteBudget<'_>,
    ) -> Result<Turn> {
        if let Some(content) = &mut self.content {
            if content.remaining == 0 {
                if let Some(file) = &content.file {
                    fs::futimens(file, &timestamps(content.modified))?;
                }
                self.content = None;
                return Ok(Turn::Again);
            }

            let input = stream.contiguous_input();
            let chunk = &input[..input.len().min(content.remaining as usize)];
            if chunk.is_empty() {
                return if stream.has_input_ended() { Err(Errno::IO) } else { Ok(Turn::Wait) };
            }
            let count = match &content.file {
                Some(file) => rustix::io::write(file, chunk)?,
                None => chunk.len(),
            };
            content.remaining -= count as u64;
            stream.consume_input(outbox, count);
            return Ok(Turn::Again);
        }

        if let Some(folders) = &mut self.unpruned_folders {
            match folders.pop_last() {
                Some((folder, kept_names)) => self.prune(folder, kept_names)?,
                None => self.commit(),
            }
            return Ok(Turn::Again);
        }

        let Some(record) = next_record(stream, outbox)? else { return Ok(Turn::Wait) };
        match record {
            Record::Item(item) => {
                self.admit(&item, budget)?;
                self.receive_item(item)?;
            }
            Record::Remove(path) => {
                let path = match &self.merge {
                    Some(merge) => merge.place_removal(&path)?,
                    None => Some(path),
                };
                if let Some(path) = path {
                    self.move_aside(&path)?;
                }
            }
            Record::Reset => self.reset()?,
            Record::Keep(name) => {
                self.kept_names.insert(name);
            }
            Record::Prune(folder) => {
                let kept_names = std::mem::take(&mut self.kept_names);
                self.prune(folder, kept_names)?;
            }
            Record::Parts(piece) if piece.is_empty() => {
                let parts: Vec<_> = wire::decode(&self.encoded_parts).map_err(|_| Errno::INVAL)?;
                self.merge = Some(Merge::new(&parts)?);
            }
            Record::Parts(piece) => self.encoded_parts.extend(piece),
            Record::Owner(owner) => self.next_owner = Some(owner),
            Record::Unchanged(path) => {
                self.merge.as_mut().ok_or(Errno::INVAL)?.keep_unchanged(&path)?;
            }
            Record::Skipped(_) => return Err(Errno::INVAL),
            Record::End(_) => match &mut self.merge {
                Some(merge) => self.unpruned_folders = Some(merge.finish(&self.root)),
                None => self.commit(),
            },
        }
        Ok(Turn::Again)
    }

    /// Whether new entries must get exactly their items' modes, whatever a command has done.
    fn is_exact(&self) -> bool {
        self.is_reset || self.merge.is_some()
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

    /// Fails if the item is a file that does not fit. Other items may exist already, and are small.
    fn admit(&mut self, item: &Item, budget: &mut WriteBudget<'_>) -> Result<()> {
        let Kind::File { size, .. } = item.kind else { return Ok(()) };
        if !self.is_watched || budget.admit_entry(size).is_ok() {
            return Ok(());
        }
        self.current_path.clone_from(&item.path);
        if let Some(merge) = &self.merge {
            // One part of the archive may be a host folder.
            self.current_path = merge.real_path(&item.path)?;
            if !budget.applies_to(&as_path(b"/").join(as_path(&self.current_path))) {
                return Ok(());
            }
        }
        Err(Errno::NOSPC)
    }

    fn receive_item(&mut self, item: Item) -> Result<()> {
        let owner = self.next_owner.take();
        let Some(merge) = &mut self.merge else { return self.apply_item(item, None) };

        let size = if let Kind::File { size, .. } = item.kind { size } else { 0 };
        self.current_path = merge.real_path(&item.path)?;
        match merge.place(&self.root, item, owner)? {
            Some((item, owner)) => self.apply_item(item, owner),
            None => {
                self.content =
                    Some(PendingContent { file: None, remaining: size, modified: (0, 0) });
                Ok(())
            }
        }
    }

    fn apply_item(&mut self, item: Item, owner: Option<Owner>) -> Result<()> {
        self.current_path.clone_from(&item.path);
        match self.create(&item) {
            Err(Errno::EXIST) => {
                let stat = fs::statat(&self.root, &*item.path, NOFOLLOW)?;
                let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
                if is_folder && item.kind == Kind::Folder {
                    return self.reuse_folder(item, owner, &stat);
                }
                // Outside an archive of parts, a folder can replace a file, or a file a folder, only
                // after a `Remove` record for that path.
                if is_folder != (item.kind == Kind::Folder) && self.merge.is_none() {
                    return Err(if is_folder { Errno::ISDIR } else { Errno::NOTDIR });
                }
                self.move_aside(&item.path)?;
                self.create(&item)?;
            }
            result => result?,
        }
        self.undo_log.push(Change::Created(item.path.clone()));

        let replaced = self.replaced.take().filter(|(path, _)| *path == item.path);
        // A hard link needs its owner too, because gVisor gives the file to whoever links it.
        if let Some(owner) = owner {
            self.set_owner(&item.path, owner)?;
        } else if let Some((_, owner)) = replaced {
            // A failure is ignored: the owner may be one that the sandbox has no id for.
            let _ = self.set_owner(&item.path, owner);
        }
        self.fix_new_entry_mode(item)
    }

    /// Keeps an existing folder for `item`, and makes sure that its owner can write to it.
    fn reuse_folder(&mut self, item: Item, owner: Option<Owner>, stat: &fs::Stat) -> Result<()> {
        let modified = (stat.st_mtime, stat.st_mtime_nsec as u32);
        let original = Item { mode: stat.st_mode, modified, ..item.clone() };
        if !mode_of(&original).contains(Mode::RWXU) {
            self.set_mode(&item.path, mode_of(&original) | Mode::RWXU);
        }
        self.undo_log.push(Change::ReusedFolder(original));
        if let Some(owner) = owner.filter(|owner| *owner != owner_of(stat)) {
            self.set_owner(&item.path, owner)?;
            self.undo_log.push(Change::ChangedOwner(item.path.clone(), owner_of(stat)));
        }
        if let Some(merge) = &mut self.merge {
            merge.add_reused_folder(&item.path);
        }
        self.unfinished_folders.push(item);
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
                let file = Some(fs::openat(root, path, flags, mode_of(item))?);
                self.content =
                    Some(PendingContent { file, remaining: *size, modified: item.modified });
                Ok(())
            }
        }
    }
}
