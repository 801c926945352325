//! Removes a file, a link or a folder, following no link at or below it.

use std::path::PathBuf;

use rustix::io::Errno;

use super::{ENTRIES_PER_TURN, Turn};
use crate::wire::Failure;

/// How many of a folder's entries to take on at a time.
const BATCH: usize = 4096;

pub(in crate::serve) struct Remove {
    /// Each folder lies under its entries, and is tried again when they are gone.
    stack: Vec<PathBuf>,
    recursive: bool,
}

impl Remove {
    pub(super) fn open(path: PathBuf, recursive: bool) -> Result<Self, Failure> {
        // `rmdir` calls `..` not empty, which would have it emptied and then not removed.
        if path.file_name().is_none() {
            return Err(Errno::INVAL.into());
        }
        path.symlink_metadata()?;
        Ok(Self { stack: vec![path], recursive })
    }

    /// A folder is entered only when being full is all that keeps it from going, so one that can
    /// never go, such as the workspace itself, loses nothing.
    pub(super) fn take_turn(&mut self) -> Result<Turn, Failure> {
        for _ in 0..ENTRIES_PER_TURN {
            let Some(path) = self.stack.pop() else { return Ok(Turn::Finished) };
            let removed = match rustix::fs::unlink(&path) {
                Err(Errno::ISDIR) => rustix::fs::rmdir(&path),
                removed => removed,
            };
            match removed {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(Errno::NOTEMPTY) if self.recursive => {
                    let entries = path.read_dir()?.take(BATCH);
                    self.stack.push(path);
                    for entry in entries {
                        self.stack.push(entry?.path());
                    }
                    break;
                }
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(Turn::Again)
    }
}
