//! Removes a folder with all that is in it, whatever hostile code has made of it.
//!
//! A removal follows no link, enters no mount, opens closed folders and needs no room on the disk.
//! It serves `remove`, a restore, and the end of a bare sandbox's private folder.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::{Errno, Result};

/// A folder that lies deeper than this is moved to the top and entered there, so that no depth can
/// use up the descriptors.
const MAX_DEPTH: usize = 32;

/// So is one with a longer path. Bare mode's broker cannot change a mode past `PATH_MAX`.
const MAX_PATH_BYTES: usize = 1024;

/// How often a folder is read at most. A running process may be filling it again.
pub(crate) const MAX_PASSES: u32 = 4;

/// Removes the folder at `path`, if there is one.
pub fn erase(path: &Path) -> Result<()> {
    match Removal::enter(CWD, path.as_os_str().as_bytes()) {
        Ok(removal) => removal.finish(CWD).map_err(|stuck| stuck.errno),
        Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// The first entry that could not be removed.
pub(crate) struct Stuck {
    pub(crate) errno: Errno,
    /// From the folder that was to go. It is empty for that folder itself.
    pub(crate) path: Vec<u8>,
}

/// The removal of one folder, an entry at a time. It goes on past an entry that is stuck.
pub(crate) struct Removal {
    top: OpenFolder,
    /// The folders from the top down to the one that is being read.
    below: Vec<OpenFolder>,
    /// The numbers in the names of the folders that wait at the top.
    moved_up: Range<u64>,
    unique: u128,
    passes: u32,
    has_removed: bool,
    stuck: Option<Stuck>,
}

struct OpenFolder {
    name: Vec<u8>,
    entries: Dir,
}

impl Removal {
    /// Removes anything but a full folder at once, and gives the removal of a full one.
    ///
    /// A folder is entered only when being full is all that keeps it from going, so one that can
    /// never go, such as a mount point, loses nothing.
    pub(crate) fn start(parent: BorrowedFd<'_>, name: &[u8]) -> Result<Option<Self>> {
        if remove_unless_full(parent, name)? {
            return Ok(None);
        }
        Self::enter(parent, name).map(Some)
    }

    fn enter(parent: BorrowedFd<'_>, name: &[u8]) -> Result<Self> {
        Ok(Self {
            top: OpenFolder::new(parent, name)?,
            below: Vec::new(),
            moved_up: 0..0,
            unique: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos(),
            passes: 1,
            has_removed: false,
            stuck: None,
        })
    }

    /// Takes all the steps that are left.
    pub(crate) fn finish(mut self, parent: BorrowedFd<'_>) -> std::result::Result<(), Stuck> {
        loop {
            if let Some(result) = self.step(parent) {
                return result;
            }
        }
    }

    /// Deals with one entry, and gives the result after the last. `parent` is the one it started in.
    pub(crate) fn step(
        &mut self,
        parent: BorrowedFd<'_>,
    ) -> Option<std::result::Result<(), Stuck>> {
        if self.below.is_empty()
            && let Some(number) = self.moved_up.next()
        {
            self.remove_entry(&self.moved_name(number));
            return None;
        }
        let folder = self.below.last_mut().unwrap_or(&mut self.top);
        match next_name(&mut folder.entries) {
            Ok(Some(name)) => self.remove_entry(&name),
            Ok(None) => match self.below.pop() {
                Some(emptied) => self.remove_emptied(&emptied.name),
                None => return self.end_pass(parent),
            },
            Err(errno) => self.note(errno, None),
        }
        None
    }

    fn current(&self) -> Result<BorrowedFd<'_>> {
        self.below.last().unwrap_or(&self.top).entries.fd()
    }

    fn remove_entry(&mut self, name: &[u8]) {
        match self.try_remove_entry(name) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(errno) => self.note(errno, Some(name)),
        }
    }

    fn try_remove_entry(&mut self, name: &[u8]) -> Result<()> {
        let current = self.current()?;
        if remove_unless_full(current, name)? {
            self.has_removed = true;
            return Ok(());
        }
        let path_bytes: usize = self.below.iter().map(|folder| folder.name.len() + 1).sum();
        if self.below.len() < MAX_DEPTH && path_bytes < MAX_PATH_BYTES {
            let folder = OpenFolder::new(current, name)?;
            self.below.push(folder);
            return Ok(());
        }
        // Moving a folder rewrites its `..`, which takes the right to write to it.
        unlock(current, name)?;
        let moved = self.moved_name(self.moved_up.end);
        rustix::fs::renameat(current, name, self.top.entries.fd()?, moved)?;
        self.moved_up.end += 1;
        Ok(())
    }

    fn remove_emptied(&mut self, name: &[u8]) {
        match self.current().and_then(|current| remove_empty_folder(current, name)) {
            Ok(()) => self.has_removed = true,
            Err(errno) => self.note(errno, Some(name)),
        }
    }

    fn end_pass(&mut self, parent: BorrowedFd<'_>) -> Option<std::result::Result<(), Stuck>> {
        let Err(errno) = remove_empty_folder(parent, &self.top.name) else { return Some(Ok(())) };
        let stuck = self.stuck.take().unwrap_or(Stuck { errno, path: Vec::new() });
        if !self.has_removed || self.passes == MAX_PASSES {
            return Some(Err(stuck));
        }
        self.passes += 1;
        self.has_removed = false;
        self.top.entries.rewind();
        None
    }

    fn moved_name(&self, number: u64) -> Vec<u8> {
        format!(".cagekit-{:x}-{number}", self.unique).into_bytes()
    }

    fn note(&mut self, errno: Errno, name: Option<&[u8]>) {
        if self.stuck.is_none() {
            let names = self.below.iter().map(|folder| folder.name.as_slice()).chain(name);
            self.stuck = Some(Stuck { errno, path: Vec::from_iter(names).join(&b'/') });
        }
    }
}

impl OpenFolder {
    fn new(parent: BorrowedFd<'_>, name: &[u8]) -> Result<Self> {
        let handle = unlock(parent, name)?;
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = Dir::new(rustix::fs::openat(handle, ".", flags, Mode::empty())?)?;
        Ok(Self { name: name.to_vec(), entries })
    }
}

/// The next name in a folder, other than `.` and `..`.
pub(crate) fn next_name(entries: &mut Dir) -> Result<Option<Vec<u8>>> {
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if name != b"." && name != b".." {
            return Ok(Some(name.to_vec()));
        }
    }
    Ok(None)
}

/// Returns whether it is gone.
pub(crate) fn remove_unless_full(parent: BorrowedFd<'_>, name: &[u8]) -> Result<bool> {
    let removed = match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => remove_empty_folder(parent, name),
        removed => removed,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        Err(errno) => Err(errno),
    }
}

fn remove_empty_folder(parent: BorrowedFd<'_>, name: &[u8]) -> Result<()> {
    match rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOENT) => Ok(()),
        removed => removed,
    }
}

/// Gives a folder's owner every right to it, and returns a handle to it.
fn unlock(parent: BorrowedFd<'_>, name: &[u8]) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = rustix::fs::openat(parent, name, flags, Mode::empty())?;
    let mode = mode_of_handle(&handle)?;
    if !mode.contains(Mode::RWXU) {
        // It may be another user's, and open to this one all the same.
        let _ = set_mode_of_handle(&handle, mode | Mode::RWXU);
    }
    Ok(handle)
}

/// The mode without its set-id bits, with which a change would be refused.
pub(crate) fn mode_of_handle(handle: &OwnedFd) -> Result<Mode> {
    Ok(Mode::from_raw_mode(rustix::fs::fstat(handle)?.st_mode & 0o1777))
}

/// A closed folder can be opened only with `O_PATH`, which `fchmod` does not take.
pub(crate) fn set_mode_of_handle(handle: &OwnedFd, mode: Mode) -> Result<()> {
    rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode)
}
