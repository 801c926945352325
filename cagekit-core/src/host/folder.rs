//! A handle to a host folder, beneath which no symlink is followed.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

/// The flags that open a folder as a handle. With Linux's `O_PATH`, that needs only search
/// permission on the folders above it.
#[cfg(target_os = "linux")]
const HANDLE_FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
#[cfg(not(target_os = "linux"))]
const HANDLE_FLAGS: OFlags = OFlags::DIRECTORY;

/// An open folder.
///
/// A running sandbox may replace any name in it with a symlink at any moment. To avoid that race,
/// every method opens one path component at a time, relative to a file descriptor, and fails at a
/// symlink.
#[derive(Debug)]
pub struct Folder(File);

/// An entry of a [`Folder`].
#[derive(Debug)]
pub struct Entry {
    /// The entry's name, without its folder.
    pub name: OsString,
    /// The entry's type. A symlink is not followed.
    pub kind: EntryKind,
}

/// The type of an entry in a [`Folder`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, a socket or a device.
    Other,
}

impl EntryKind {
    /// The type in a result of [`Folder::status_of`].
    pub fn of(status: &rustix::fs::Stat) -> Self {
        FileType::from_raw_mode(status.st_mode).into()
    }
}

impl From<FileType> for EntryKind {
    fn from(file_type: FileType) -> Self {
        match file_type {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Folder,
            FileType::Symlink => Self::Link,
            _ => Self::Other,
        }
    }
}

impl Folder {
    /// Opens a folder by its real path, such as [`HostPath::real`](super::HostPath::real).
    pub fn open(real: &Path) -> io::Result<Self> {
        Self::root()?.folder(real.strip_prefix("/").unwrap_or(real))
    }

    /// Like [`open`](Self::open), and creates each folder that is missing.
    pub fn create(real: &Path) -> io::Result<Self> {
        let mut folder = Self::root()?;
        for name in real.iter().skip(1) {
            folder = match folder.open_child(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    folder.make_folder(name)?;
                    folder.open_child(name)?
                }
                opened => opened?,
            };
        }
        Ok(folder)
    }

    /// Opens the parent folder of a real path, and returns it with the path's last component.
    pub fn open_parent(real: &Path) -> io::Result<(Self, &OsStr)> {
        match (real.parent(), real.file_name()) {
            (Some(parent), Some(name)) => Ok((Self::open(parent)?, name)),
            _ => Err(Errno::ISDIR.into()),
        }
    }

    fn root() -> io::Result<Self> {
        Ok(Self(rustix::fs::open("/", HANDLE_FLAGS | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    /// Opens a folder below this one. An empty path gives a new handle to this folder.
    pub fn folder(&self, relative: &Path) -> io::Result<Self> {
        let mut current: Option<Self> = None;
        for part in relative.components() {
            let Component::Normal(name) = part else { return Err(Errno::INVAL.into()) };
            let parent = current.as_ref().unwrap_or(self);
            current = Some(parent.open_child(name)?);
        }
        match current {
            Some(folder) => Ok(folder),
            None => Ok(Self(self.0.try_clone()?)),
        }
    }

    fn open_child(&self, name: &OsStr) -> io::Result<Self> {
        self.open_entry(name, HANDLE_FLAGS, Mode::empty()).map(|handle| Self(handle.into()))
    }

    /// Creates a folder in this one. Returns false if the name already exists.
    pub fn make_folder(&self, name: &OsStr) -> io::Result<bool> {
        match rustix::fs::mkdirat(&self.0, name, Mode::from_raw_mode(0o777)) {
            Ok(()) => Ok(true),
            Err(Errno::EXIST) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Opens a regular file for reading. A FIFO in its place is an error, and does not block.
    pub fn file(&self, name: &OsStr) -> io::Result<File> {
        let file = File::from(self.open_entry(name, OFlags::NONBLOCK, Mode::empty())?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    /// Creates a file that only its owner can read. Fails if the name already exists.
    pub fn create_file(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY;
        self.open_entry(name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    /// Opens this folder for reading, as a file through which its mode and times can be changed.
    pub fn as_file(&self) -> io::Result<File> {
        self.open_entry(OsStr::new("."), OFlags::DIRECTORY, Mode::empty()).map(File::from)
    }

    /// This folder's own owner, mode and times.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    /// The type of the entry `name`, or `None` if there is no such entry.
    pub fn kind_of(&self, name: &OsStr) -> io::Result<Option<EntryKind>> {
        Ok(self.status_of(name)?.as_ref().map(EntryKind::of))
    }

    /// The `lstat` of the entry `name`, or `None` if there is no such entry.
    pub fn status_of(&self, name: &OsStr) -> io::Result<Option<rustix::fs::Stat>> {
        match rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(status) => Ok(Some(status)),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Reads the target of a symlink.
    pub fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(&self.0, name, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// The entries of this folder, in no particular order.
    pub fn entries(&self) -> io::Result<impl Iterator<Item = io::Result<Entry>> + '_> {
        let entry = |listed: rustix::io::Result<rustix::fs::DirEntry>| {
            let listed = listed?;
            let name = OsStr::from_bytes(listed.file_name().to_bytes());
            let kind = self.kind_in_listing(name, listed.file_type())?;
            Ok(kind.map(|kind| Entry { name: name.to_owned(), kind }))
        };
        Ok(Dir::new(self.as_file()?)?.filter_map(move |listed| entry(listed).transpose()))
    }

    /// Passes each entry to `visit`, and stops at its first error, which becomes the inner result.
    /// On Linux this allocates nothing, which matters in a walk through a large project.
    pub fn visit_entries<E>(
        &self,
        mut visit: impl FnMut(&OsStr, EntryKind) -> Result<(), E>,
    ) -> io::Result<Result<(), E>> {
        #[cfg(target_os = "linux")]
        {
            const BUFFER_BYTES: usize = 32 << 10;
            let mut buffer = [std::mem::MaybeUninit::uninit(); BUFFER_BYTES];
            let mut listing = rustix::fs::RawDir::new(self.as_file()?, &mut buffer);
            while let Some(listed) = listing.next().transpose()? {
                let name = OsStr::from_bytes(listed.file_name().to_bytes());
                let Some(kind) = self.kind_in_listing(name, listed.file_type())? else { continue };
                if let Err(error) = visit(name, kind) {
                    return Ok(Err(error));
                }
            }
        }
        #[cfg(not(target_os = "linux"))]
        for entry in self.entries()? {
            let entry = entry?;
            if let Err(error) = visit(&entry.name, entry.kind) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    /// The type of a listed entry. Returns `None` for `.` and `..`, and for an entry that has
    /// vanished.
    fn kind_in_listing(&self, name: &OsStr, listed: FileType) -> io::Result<Option<EntryKind>> {
        match listed {
            _ if name == "." || name == ".." => Ok(None),
            // Some file systems leave the type out of a listing.
            FileType::Unknown => self.kind_of(name),
            known => Ok(Some(known.into())),
        }
    }

    /// Opens one entry of this folder, and fails if it is a symlink.
    fn open_entry(&self, name: &OsStr, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match rustix::fs::openat(&self.0, name, flags, mode) {
            Err(Errno::LOOP | Errno::NOTDIR) if self.kind_of(name)? == Some(EntryKind::Link) => {
                Err(io::Error::other("the path passes through a symbolic link"))
            }
            opened => Ok(opened?),
        }
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
