//! Removes the files that cagekit wrote in a kept home for an earlier run.
//!
//! Some package clients read their settings only from the home folder, so a preset has to write
//! them there. A later run may have other presets, and must not find those files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, FlockOperation, flock};

use crate::host::Folder;

/// Every file that cagekit may write in a home folder for one run, by its path below that folder.
pub const RUN_FILES: [&str; 9] = [
    ".bunfig.toml",
    ".cargo/config.toml",
    ".config/pnpm/auth.ini",
    ".config/pnpm/config.yaml",
    ".config/pnpm/rc",
    ".mavenrc",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
];

/// The first line of each of those files. It tells them from files that the home's user has written.
pub const RUN_FILE_HEADER: &str =
    "# cagekit writes this file at each start. Remove this line to keep your own.\n";

/// Removes the files of earlier runs from the home at a real path, unless a run that is still going
/// may need them. Returns a lock that protects this run's own files in the same way.
///
/// A sandbox can lock its home, or put something in a file's way. That must not stop a later start,
/// so nothing here waits for long or fails.
pub(super) fn remove_stale(home: &Path) -> Option<File> {
    const MAX_ATTEMPTS: u32 = 100;
    const RETRY_INTERVAL: Duration = Duration::from_millis(2);

    let home = Folder::open(home).ok()?;
    let lock = home.as_file().ok()?;
    if flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok() {
        for path in RUN_FILES {
            let _ = remove_if_cagekits(&home, Path::new(path));
        }
    }

    // Another start may be removing the files at this moment.
    for _ in 0..MAX_ATTEMPTS {
        if flock(&lock, FlockOperation::NonBlockingLockShared).is_ok() {
            return Some(lock);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
    None
}

fn remove_if_cagekits(home: &Folder, path: &Path) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let folder = home.folder(parent)?;
    let mut start = [0; RUN_FILE_HEADER.len()];
    folder.file(name)?.read_exact(&mut start)?;
    if start == RUN_FILE_HEADER.as_bytes() {
        rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
    }
    Ok(())
}
