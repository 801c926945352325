//! An open `/proc`, which stays usable after the mounts around it have changed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};

/// The `/proc` that this process saw when it opened the folder. It leads to the host's processes, so
/// it must be dropped before the process enters a boundary.
pub(super) struct ProcFolder(OwnedFd);

impl ProcFolder {
    pub(super) fn open() -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open("/proc", flags, Mode::empty())?))
    }

    /// Opens a file for reading, by its path in the folder.
    pub(super) fn open_file(&self, path: &str) -> io::Result<File> {
        self.open_with(path, OFlags::RDONLY)
    }

    pub(super) fn write(&self, path: &str, text: &str) -> io::Result<()> {
        self.open_with(path, OFlags::WRONLY)?.write_all(text.as_bytes())
    }

    fn open_with(&self, path: &str, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}
