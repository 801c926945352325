//! Writes a file with content from the host.
//!
//! Unless it appends, a write that fails or is cancelled changes nothing. The content is collected
//! in a temporary file, and the target is touched only when all of it has arrived.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FallocateFlags, OFlags};
use rustix::io::Errno;

use super::temp_file::TempFile;
use super::{Outbox, Stream, Turn, WriteBudget, open_regular};
use crate::serve::shared_workspace;
use crate::serve::stream::InputStatus;
use crate::wire::Failure;

/// The most symlinks in a row that Linux follows. Opening a longer chain fails with `ELOOP`.
const MAX_SYMLINKS: usize = 40;

pub(in crate::serve) struct Write {
    strategy: Strategy,
    mode: Option<u32>,
    /// Whether the content counts against the limit that a watch keeps.
    is_watched: bool,
}

/// How the content reaches its file.
enum Strategy {
    Append(File),
    Create { temp: TempFile, path: PathBuf },
    Replace { temp: TempFile, path: PathBuf, old: File },
}

impl Write {
    pub(super) fn open(
        path: &Path,
        append: bool,
        mode: Option<u32>,
        mut budget: WriteBudget<'_>,
    ) -> Result<Self, Failure> {
        let is_watched = budget.applies_to(path);
        if is_watched {
            budget.admit_entry(0)?;
        }

        let flags = if append { OFlags::WRONLY | OFlags::APPEND } else { OFlags::WRONLY };
        let opened = if append { open_for_writing(path, flags) } else { open_to_replace(path) };
        let old = match opened {
            Err(failure) if failure == Errno::NOENT.into() => None,
            opened => Some(opened?),
        };

        if old.is_none() {
            if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
                return Err(Errno::ISDIR.into());
            }
            fs::create_dir_all(folder_of(path))?;
        }

        let strategy = match old {
            Some(old) if append => Strategy::Append(old),
            None if append => Strategy::Append(open_for_writing(path, flags | OFlags::CREATE)?),
            None => {
                let path = follow_links(path);
                Strategy::Create { temp: TempFile::new(folder_of(&path), 0o666)?, path }
            }
            Some(old) => {
                let path = follow_links(path);
                // A writable file may be in a read-only folder.
                let temp = match TempFile::new(folder_of(&path), 0o600) {
                    Err(Errno::ROFS | Errno::ACCESS) => {
                        TempFile::new(&std::env::temp_dir(), 0o600)?
                    }
                    result => result?,
                };
                Strategy::Replace { temp, path, old }
            }
        };
        Ok(Self { strategy, mode, is_watched })
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
        mut budget: WriteBudget<'_>,
    ) -> Result<Turn, Failure> {
        let (sink, is_unnamed) = match &self.strategy {
            Strategy::Append(file) => (file, false),
            Strategy::Create { temp, .. } | Strategy::Replace { temp, .. } => {
                (&temp.file, !temp.has_name)
            }
        };
        if self.is_watched && stream.has_input() {
            let unseen_bytes = if is_unnamed { sink.metadata()?.len() } else { 0 };
            budget.admit(stream.input_length() as u64, unseen_bytes)?;
        }
        if stream.write_input(outbox, sink)? == InputStatus::Pending {
            return Ok(Turn::Wait);
        }
        self.commit()?;
        Ok(Turn::Finished)
    }

    /// Puts the complete content in place, and sets the file's mode.
    fn commit(&mut self) -> Result<(), Failure> {
        match &mut self.strategy {
            Strategy::Append(file) => set_mode(file, self.mode)?,
            Strategy::Create { temp, path } => {
                set_mode(&temp.file, self.mode)?;
                temp.rename_to(path)?;
            }
            Strategy::Replace { temp, path, old } => {
                let old_metadata = old.metadata()?;
                let new_metadata = temp.file.metadata()?;
                set_mode(&temp.file, self.mode.or(Some(old_metadata.mode())))?;

                // A rename would separate the file from its other hard links, or change its owner.
                // It also fails on a mount point. In those cases, overwrite in place.
                let has_same_owner = old_metadata.uid() == new_metadata.uid()
                    && old_metadata.gid() == new_metadata.gid();
                let can_rename = old_metadata.nlink() <= 1 && has_same_owner;
                if can_rename && temp.rename_to(path).is_ok() {
                    return Ok(());
                }
                if rustix::fs::fcntl_getfl(&*old)?.contains(OFlags::PATH) {
                    *old = open_for_writing(path, OFlags::WRONLY)?;
                }
                overwrite(old, &mut temp.file, new_metadata.len())?;
                set_mode(old, self.mode)?;
            }
        }
        Ok(())
    }
}

/// Opens a file whose content is to be replaced. A file in a shared workspace is opened only as a
/// path, because opening it for writing would copy the old content.
fn open_to_replace(path: &Path) -> Result<File, Failure> {
    if shared_workspace::exists()
        && let Ok((file, _)) = open_regular(path, OFlags::PATH)
        && shared_workspace::holds(file.as_fd())
        && rustix::fs::access(path, Access::WRITE_OK).is_ok()
    {
        return Ok(file);
    }
    open_for_writing(path, OFlags::WRONLY)
}

/// Opens a regular file, unless it is in procfs or a cgroup file system. Through a symlink, such a
/// file could be the guest's own memory, or a cgroup file that the guest holds open.
fn open_for_writing(path: &Path, flags: OFlags) -> Result<File, Failure> {
    const PROC_SUPER_MAGIC: u64 = 0x9fa0;
    const CGROUP_SUPER_MAGIC: u64 = 0x27_e0eb;
    const CGROUP2_SUPER_MAGIC: u64 = 0x6367_7270;

    let (file, _) = open_regular(path, flags)?;
    match rustix::fs::fstatfs(&file)?.f_type as u64 {
        PROC_SUPER_MAGIC | CGROUP_SUPER_MAGIC | CGROUP2_SUPER_MAGIC => Err(Failure::NotRegularFile),
        _ => Ok(file),
    }
}

/// Follows symlinks at the last component of `path`, and returns where they lead, whether or not a
/// file is there.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path = folder_of(&path).join(target);
    }
    path
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn overwrite(target: &mut File, content: &mut File, length: u64) -> io::Result<()> {
    // Reserve the space first, because running out half-way would leave a mix of old and new
    // content.
    if let Err(errno @ (Errno::NOSPC | Errno::DQUOT)) =
        rustix::fs::fallocate(&*target, FallocateFlags::KEEP_SIZE, 0, length)
    {
        return Err(errno.into());
    }

    content.rewind()?;
    io::copy(content, target)?;
    target.set_len(length)
}

fn set_mode(file: &File, mode: Option<u32>) -> io::Result<()> {
    if let Some(mode) = mode {
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
    }
    Ok(())
}
