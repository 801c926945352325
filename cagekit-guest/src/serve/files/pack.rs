//! Sends a folder as an archive, without following any symlink below it.
//!
//! There are two modes. A *walk* sends the whole folder. With
//! [`only_requested_items`](archive::PackRequest::only_requested_items), the guest looks only at
//! the items that the host sends. A restore asks about the items of its snapshot, so nothing else
//! in the folder can slow it down or make it fail.
//!
//! An archive of [parts](archive::Part) is a walk of each part in turn.
//!
//! One kind of symlink is sent as the file that it leads to: that from a repository's config to its
//! private copy, which would lead nowhere outside this sandbox.

pub(super) mod parts;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use self::parts::LocatedPart;
use super::{ENTRIES_PER_TURN, Outbox, Stream, Turn, join_path, next_record, root, split_path};
use crate::erase::{SETTABLE_MODE_BITS, mode_of_handle, next_name, set_mode_of_handle};
use crate::readable_entries;
use crate::serve::shared_workspace;
use crate::wire::archive::{
    self, Item, Kind, MAX_RECORD_BYTES, Record, SET_GID_BIT, Time, Version,
};
use crate::wire::{Failure, Lane, MAX_CHUNK_BYTES};

const READ_AND_SEARCH: Mode = Mode::RUSR.union(Mode::XUSR);
/// The folder in which the host puts the private copies of git's files.
const PRIVATE_GIT_FOLDER: &[u8] = b"/dev/shm/.cagekit/private-git";

pub(in crate::serve) struct Pack {
    request: archive::PackRequest,
    root: OwnedFd,
    started_at: Time,
    /// See [`mapped_inodes`].
    mapped_inodes: HashSet<u64>,
    /// The folder being read, and its path.
    folder: Dir,
    folder_path: Vec<u8>,
    /// In a walk, the names in `folder` that are still to be sent, in reverse order.
    names: Vec<Vec<u8>>,
    /// In a walk, the folders that are still to be read.
    pending_folders: Vec<Vec<u8>>,
    /// With `only_requested_items`, the folders that have been sent. Items are looked up only in
    /// these, because any other path might pass through a symlink.
    sent_folders: HashSet<Vec<u8>>,
    /// The file whose content is being sent.
    content: Option<PendingContent>,
    /// The first path that was sent for each file with several hard links, by device and inode.
    hard_link_targets: HashMap<(u64, u64), Vec<u8>>,
    /// The path to report if the current step fails.
    current_path: Vec<u8>,
    mode_restorer: ModeRestorer,
    /// The part that is being walked, and those that are still to come, in reverse order.
    part: Option<LocatedPart>,
    pending_parts: Vec<LocatedPart>,
}

struct PendingContent {
    file: OwnedFd,
    /// How many bytes of the announced size are still to be sent.
    remaining: u64,
}

/// The original modes of the entries that had to be made readable to their owner. Dropping this
/// restores them.
struct ModeRestorer {
    root: OwnedFd,
    root_mode: Option<Mode>,
    entry_modes: Vec<(Vec<u8>, Mode)>,
}

/// Returns the inodes of the files that some process has mapped shared and writable. A write
/// through such a mapping need not change the file's times, so the file must be treated as changed.
fn mapped_inodes() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for process in readable_entries("/proc") {
        let Ok(maps) = std::fs::read(process.path().join("maps")) else { continue };
        inodes.extend(String::from_utf8_lossy(&maps).lines().filter_map(shared_writable_inode));
    }
    inodes
}

/// Parses a line of `/proc/<pid>/maps`, which has the addresses, the permissions, an offset, the
/// device and the inode.
fn shared_writable_inode(line: &str) -> Option<u64> {
    let mut fields = line.split_ascii_whitespace();
    let permissions = fields.nth(1)?;
    if !matches!(permissions.as_bytes(), [_, b'w', _, b's']) {
        return None;
    }
    fields.nth(2)?.parse().ok()
}

/// Returns a folder in which paths can be looked up, but which cannot be read. Bare mode may not
/// read `/`.
fn handle_as_folder(handle: &OwnedFd) -> Result<Dir> {
    Dir::new(rustix::io::fcntl_dupfd_cloexec(handle, 3)?)
}

impl Pack {
    pub(super) fn open(request: archive::PackRequest) -> Result<Self> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let root = root::open(&request.path)?;

        let mut mode_restorer = ModeRestorer {
            root: rustix::io::fcntl_dupfd_cloexec(&root, 3)?,
            root_mode: None,
            entry_modes: Vec::new(),
        };
        let mode = mode_of_handle(&root)?;
        if !mode.contains(READ_AND_SEARCH)
            && !request.lenient
            && set_mode_of_handle(&root, mode | READ_AND_SEARCH).is_ok()
        {
            mode_restorer.root_mode = Some(mode);
        }

        let mut pending_parts = Vec::new();
        let folder = if request.parts.is_empty() {
            root::open_entries(&root, b"")?
        } else {
            pending_parts = parts::locate(&request.parts)?;
            pending_parts.reverse();
            handle_as_folder(&root)?
        };

        let mut pack = Self {
            started_at: (now.as_secs() as i64, now.subsec_nanos()),
            mapped_inodes: if request.lenient { HashSet::new() } else { mapped_inodes() },
            folder,
            folder_path: Vec::new(),
            names: Vec::new(),
            pending_folders: Vec::new(),
            sent_folders: HashSet::from([Vec::new()]),
            content: None,
            hard_link_targets: HashMap::new(),
            current_path: Vec::new(),
            mode_restorer,
            part: None,
            pending_parts,
            request,
            root,
        };
        if !pack.request.only_requested_items && pack.request.parts.is_empty() {
            pack.read_names()?;
        }
        Ok(pack)
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
    ) -> std::result::Result<Turn, Failure> {
        let capacity = stream.credit(Lane::Output).min(MAX_CHUNK_BYTES);
        let mut bytes = Vec::with_capacity(capacity);
        let mut turn = if capacity > MAX_RECORD_BYTES { Turn::Again } else { Turn::Wait };

        for _ in 0..ENTRIES_PER_TURN {
            // Always leave enough space for one more record.
            let Some(free_bytes @ 1..) = capacity.checked_sub(bytes.len() + MAX_RECORD_BYTES)
            else {
                break;
            };
            let result = if self.content.is_some() {
                self.send_content(&mut bytes, free_bytes)
            } else if self.request.only_requested_items {
                self.answer_next(&mut bytes, stream, outbox)
            } else {
                self.walk_next(&mut bytes)
            };

            match result {
                Ok(Turn::Again) => {}
                Ok(Turn::Wait) => {
                    turn = Turn::Wait;
                    break;
                }
                Ok(Turn::Finished) => {
                    Record::End(self.started_at).append_to(&mut bytes);
                    turn = Turn::Finished;
                    break;
                }
                Err(errno) => {
                    stream.send(outbox, Lane::Stderr, &self.current_path);
                    return Err(errno.into());
                }
            }
        }
        stream.send(outbox, Lane::Output, &bytes);
        Ok(turn)
    }

    /// Appends up to `max_bytes` of the current file's content.
    fn send_content(&mut self, bytes: &mut Vec<u8>, max_bytes: usize) -> Result<Turn> {
        let Some(content) = &mut self.content else { return Ok(Turn::Again) };
        let start = bytes.len();
        let wanted = max_bytes.min(content.remaining as usize);
        bytes.resize(start + wanted, 0);

        let count =
            match rustix::io::read(&content.file, &mut bytes[start..]).map_err(|_| Errno::IO)? {
                // The file has shrunk. Its size has already been sent, so pad it with zeros.
                0 => wanted,
                count => count,
            };
        bytes.truncate(start + count);

        content.remaining -= count as u64;
        if content.remaining == 0 {
            self.content = None;
        }
        Ok(Turn::Again)
    }

    /// Sends the next entry of the walk, or enters the next folder.
    fn walk_next(&mut self, bytes: &mut Vec<u8>) -> Result<Turn> {
        let result = if let Some(name) = self.names.pop() {
            self.send_entry(&name, bytes)
        } else if let Some(path) = self.pending_folders.pop() {
            self.enter(&path).and_then(|()| self.read_names())
        } else if let Some(part) = self.pending_parts.pop() {
            self.begin_part(part, bytes)?;
            Ok(())
        } else {
            return Ok(Turn::Finished);
        };
        match result {
            // These errors mean that the entry was deleted or replaced after it was listed.
            Ok(()) | Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => {}
            Err(_) if self.request.lenient => {
                Record::Skipped(self.current_path.clone()).append_to(bytes)
            }
            Err(errno) => return Err(errno),
        }
        Ok(Turn::Again)
    }

    /// Sends the item of a part's own folder.
    fn begin_part(&mut self, part: LocatedPart, bytes: &mut Vec<u8>) -> Result<()> {
        if part.is_behind_link() {
            return Ok(());
        }
        self.folder = handle_as_folder(&self.root)?;
        self.folder_path.clear();
        let folder = part.folder.clone();
        self.part = Some(part);
        match self.send_entry(&folder, bytes) {
            // Root can remove its workspace. The archive then lacks that part.
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            result => result,
        }
    }

    fn enter(&mut self, path: &[u8]) -> Result<()> {
        self.current_path = path.to_vec();
        self.folder = root::open_entries(&self.root, path)?;
        self.folder_path = path.to_vec();
        Ok(())
    }

    fn read_names(&mut self) -> Result<()> {
        // Listing a shared folder itself would take as long as the snapshot has entries there.
        let changes = self.difference().map(|part| part.open_changes(&self.folder_path));
        let mut changes = changes.transpose()?;
        while let Some(name) = next_name(changes.as_mut().unwrap_or(&mut self.folder))? {
            self.names.push(name);
        }
        self.names.sort_unstable_by(|a, b| b.cmp(a));
        Ok(())
    }

    fn send_entry(&mut self, name: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
        let path = join_path(&self.folder_path, name);
        let contains =
            |list: &[String], wanted: &[u8]| list.iter().any(|item| item.as_bytes() == wanted);
        if contains(&self.request.skip_paths, &path) || contains(&self.request.skip_names, name) {
            return Ok(());
        }

        self.current_path.clone_from(&path);
        // A search, which is lenient, must report only paths that other file calls can accept, so
        // its root counts towards the length.
        let root_path: &[u8] = if self.request.lenient { &self.request.path } else { b"." };
        root::check_length(root_path, &path)?;
        if let Some(part) = &self.part
            && part.is_left_out(&path)
        {
            Record::Unchanged(part.archive_path(&path)).append_to(bytes);
            return Ok(());
        }
        let (name, stat) = match self.look_up(if name.is_empty() { b"." } else { name }) {
            Err(Errno::NOENT) if self.send_removal(&path, bytes) => return Ok(()),
            found => found?,
        };
        if let Some(part) = &self.part
            && part.is_unchanged(&path, &stat, &self.folder)?
        {
            Record::Unchanged(part.archive_path(&path)).append_to(bytes);
            return Ok(());
        }

        let Some(mut item) = self.describe(&name, path.clone(), &stat)? else {
            self.send_removal(&path, bytes);
            return Ok(());
        };
        if item.kind == Kind::Folder {
            // A folder on the way to a mount is a mount point too, so no command has replaced it.
            if let Some(part) = self.difference()
                && !part.above_skipped.contains(&path)
                && shared_workspace::hides_snapshots_folder(&part.open_changes(&path)?)?
            {
                self.send_removal(&path, bytes);
            }
            self.pending_folders.push(item.path.clone());
        }
        if let Some(part) = &self.part {
            item.path = part.archive_path(&item.path);
            if item.kind == Kind::Folder && part.system.is_some() {
                item.mode |= stat.st_mode & SET_GID_BIT;
            }
            if let Some(owner) = part.owner(&stat) {
                Record::Owner(owner).append_to(bytes);
            }
        }
        Record::Item(item).append_to(bytes);
        Ok(())
    }

    /// The part that is being packed, if it lists only what differs from a shared snapshot.
    fn difference(&self) -> Option<&LocatedPart> {
        self.part.as_ref().filter(|part| part.is_difference)
    }

    /// In a part that is a difference, says that what the snapshot has at `path` is gone. Returns whether
    /// this is such a part.
    fn send_removal(&self, path: &[u8], bytes: &mut Vec<u8>) -> bool {
        let Some(part) = self.difference() else { return false };
        Record::Remove(part.archive_path(path)).append_to(bytes);
        true
    }

    /// Answers the host's question about the next item on the input lane.
    fn answer_next(
        &mut self,
        bytes: &mut Vec<u8>,
        stream: &mut Stream,
        outbox: &mut Outbox,
    ) -> Result<Turn> {
        let requested = match next_record(stream, outbox)? {
            Some(Record::Item(item)) => item,
            Some(Record::End(_)) => return Ok(Turn::Finished),
            Some(_) => return Err(Errno::INVAL),
            None => return Ok(Turn::Wait),
        };

        if self.sent_folders.contains(split_path(&requested.path).0) {
            match self.find_requested(&requested) {
                Ok(Some(item)) => Record::Item(item).append_to(bytes),
                // The host replaces what is missing, different or unreadable.
                Ok(None) | Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::ACCESS) => {
                    Record::Skipped(requested.path).append_to(bytes);
                }
                Err(errno) => return Err(errno),
            }
        }
        Ok(Turn::Again)
    }

    /// Describes what is at the requested item's path. Returns `None` if that certainly differs
    /// from the item.
    fn find_requested(&mut self, requested: &Item) -> Result<Option<Item>> {
        let (folder, name) = split_path(&requested.path);
        if folder != self.folder_path {
            self.enter(folder)?;
        }
        self.current_path.clone_from(&requested.path);
        let (name, stat) = self.look_up(name)?;

        let could_match = match (&requested.kind, FileType::from_raw_mode(stat.st_mode)) {
            (Kind::Folder, FileType::Directory) => {
                self.sent_folders.insert(requested.path.clone());
                true
            }
            (Kind::File { size, .. }, FileType::RegularFile) => {
                *size == stat.st_size as u64
                    && requested.mode == stat.st_mode & SETTABLE_MODE_BITS
                    && requested.modified == modified_time(&stat)
            }
            (Kind::HardLink(_), FileType::RegularFile) => {
                self.hard_link_targets.contains_key(&(stat.st_dev, stat.st_ino))
            }
            (Kind::Link(_), FileType::Symlink) | (Kind::Fifo, FileType::Fifo) => true,
            _ => false,
        };
        if could_match { self.describe(&name, requested.path.clone(), &stat) } else { Ok(None) }
    }

    /// Returns the name by which to open an entry of the current folder, and its status. For a
    /// repository's config with a private copy, these are the copy's path and status.
    fn look_up<'a>(&self, name: &'a [u8]) -> Result<(Cow<'a, [u8]>, Stat)> {
        let folder = self.folder.fd()?;
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if name == b"config" && FileType::from_raw_mode(stat.st_mode).is_symlink() {
            let target = rustix::fs::readlinkat(folder, name, [])?.into_bytes();
            if split_path(&target).0 == PRIVATE_GIT_FOLDER
                && let Ok(copy) = rustix::fs::lstat(target.as_slice())
                && FileType::from_raw_mode(copy.st_mode).is_file()
            {
                return Ok((Cow::Owned(target), copy));
            }
        }
        Ok((Cow::Borrowed(name), stat))
    }

    /// Builds the item for an entry of the current folder. Returns `None` for a socket or a device.
    fn describe(&mut self, name: &[u8], path: Vec<u8>, stat: &Stat) -> Result<Option<Item>> {
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                self.make_readable(&path, stat, READ_AND_SEARCH);
                Kind::Folder
            }
            FileType::RegularFile => self.describe_file(name, &path, stat)?,
            FileType::Symlink => {
                Kind::Link(rustix::fs::readlinkat(self.folder.fd()?, name, [])?.into_bytes())
            }
            FileType::Fifo => Kind::Fifo,
            _ => return Ok(None),
        };
        let mode = stat.st_mode & SETTABLE_MODE_BITS;
        Ok(Some(Item { path, kind, mode, modified: modified_time(stat) }))
    }

    /// Describes a regular file, and opens it if its content is to be sent.
    fn describe_file(&mut self, name: &[u8], path: &[u8], stat: &Stat) -> Result<Kind> {
        let device = stat.st_dev;
        let inode = stat.st_ino;
        let size = stat.st_size as u64;
        if let Some(first) = self.hard_link_targets.get(&(device, inode)) {
            return Ok(Kind::HardLink(first.clone()));
        }

        // A mapped file gets a time that is later than any other, so it always counts as changed.
        let changed = if self.mapped_inodes.contains(&inode) {
            (i64::MAX, 0)
        } else {
            (stat.st_ctime, stat.st_ctime_nsec as u32)
        };
        let mut has_content = size <= self.request.max_content_bytes
            && self.request.contents_since.is_none_or(|since| changed >= since);
        if has_content && size > 0 {
            self.make_readable(path, stat, Mode::RUSR);
            let flags = OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
            match rustix::fs::openat(self.folder.fd()?, name, flags, Mode::empty()) {
                Ok(file) => self.content = Some(PendingContent { file, remaining: size }),
                Err(errno) if self.request.lenient && errno != Errno::NOENT => has_content = false,
                Err(errno) => return Err(errno),
            }
        }

        if stat.st_nlink > 1 && !self.request.lenient {
            let path = self.part.as_ref().map_or(path.to_vec(), |part| part.archive_path(path));
            self.hard_link_targets.insert((device, inode), path);
        }
        Ok(Kind::File { size, has_content, version: Version { device, inode, changed } })
    }

    /// Gives the owner the `needed` permissions until the call ends, unless the request is lenient.
    fn make_readable(&mut self, path: &[u8], stat: &Stat, needed: Mode) {
        let mode = Mode::from_raw_mode(stat.st_mode & SETTABLE_MODE_BITS);
        if !mode.contains(needed)
            && !self.request.lenient
            && rustix::fs::chmodat(&self.root, path, mode | needed, AtFlags::empty()).is_ok()
        {
            self.mode_restorer.entry_modes.push((path.to_vec(), mode));
        }
    }
}

fn modified_time(stat: &Stat) -> Time {
    (stat.st_mtime, stat.st_mtime_nsec as u32)
}

impl Drop for ModeRestorer {
    fn drop(&mut self) {
        // Restore children before their parents, while the parents can still be searched.
        for (path, mode) in self.entry_modes.iter().rev() {
            let _ = rustix::fs::chmodat(&self.root, &**path, *mode, AtFlags::empty());
        }
        if let Some(mode) = self.root_mode {
            let _ = set_mode_of_handle(&self.root, mode);
        }
    }
}
