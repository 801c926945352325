//! Applies an archive to a folder: all of it, or in the end none.
//!
//! Nothing is removed until the archive's end shows that it is whole. Until then what an item
//! replaces is only moved aside, and every change can be undone. From then on the call is committed,
//! and runs to its end even if it is cancelled.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::cleanup::{Cleanup, Names, next_extra};
use super::{
    ENTRIES_PER_TURN, Outbox, Port, Turn, as_path, below, next_record, report_progress, root, split,
};
use crate::erase::{Removal, mode_of_handle, set_mode_of_handle};
use crate::wire::archive::{Item, Kind, Record, Time};
use crate::wire::{Failure, Lane};

const NOFOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;

/// The most extra entries that one restore moves aside. Each takes memory and time.
const MAX_EXTRAS_MOVED: usize = 2048;

pub(in crate::serve) struct Unpack {
    root: OwnedFd,
    is_reset: bool,
    /// The mode of a root that a reset has had to open.
    closed_root: Option<Mode>,
    /// The file being written, how much of it is still to come, and its time.
    content: Option<(OwnedFd, u64, Time)>,
    done: Vec<Change>,
    /// A folder gets its mode and its time once it is full.
    folders: Vec<Item>,
    /// The names that the next [`Record::Prune`] spares.
    kept: HashSet<Vec<u8>>,
    extras_moved: usize,
    cleanup: Cleanup,
    is_committed: bool,
    last_path: Vec<u8>,
    unique: u128,
}

enum Change {
    Made(Vec<u8>),
    /// The path, and the name that it now has in the same folder.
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
            closed_root: None,
            content: None,
            done: Vec::new(),
            folders: Vec::new(),
            kept: HashSet::new(),
            extras_moved: 0,
            cleanup: Cleanup::default(),
            is_committed: false,
            last_path: Vec::new(),
            unique: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos(),
        })
    }

    pub(super) fn take_turn(
        &mut self,
        port: &mut Port,
        out: &mut Outbox,
    ) -> std::result::Result<Turn, Failure> {
        for _ in 0..ENTRIES_PER_TURN {
            if self.is_committed {
                if !self.commit_step() {
                    let Some(stuck) = &self.cleanup.stuck else { return Ok(Turn::Finished) };
                    port.send(out, Lane::Errors, &stuck.path);
                    return Err(Failure::LeftBehind(stuck.errno.raw_os_error()));
                }
                continue;
            }
            match self.step(port, out) {
                Ok(Turn::Wait) => return Ok(Turn::Wait),
                Ok(_) => {}
                Err(errno) => {
                    // Before the host hears of it.
                    self.undo();
                    port.send(out, Lane::Errors, &self.last_path);
                    return Err(errno.into());
                }
            }
        }
        report_progress(port, out);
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
                return if port.has_input_ended() { Err(Errno::IO) } else { Ok(Turn::Wait) };
            }
            let count = rustix::io::write(&*file, piece)?;
            *left -= count as u64;
            port.consume_input(out, count);
            return Ok(Turn::Again);
        }
        let Some(record) = next_record(port, out)? else { return Ok(Turn::Wait) };
        match record {
            Record::Item(item) => self.put(item)?,
            Record::Remove(path) => self.move_aside(&path)?,
            Record::Reset => self.reset()?,
            Record::Keep(name) => drop(self.kept.insert(name)),
            Record::Prune(folder) => self.prune(folder)?,
            Record::LeftOut(_) => return Err(Errno::INVAL),
            Record::End(_) => self.commit(),
        }
        Ok(Turn::Again)
    }

    fn reset(&mut self) -> Result<()> {
        self.is_reset = true;
        let mode = mode_of_handle(&self.root)?;
        // It may be another user's, and open to this one all the same.
        if !mode.contains(Mode::RWXU) && set_mode_of_handle(&self.root, mode | Mode::RWXU).is_ok() {
            self.closed_root = Some(mode);
        }
        Ok(())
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
                if !mode_of(&before).contains(Mode::RWXU) {
                    self.set_mode(&item.path, mode_of(&before) | Mode::RWXU);
                }
                self.done.push(Change::Entered(before));
                self.folders.push(item);
                return Ok(());
            }
            self.move_aside(&item.path)?;
            made = self.make(&item);
        }
        made?;
        self.done.push(Change::Made(item.path.clone()));
        // The umask takes bits from a new entry, and so may a default ACL that a command has set.
        match (&item.kind, &self.content) {
            (Kind::Folder, _) => {
                if self.is_reset {
                    self.set_mode(&item.path, Mode::RWXU);
                }
                self.folders.push(item);
            }
            (_, Some((file, ..))) => {
                let has_lost_bits = item.mode & 0o022 != 0
                    || (self.is_reset && mode_of_handle(file)? != mode_of(&item));
                if has_lost_bits {
                    fs::fchmod(file, mode_of(&item))?;
                }
            }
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
        let aside = format!("{}{}", self.aside_prefix(), self.done.len()).into_bytes();
        let (folder, name) = split(path);
        match self.rename_within(folder, name, &aside) {
            Ok(()) => self.done.push(Change::MovedAside { path: path.to_vec(), aside }),
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }

    /// It goes through the folder, because the longer name may make too long a path.
    fn rename_within(&self, folder: &[u8], from: &[u8], to: &[u8]) -> Result<()> {
        if folder.is_empty() {
            return fs::renameat(&self.root, from, &self.root, to);
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = fs::openat(&self.root, folder, flags, Mode::empty())?;
        fs::renameat(&folder, from, &folder, to)
    }

    /// Moves the extra entries aside, which shows that they can go while the call can still be
    /// undone. There may be millions, so past a few thousand it only plans their removal.
    fn prune(&mut self, folder: Vec<u8>) -> Result<()> {
        self.last_path.clone_from(&folder);
        let kept = std::mem::take(&mut self.kept);
        let mut entries = root::read_folder(&self.root, &folder)?;
        let own_prefix = self.aside_prefix();
        let mut has_extras = false;
        while let Some(name) = next_extra(&mut entries, &kept)? {
            if name.starts_with(own_prefix.as_bytes()) {
                continue;
            }
            has_extras = true;
            if self.extras_moved == MAX_EXTRAS_MOVED {
                break;
            }
            self.extras_moved += 1;
            match self.move_aside(&below(&folder, &name)) {
                // A new name may take room, and an overlay cannot rename a lower layer's folder.
                Err(Errno::NOSPC | Errno::DQUOT | Errno::XDEV) => break,
                moved => moved?,
            }
        }
        if has_extras {
            self.cleanup.add(folder, Names::AllBut(kept));
        }
        Ok(())
    }

    fn aside_prefix(&self) -> String {
        format!(".cagekit-{:x}-", self.unique)
    }

    fn commit(&mut self) {
        self.is_committed = true;
        for change in std::mem::take(&mut self.done) {
            if let Change::MovedAside { path, aside } = change {
                self.cleanup.add(split(&path).0.to_vec(), Names::Only(Some(aside)));
            }
        }
    }

    /// Returns whether there is more.
    fn commit_step(&mut self) -> bool {
        if self.cleanup.step(&self.root) {
            return true;
        }
        if let Some(folder) = self.folders.pop() {
            self.finish(&folder);
            return true;
        }
        if self.closed_root.take().is_some() {
            let _ = set_mode_of_handle(&self.root, root::first_workspace_mode());
        } else if self.is_reset
            && let Ok(mode) = mode_of_handle(&self.root)
            && !root::first_workspace_mode().contains(mode)
        {
            // Rights that were taken away stay away, since the host may have taken them.
            let _ = set_mode_of_handle(&self.root, mode & root::first_workspace_mode());
        }
        false
    }

    fn undo(&mut self) {
        self.content = None;
        while let Some(change) = self.done.pop() {
            match change {
                Change::Made(path) => {
                    if let Ok(Some(removal)) = Removal::start(self.root.as_fd(), &path) {
                        let _ = removal.finish(self.root.as_fd());
                    }
                }
                Change::MovedAside { path, aside } => {
                    let (folder, name) = split(&path);
                    let _ = self.rename_within(folder, &aside, name);
                }
                Change::Entered(folder) => self.finish(&folder),
            }
        }
        if let Some(mode) = self.closed_root.take() {
            let _ = set_mode_of_handle(&self.root, mode);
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
}

impl Drop for Unpack {
    fn drop(&mut self) {
        if self.is_committed {
            while self.commit_step() {}
        } else {
            self.undo();
        }
    }
}
