//! Sends a folder as an archive, following no link below it.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::{ENTRIES_PER_TURN, Outbox, Port, Turn, below};
use crate::wire::archive::{self, Item, Kind, MAX_RECORD, Record, Time, Version};
use crate::wire::{Failure, Lane, MAX_CHUNK};

const OPEN: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

pub(in crate::serve) struct Pack {
    request: archive::Pack,
    root: OwnedFd,
    began: Time,
    mapped_inodes: HashSet<u64>,
    /// The folder being read, its path, and its names in reverse order.
    current: (OwnedFd, Vec<u8>, Vec<Vec<u8>>),
    folders: Vec<Vec<u8>>,
    /// The file being sent, and how much of it is still owed.
    content: Option<(OwnedFd, u64)>,
    first_names: HashMap<(u64, u64), Vec<u8>>,
    /// What was closed to its own owner, with the mode to put back.
    unlocked: Vec<(Vec<u8>, Mode)>,
    last_path: Vec<u8>,
}

fn names_in(folder: &OwnedFd) -> Result<Vec<Vec<u8>>> {
    let names = Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.retain(|name| name != b"." && name != b"..");
    names.sort_unstable_by(|a, b| b.cmp(a));
    Ok(names)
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
        let root =
            rustix::fs::open(&request.path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let current = (rustix::io::fcntl_dupfd_cloexec(&root, 3)?, Vec::new(), names_in(&root)?);
        let (folders, content, first_names, unlocked, last_path) = Default::default();
        let mapped_inodes = if request.lenient { HashSet::new() } else { mapped_inodes() };
        let began = (now.as_secs() as i64, now.subsec_nanos());
        Ok(Self {
            request,
            root,
            began,
            mapped_inodes,
            current,
            folders,
            content,
            first_names,
            unlocked,
            last_path,
        })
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
            match self.step(&mut bytes, room) {
                Ok(true) => {}
                Ok(false) => {
                    Record::End(self.began).put(&mut bytes);
                    turn = Turn::Finished;
                    break;
                }
                // It has gone, or become something else, since it was listed.
                Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => {}
                Err(_) if self.request.lenient && self.content.is_none() => {}
                Err(errno) => {
                    port.send(out, Lane::Errors, &self.last_path);
                    return Err(errno.into());
                }
            }
        }
        port.send(out, Lane::Output, &bytes);
        Ok(turn)
    }

    /// Returns whether there is more.
    fn step(&mut self, bytes: &mut Vec<u8>, room: usize) -> Result<bool> {
        if let Some((file, left)) = &mut self.content {
            let (start, wanted) = (bytes.len(), room.min(*left as usize));
            bytes.resize(start + wanted, 0);
            // A file that has shrunk is filled up with zeros, since its size has been sent.
            let count =
                match rustix::io::read(&*file, &mut bytes[start..]).map_err(|_| Errno::IO)? {
                    0 => wanted,
                    count => count,
                };
            bytes.truncate(start + count);
            *left -= count as u64;
            self.content.take_if(|(_, left)| *left == 0);
        } else if let Some(name) = self.current.2.pop() {
            self.describe(&name)?.into_iter().for_each(|item| Record::Item(item).put(bytes));
        } else if let Some(path) = self.folders.pop() {
            self.last_path.clone_from(&path);
            let folder =
                rustix::fs::openat(&self.root, &*path, OPEN | OFlags::DIRECTORY, Mode::empty())?;
            let names = names_in(&folder)?;
            self.current = (folder, path, names);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn describe(&mut self, name: &[u8]) -> Result<Option<Item>> {
        let path = below(&self.current.1, name);
        let has = |list: &[String], wanted: &[u8]| list.iter().any(|one| one.as_bytes() == wanted);
        if has(&self.request.skip, &path) || has(&self.request.skip_names, name) {
            return Ok(None);
        }
        self.last_path.clone_from(&path);
        if path.len() >= libc::PATH_MAX as usize {
            return Err(Errno::NAMETOOLONG);
        }
        let stat = rustix::fs::statat(&self.current.0, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                self.unlock(&path, &stat, Mode::RUSR | Mode::XUSR);
                self.folders.push(path.clone());
                Kind::Folder
            }
            FileType::RegularFile => self.describe_file(name, &path, &stat)?,
            FileType::Symlink => {
                Kind::Link(rustix::fs::readlinkat(&self.current.0, name, [])?.into_bytes())
            }
            FileType::Fifo => Kind::Fifo,
            _ => return Ok(None),
        };
        let modified = (stat.st_mtime, stat.st_mtime_nsec as u32);
        Ok(Some(Item { path, kind, mode: stat.st_mode & 0o1777, modified }))
    }

    fn describe_file(&mut self, name: &[u8], path: &[u8], stat: &Stat) -> Result<Kind> {
        let (device, inode, size) = (stat.st_dev, stat.st_ino, stat.st_size as u64);
        if let Some(first) = self.first_names.get(&(device, inode)) {
            return Ok(Kind::HardLink(first.clone()));
        }
        let changed = match self.mapped_inodes.contains(&inode) {
            true => (i64::MAX, 0),
            false => (stat.st_ctime, stat.st_ctime_nsec as u32),
        };
        let has_content = size <= self.request.contents_up_to
            && self.request.contents_since.is_none_or(|since| changed >= since);
        if has_content && size > 0 {
            self.unlock(path, stat, Mode::RUSR);
            let file =
                rustix::fs::openat(&self.current.0, name, OPEN | OFlags::NOCTTY, Mode::empty())?;
            self.content = Some((file, size));
        }
        if stat.st_nlink > 1 && !self.request.lenient {
            self.first_names.insert((device, inode), path.to_vec());
        }
        Ok(Kind::File { size, has_content, version: Version { device, inode, changed } })
    }

    fn unlock(&mut self, path: &[u8], stat: &Stat, needed: Mode) {
        let mode = Mode::from_raw_mode(stat.st_mode);
        if !mode.contains(needed)
            && !self.request.lenient
            && rustix::fs::chmodat(&self.root, path, mode | needed, AtFlags::empty()).is_ok()
        {
            self.unlocked.push((path.to_vec(), mode));
        }
    }
}

impl Drop for Pack {
    fn drop(&mut self) {
        for (path, mode) in self.unlocked.iter().rev() {
            let _ = rustix::fs::chmodat(&self.root, &**path, *mode, AtFlags::empty());
        }
    }
}
