//! Applies an archive to a folder: all of it, or in the end none.
//!
//! What an item replaces is only moved aside, until the archive's end shows that it is whole.

use std::os::fd::OwnedFd;
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::{ENTRIES_PER_TURN, Outbox, Port, Turn, below};
use crate::wire::archive::{Item, Kind, MAX_RECORD, Record, Time};
use crate::wire::{self, Failure, Lane};

const NOFOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;

pub(in crate::serve) struct Unpack {
    root: OwnedFd,
    /// The file being written, how much of it is still to come, and its time.
    content: Option<(OwnedFd, u64, Time)>,
    done: Vec<Change>,
    /// A folder gets its mode and its time once it is full.
    folders: Vec<Item>,
    last_path: Vec<u8>,
    unique: u128,
}

enum Change {
    Made(Vec<u8>),
    MovedAside {
        path: Vec<u8>,
        aside: Vec<u8>,
    },
    /// A folder that was there, as it was.
    Entered(Item),
}

fn times((seconds, nanoseconds): Time) -> Timestamps {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.min(999_999_999).into() };
    Timestamps { last_access: time, last_modification: time }
}

/// A set-id bit would have the call refused.
fn mode_of(item: &Item) -> Mode {
    Mode::from_raw_mode(item.mode & 0o1777)
}

impl Unpack {
    pub(super) fn open(path: &str) -> std::result::Result<Self, Failure> {
        std::fs::create_dir_all(path)?;
        let root = fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let (content, done, folders, last_path) = Default::default();
        let unique = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        Ok(Self { root, content, done, folders, last_path, unique })
    }

    pub(super) fn take_turn(
        &mut self,
        port: &mut Port,
        out: &mut Outbox,
    ) -> std::result::Result<Turn, Failure> {
        for _ in 0..ENTRIES_PER_TURN {
            match self.step(port, out) {
                Ok(Turn::Again) => {}
                Ok(Turn::Wait) if !port.has_input_ended() => return Ok(Turn::Wait),
                Ok(Turn::Finished) => return Ok(Turn::Finished),
                failed => {
                    // Before the host hears of it.
                    self.undo();
                    port.send(out, Lane::Errors, &self.last_path);
                    return Err(failed.err().unwrap_or(Errno::IO).into());
                }
            }
        }
        Ok(Turn::Again)
    }

    fn step(&mut self, port: &mut Port, out: &mut Outbox) -> Result<Turn> {
        if let Some((file, left, modified)) = &mut self.content {
            if *left == 0 {
                fs::futimens(&*file, &times(*modified))?;
                self.content = None;
                return Ok(Turn::Again);
            }
            let input = port.some_input();
            let piece = &input[..input.len().min(*left as usize)];
            if piece.is_empty() {
                return Ok(Turn::Wait);
            }
            let count = rustix::io::write(&*file, piece)?;
            *left -= count as u64;
            port.consume_input(out, count);
            return Ok(Turn::Again);
        }
        let Some(&[a, b, c, d]) = port.first_input(4) else { return Ok(Turn::Wait) };
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if length > MAX_RECORD {
            return Err(Errno::INVAL);
        }
        let Some(bytes) = port.first_input(4 + length) else { return Ok(Turn::Wait) };
        let record = wire::decode(&bytes[4..]).map_err(|_| Errno::INVAL)?;
        port.consume_input(out, 4 + length);
        match record {
            Record::Item(item) => self.put(item)?,
            Record::Remove(path) => self.move_aside(&path)?,
            Record::End(_) => {
                self.commit();
                return Ok(Turn::Finished);
            }
        }
        Ok(Turn::Again)
    }

    fn put(&mut self, item: Item) -> Result<()> {
        self.last_path.clone_from(&item.path);
        let mut made = self.make(&item);
        if made == Err(Errno::EXIST) {
            let stat = fs::statat(&self.root, &*item.path, NOFOLLOW)?;
            // A folder goes, or takes a file's place, only after a record that removes that path.
            let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
            if is_folder != (item.kind == Kind::Folder) {
                return Err(if is_folder { Errno::ISDIR } else { Errno::NOTDIR });
            }
            if is_folder {
                let modified = (stat.st_mtime, stat.st_mtime_nsec as u32);
                let before = Item { mode: stat.st_mode, modified, ..item.clone() };
                self.set_mode(&item.path, mode_of(&before) | Mode::RWXU);
                self.done.push(Change::Entered(before));
                self.folders.push(item);
                return Ok(());
            }
            self.move_aside(&item.path)?;
            made = self.make(&item);
        }
        made?;
        self.done.push(Change::Made(item.path.clone()));
        match (&item.kind, &self.content) {
            (Kind::Folder, _) => self.folders.push(item),
            // The umask has taken these bits.
            (_, Some((file, ..))) if item.mode & 0o022 != 0 => fs::fchmod(file, mode_of(&item))?,
            (Kind::Link(_) | Kind::Fifo, _) => self.finish(&item),
            _ => {}
        }
        Ok(())
    }

    fn make(&mut self, item: &Item) -> Result<()> {
        let (root, path) = (&self.root, &*item.path);
        match &item.kind {
            Kind::Folder => fs::mkdirat(root, path, Mode::RWXU),
            Kind::Link(target) => fs::symlinkat(&**target, root, path),
            Kind::HardLink(first) => fs::linkat(root, &**first, root, path, AtFlags::empty()),
            Kind::Fifo => fs::mknodat(root, path, FileType::Fifo, mode_of(item), 0),
            Kind::File { has_content: false, .. } => Err(Errno::INVAL),
            Kind::File { size, .. } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                self.content =
                    Some((fs::openat(root, path, flags, mode_of(item))?, *size, item.modified));
                Ok(())
            }
        }
    }

    /// It stays in its own folder, since the next may be another mount.
    fn move_aside(&mut self, path: &[u8]) -> Result<()> {
        self.last_path = path.to_vec();
        let folder = &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
        let aside =
            below(folder, format!(".cagekit-{:x}-{}", self.unique, self.done.len()).as_bytes());
        match fs::renameat(&self.root, path, &self.root, &*aside) {
            Ok(()) => self.done.push(Change::MovedAside { path: path.to_vec(), aside }),
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }

    fn commit(&mut self) {
        for change in std::mem::take(&mut self.done) {
            if let Change::MovedAside { aside, .. } = change {
                self.remove(aside);
            }
        }
        self.folders.iter().rev().for_each(|folder| self.finish(folder));
    }

    fn undo(&mut self) {
        self.content = None;
        while let Some(change) = self.done.pop() {
            match change {
                Change::Made(path) => self.remove(path),
                Change::MovedAside { path, aside } => {
                    let _ = fs::renameat(&self.root, aside, &self.root, path);
                }
                Change::Entered(folder) => self.finish(&folder),
            }
        }
    }

    /// It fails for a folder that is another user's, which is no reason to give up its files.
    fn finish(&self, item: &Item) {
        let _ = fs::utimensat(&self.root, &*item.path, &times(item.modified), NOFOLLOW);
        if !matches!(item.kind, Kind::Link(_)) {
            self.set_mode(&item.path, mode_of(item));
        }
    }

    /// A needless change would cost a shared folder its set-gid bit.
    fn set_mode(&self, path: &[u8], mode: Mode) {
        if fs::statat(&self.root, path, NOFOLLOW)
            .is_ok_and(|now| now.st_mode & 0o1777 != mode.bits())
        {
            let _ = fs::chmodat(&self.root, path, mode, AtFlags::empty());
        }
    }

    fn remove(&self, path: Vec<u8>) {
        let (mut waiting, mut emptied) = (vec![path], Vec::new());
        while let Some(path) = waiting.pop() {
            // A mount point is busy, and so is never entered.
            let unlink = |flags| fs::unlinkat(&self.root, &*path, flags);
            if unlink(AtFlags::empty()) == Err(Errno::ISDIR)
                && unlink(AtFlags::REMOVEDIR) == Err(Errno::NOTEMPTY)
            {
                self.set_mode(&path, Mode::RWXU);
                let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let folder =
                    fs::openat(&self.root, &*path, flags, Mode::empty()).and_then(Dir::new);
                for entry in folder.into_iter().flatten().map_while(Result::ok) {
                    let name = entry.file_name().to_bytes();
                    waiting.extend((name != b"." && name != b"..").then(|| below(&path, name)));
                }
                emptied.push(path);
            }
        }
        for path in emptied.into_iter().rev() {
            let _ = fs::unlinkat(&self.root, path, AtFlags::REMOVEDIR);
        }
    }
}

impl Drop for Unpack {
    fn drop(&mut self) {
        self.undo();
    }
}
