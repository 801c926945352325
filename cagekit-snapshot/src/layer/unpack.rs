//! Writes a layer's files.
//!
//! A sandbox chose every name, symlink and mode here. No symlink is followed, because a manifest that
//! has been loaded has a folder above each of its entries, and every entry is created anew.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use cagekit_core::text::shown;
use cagekit_core::{Error, Result};
use rustix::fs::{self, AtFlags, Mode, OFlags, Timespec, Timestamps};

use crate::manifest::{self, Content, Entry, STORED_MODE_BITS, Tree};
use crate::{SnapshotStore, file_error};

/// About what an entry takes on the disk besides its content.
const BYTES_PER_ENTRY: u64 = 4096;

/// Creates `folder` with the entries of `tree`, which has no hard link and no FIFO. Each file's content
/// is checked against its hash.
pub(super) fn unpack(store: &SnapshotStore, tree: &Tree, folder: &Path) -> Result<()> {
    let failed = file_error(folder);
    let top = create_top(folder).map_err(&failed)?;
    check_room(&top, tree, folder)?;

    for (path, entry) in tree {
        let path = path.as_slice();
        let created = match &entry.content {
            Content::Folder => fs::mkdirat(&top, path, Mode::RWXU)
                .and_then(|()| fs::chmodat(&top, path, Mode::RWXU, AtFlags::empty())),
            Content::Link(target) => fs::symlinkat(target.as_slice(), &top, path),
            Content::File { size, hash } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = fs::openat(&top, path, flags, Mode::RUSR);
                let mut file = File::from(file.map_err(|errno| failed(errno.into()))?);
                store
                    .read_blob(*size, hash, &mut |chunk| file.write_all(chunk).map_err(&failed))?;
                Ok(())
            }
            Content::HardLink(_) | Content::Fifo => Err(rustix::io::Errno::INVAL),
        };
        created.map_err(|errno| failed(errno.into()))?;
    }

    // Children come first, because a folder's own mode may lock its owner out.
    for (path, entry) in tree.iter().rev() {
        set_mode_and_time(&top, path, entry).map_err(&failed)?;
    }
    Ok(())
}

fn create_top(folder: &Path) -> io::Result<File> {
    DirBuilder::new().mode(0o700).create(folder)?;
    // The folder may have inherited another group, and the bit that passes it on.
    std::os::unix::fs::chown(folder, None, Some(rustix::process::getegid().as_raw()))?;
    std::fs::set_permissions(folder, PermissionsExt::from_mode(0o755))?;
    File::open(folder)
}

fn check_room(top: &File, tree: &Tree, folder: &Path) -> Result<()> {
    let overhead = tree.len() as u64 * BYTES_PER_ENTRY;
    let bytes = manifest::files(tree).fold(overhead, |sum, (size, _)| sum.saturating_add(size));
    if cagekit_link::fits_above_floor(top, bytes).map_err(file_error(folder))? {
        return Ok(());
    }
    Err(Error::exhausted(
        format!(
            "the snapshot's files need {bytes} bytes in {}, and its disk is too full",
            shown(folder)
        ),
        "run `cagekit prune`, or point XDG_CACHE_HOME at another disk",
    ))
}

fn set_mode_and_time(top: &File, path: &[u8], entry: &Entry) -> io::Result<()> {
    let (seconds, nanoseconds) = entry.modified;
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.min(999_999_999).into() };
    let times = Timestamps { last_access: time, last_modification: time };
    fs::utimensat(top, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    if !matches!(entry.content, Content::Link(_)) {
        let mode = Mode::from_raw_mode((entry.mode & STORED_MODE_BITS) as _);
        fs::chmodat(top, path, mode, AtFlags::empty())?;
    }
    Ok(())
}
