//! A file that takes its place only when it is whole.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

pub(super) struct Draft {
    pub(super) file: File,
    temporary: PathBuf,
    has_name: bool,
}

impl Draft {
    /// It has no name where the file system allows that, so not even a kill leaves it behind.
    pub(super) fn new(folder: &Path, mode: u32) -> Result<Self, Errno> {
        let unique = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let temporary = folder.join(format!(".cagekit-{unique:x}"));
        let (flags, mode) = (OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
        let (fd, has_name) = match rustix::fs::open(folder, flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
                (rustix::fs::open(&temporary, flags | OFlags::CREATE | OFlags::EXCL, mode)?, true)
            }
            unnamed => (unnamed?, false),
        };
        Ok(Self { file: fd.into(), temporary, has_name })
    }

    pub(super) fn rename_to(&mut self, path: &Path) -> io::Result<()> {
        if !self.has_name {
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            rustix::fs::linkat(CWD, own, CWD, &self.temporary, AtFlags::SYMLINK_FOLLOW)?;
            self.has_name = true;
        }
        fs::rename(&self.temporary, path)?;
        self.has_name = false;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.has_name {
            let _ = fs::remove_file(&self.temporary);
        }
    }
}
