//! Sends a folder as an archive, following no link below it.
//!
//! It either walks the whole folder, or looks only at the items that the host asks about. A restore
//! asks about those of its snapshot, so nothing else in the folder can slow it down or stop it.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::{ENTRIES_PER_TURN, Outbox, Port, Turn, below, next_record, root, split};
use crate::erase::{mode_of_handle, next_name, set_mode_of_handle};
use crate::wire::archive::{self, Item, Kind, MAX_RECORD, Record, Time, Version};
use crate::wire::{Failure, Lane, MAX_CHUNK};

const READ_FOLDER: Mode = Mode::RUSR.union(Mode::XUSR);

pub(in crate::serve) struct Pack {
    request: archive::Pack,
    root: OwnedFd,
    began: Time,
    mapped_inodes: HashSet<u64>,
    /// The folder being read, and its path.
    folder: Dir,
    folder_path: Vec<u8>,
    /// In a walk, the names in it that are still to come, in reverse order.
    names: Vec<Vec<u8>>,
    /// In a walk, the folders that are still to be read.
    waiting_folders: Vec<Vec<u8>>,
    /// When the host asks, the folders that have been sent. No other path is known to have no link.
    sent_folders: HashSet<Vec<u8>>,
    /// The file being sent, and how much of it is still owed.
    content: Option<(OwnedFd, u64)>,
    first_names: HashMap<(u64, u64), Vec<u8>>,
    last_path: Vec<u8>,
    unlocked: Unlocked,
}

/// What was closed to its own owner, with the modes that dropping this puts back.
struct Unlocked {
    root: OwnedFd,
    root_mode: Option<Mode>,
    below: Vec<(Vec<u8>, Mode)>,
}

/// The files that a process can write to through memory, which leaves no trace in their times.
fn mapped_inodes() -> HashSet<u64> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut inodes = HashSet::new();
    for maps in processes.filter_map(|entry| std::fs::read(entry.path().join("maps")).ok()) {
        inodes.extend(String::from_utf8_lossy(&maps).lines().filter_map(|line| {
            let mut fields = line.split_ascii_whitespace();
            let is_shared = matches!(fields.nth(1)?.as_bytes(), [_, b'w', _, b's']);
            fields.nth(2)?.parse::<u64>().ok().filter(|_| is_shared)
        }));
    }
    inodes
}

impl Pack {
    pub(super) fn open(request: archive::Pack) -> Result<Self> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let root = root::open(&request.path)?;
        let mut unlocked = Unlocked {
            root: rustix::io::fcntl_dupfd_cloexec(&root, 3)?,
            root_mode: None,
            below: Vec::new(),
        };
        let mode = mode_of_handle(&root)?;
        if !mode.contains(READ_FOLDER)
            && !request.lenient
            && set_mode_of_handle(&root, mode | READ_FOLDER).is_ok()
        {
            unlocked.root_mode = Some(mode);
        }
        let mut pack = Self {
            began: (now.as_secs() as i64, now.subsec_nanos()),
            mapped_inodes: if request.lenient { HashSet::new() } else { mapped_inodes() },
            folder: root::read_folder(&root, b"")?,
            folder_path: Vec::new(),
            names: Vec::new(),
            waiting_folders: Vec::new(),
            sent_folders: HashSet::from([Vec::new()]),
            content: None,
            first_names: HashMap::new(),
            last_path: Vec::new(),
            unlocked,
            request,
            root,
        };
        if !pack.request.only_asked {
            pack.read_names()?;
        }
        Ok(pack)
    }

    pub(super) fn take_turn(
        &mut self,
        port: &mut Port,
        out: &mut Outbox,
    ) -> std::result::Result<Turn, Failure> {
        let room = port.credit(Lane::Output).min(MAX_CHUNK);
        let mut bytes = Vec::with_capacity(room);
        let mut turn = if room > MAX_RECORD { Turn::Again } else { Turn::Wait };
        for _ in 0..ENTRIES_PER_TURN {
            let Some(room @ 1..) = room.checked_sub(bytes.len() + MAX_RECORD) else { break };
            let stepped = if self.content.is_some() {
                self.send_content(&mut bytes, room)
            } else if self.request.only_asked {
                self.answer_next(&mut bytes, port, out)
            } else {
                self.walk_on(&mut bytes)
            };
            match stepped {
                Ok(Turn::Again) => {}
                Ok(Turn::Wait) => {
                    turn = Turn::Wait;
                    break;
                }
                Ok(Turn::Finished) => {
                    Record::End(self.began).put(&mut bytes);
                    turn = Turn::Finished;
                    break;
                }
                Err(errno) => {
                    port.send(out, Lane::Errors, &self.last_path);
                    return Err(errno.into());
                }
            }
        }
        port.send(out, Lane::Output, &bytes);
        Ok(turn)
    }

    fn send_content(&mut self, bytes: &mut Vec<u8>, room: usize) -> Result<Turn> {
        let Some((file, left)) = &mut self.content else { return Ok(Turn::Again) };
        let (start, wanted) = (bytes.len(), room.min(*left as usize));
        bytes.resize(start + wanted, 0);
        // A file that has shrunk is filled up with zeros, since its size has been sent.
        let count = match rustix::io::read(&*file, &mut bytes[start..]).map_err(|_| Errno::IO)? {
            0 => wanted,
            count => count,
        };
        bytes.truncate(start + count);
        *left -= count as u64;
        self.content.take_if(|(_, left)| *left == 0);
        Ok(Turn::Again)
    }

    fn walk_on(&mut self, bytes: &mut Vec<u8>) -> Result<Turn> {
        let done = if let Some(name) = self.names.pop() {
            self.send_entry(&name, bytes)
        } else if let Some(path) = self.waiting_folders.pop() {
            self.enter(&path).and_then(|()| self.read_names())
        } else {
            return Ok(Turn::Finished);
        };
        match done {
            // It has gone, or become something else, since it was listed.
            Ok(()) | Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => {}
            Err(_) if self.request.lenient => Record::LeftOut(self.last_path.clone()).put(bytes),
            Err(errno) => return Err(errno),
        }
        Ok(Turn::Again)
    }

    fn enter(&mut self, path: &[u8]) -> Result<()> {
        self.last_path = path.to_vec();
        self.folder = root::read_folder(&self.root, path)?;
        self.folder_path = path.to_vec();
        Ok(())
    }

    fn read_names(&mut self) -> Result<()> {
        while let Some(name) = next_name(&mut self.folder)? {
            self.names.push(name);
        }
        self.names.sort_unstable_by(|a, b| b.cmp(a));
        Ok(())
    }

    fn send_entry(&mut self, name: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
        let path = below(&self.folder_path, name);
        let has = |list: &[String], wanted: &[u8]| list.iter().any(|one| one.as_bytes() == wanted);
        if has(&self.request.skip, &path) || has(&self.request.skip_names, name) {
            return Ok(());
        }
        self.last_path.clone_from(&path);
        // Other file calls must be able to take what a search has found.
        root::check_length(if self.request.lenient { &self.request.path } else { b"." }, &path)?;
        let stat = rustix::fs::statat(self.folder.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if let Some(item) = self.describe(name, path, &stat)? {
            if item.kind == Kind::Folder {
                self.waiting_folders.push(item.path.clone());
            }
            Record::Item(item).put(bytes);
        }
        Ok(())
    }

    fn answer_next(
        &mut self,
        bytes: &mut Vec<u8>,
        port: &mut Port,
        out: &mut Outbox,
    ) -> Result<Turn> {
        let asked = match next_record(port, out)? {
            Some(Record::Item(item)) => item,
            Some(Record::End(_)) => return Ok(Turn::Finished),
            Some(_) => return Err(Errno::INVAL),
            None => return Ok(Turn::Wait),
        };
        if self.sent_folders.contains(split(&asked.path).0) {
            match self.find(&asked) {
                Ok(Some(item)) => Record::Item(item).put(bytes),
                // The host replaces what is missing, different or unreadable.
                Ok(None) | Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::ACCESS) => {
                    Record::LeftOut(asked.path).put(bytes);
                }
                Err(errno) => return Err(errno),
            }
        }
        Ok(Turn::Again)
    }

    /// What is at the asked item's path, unless that cannot be the same.
    fn find(&mut self, asked: &Item) -> Result<Option<Item>> {
        let (folder, name) = split(&asked.path);
        if folder != self.folder_path {
            self.enter(folder)?;
        }
        self.last_path.clone_from(&asked.path);
        let stat = rustix::fs::statat(self.folder.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let could_match = match (&asked.kind, FileType::from_raw_mode(stat.st_mode)) {
            (Kind::Folder, FileType::Directory) => {
                self.sent_folders.insert(asked.path.clone());
                true
            }
            (Kind::File { size, .. }, FileType::RegularFile) => {
                (*size, asked.mode, asked.modified)
                    == (stat.st_size as u64, stat.st_mode & 0o1777, modified(&stat))
            }
            (Kind::HardLink(_), FileType::RegularFile) => {
                self.first_names.contains_key(&(stat.st_dev, stat.st_ino))
            }
            (Kind::Link(_), FileType::Symlink) | (Kind::Fifo, FileType::Fifo) => true,
            _ => false,
        };
        if could_match { self.describe(name, asked.path.clone(), &stat) } else { Ok(None) }
    }

    /// Gives nothing for a socket or a device.
    fn describe(&mut self, name: &[u8], path: Vec<u8>, stat: &Stat) -> Result<Option<Item>> {
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                self.unlock(&path, stat, READ_FOLDER);
                Kind::Folder
            }
            FileType::RegularFile => self.describe_file(name, &path, stat)?,
            FileType::Symlink => {
                Kind::Link(rustix::fs::readlinkat(self.folder.fd()?, name, [])?.into_bytes())
            }
            FileType::Fifo => Kind::Fifo,
            _ => return Ok(None),
        };
        Ok(Some(Item { path, kind, mode: stat.st_mode & 0o1777, modified: modified(stat) }))
    }

    fn describe_file(&mut self, name: &[u8], path: &[u8], stat: &Stat) -> Result<Kind> {
        let (device, inode, size) = (stat.st_dev, stat.st_ino, stat.st_size as u64);
        if let Some(first) = self.first_names.get(&(device, inode)) {
            return Ok(Kind::HardLink(first.clone()));
        }
        let changed = if self.mapped_inodes.contains(&inode) {
            (i64::MAX, 0)
        } else {
            (stat.st_ctime, stat.st_ctime_nsec as u32)
        };
        let mut has_content = size <= self.request.contents_up_to
            && self.request.contents_since.is_none_or(|since| changed >= since);
        if has_content && size > 0 {
            self.unlock(path, stat, Mode::RUSR);
            let flags = OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
            match rustix::fs::openat(self.folder.fd()?, name, flags, Mode::empty()) {
                Ok(file) => self.content = Some((file, size)),
                Err(errno) if self.request.lenient && errno != Errno::NOENT => has_content = false,
                Err(errno) => return Err(errno),
            }
        }
        if stat.st_nlink > 1 && !self.request.lenient {
            self.first_names.insert((device, inode), path.to_vec());
        }
        Ok(Kind::File { size, has_content, version: Version { device, inode, changed } })
    }

    fn unlock(&mut self, path: &[u8], stat: &Stat, needed: Mode) {
        // A set-id bit would have the change refused.
        let mode = Mode::from_raw_mode(stat.st_mode & 0o1777);
        if !mode.contains(needed)
            && !self.request.lenient
            && rustix::fs::chmodat(&self.root, path, mode | needed, AtFlags::empty()).is_ok()
        {
            self.unlocked.below.push((path.to_vec(), mode));
        }
    }
}

fn modified(stat: &Stat) -> Time {
    (stat.st_mtime, stat.st_mtime_nsec as u32)
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (path, mode) in self.below.iter().rev() {
            let _ = rustix::fs::chmodat(&self.root, &**path, *mode, AtFlags::empty());
        }
        if let Some(mode) = self.root_mode {
            let _ = set_mode_of_handle(&self.root, mode);
        }
    }
}
