//! Writes a file from the host. Unless it appends, a write that fails or is cancelled changes
//! nothing: the content gathers in a draft, and the file is touched only when all of it is there.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;

use super::temp_file::Draft;
use super::{Outbox, Port, Turn, open_regular};
use crate::wire::Failure;

const MOST_LINKS: usize = 40;

pub(in crate::serve) struct Write {
    way: Way,
    mode: Option<u32>,
}

enum Way {
    Append(File),
    Create { draft: Draft, path: PathBuf },
    Replace { draft: Draft, path: PathBuf, old: File },
}

impl Write {
    pub(super) fn open(path: &Path, append: bool, mode: Option<u32>) -> Result<Self, Failure> {
        let flags = if append { OFlags::WRONLY | OFlags::APPEND } else { OFlags::WRONLY };
        let old = match open_ordinary(path, flags) {
            Err(missing) if missing == Errno::NOENT.into() => None,
            opened => Some(opened?),
        };
        if old.is_none() {
            if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
                return Err(Errno::ISDIR.into());
            }
            fs::create_dir_all(folder_of(path))?;
        }
        let way = match old {
            Some(old) if append => Way::Append(old),
            None if append => Way::Append(open_ordinary(path, flags | OFlags::CREATE)?),
            None => {
                let path = follow_links(path);
                Way::Create { draft: Draft::new(folder_of(&path), 0o666)?, path }
            }
            Some(old) => {
                let path = follow_links(path);
                // A writable file may lie in a read-only folder.
                let draft = match Draft::new(folder_of(&path), 0o600) {
                    Err(Errno::ROFS | Errno::ACCESS) => Draft::new(&std::env::temp_dir(), 0o600)?,
                    beside => beside?,
                };
                Way::Replace { draft, path, old }
            }
        };
        Ok(Self { way, mode })
    }

    pub(super) fn take_turn(&mut self, port: &mut Port, out: &mut Outbox) -> Result<Turn, Failure> {
        let sink = match &self.way {
            Way::Append(file) => file,
            Way::Create { draft, .. } | Way::Replace { draft, .. } => &draft.file,
        };
        if !port.write_input(out, sink)? {
            return Ok(Turn::Wait);
        }
        self.commit()?;
        Ok(Turn::Finished)
    }

    fn commit(&mut self) -> io::Result<()> {
        match &mut self.way {
            Way::Append(file) => set_mode(file, self.mode),
            Way::Create { draft, path } => {
                set_mode(&draft.file, self.mode)?;
                draft.rename_to(path)
            }
            Way::Replace { draft, path, old } => {
                let (before, after) = (old.metadata()?, draft.file.metadata()?);
                set_mode(&draft.file, self.mode.or(Some(before.mode())))?;
                // A rename would part the file from its other names or its owner, and cannot
                // replace a mount point.
                let is_plain = before.nlink() <= 1
                    && (before.uid(), before.gid()) == (after.uid(), after.gid());
                if is_plain && draft.rename_to(path).is_ok() {
                    return Ok(());
                }
                overwrite(old, &mut draft.file, after.len())?;
                set_mode(old, self.mode)
            }
        }
    }
}

/// Through a link, a regular file may be the guest's own memory or the cgroup that it holds open.
fn open_ordinary(path: &Path, flags: OFlags) -> Result<File, Failure> {
    const PROC: u64 = 0x9fa0;
    const CGROUP: u64 = 0x27_e0eb;
    const CGROUP2: u64 = 0x6367_7270;
    let (file, _) = open_regular(path, flags)?;
    match rustix::fs::fstatfs(&file)?.f_type as u64 {
        PROC | CGROUP | CGROUP2 => Err(Failure::NotRegular),
        _ => Ok(file),
    }
}

/// Where the last name of `path` leads, whether or not a file is there.
fn follow_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(folder_of(path).join(fs::read_link(path).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS).last().unwrap_or_default()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn overwrite(target: &mut File, content: &mut File, length: u64) -> io::Result<()> {
    // Running out of room half-way would leave a mix of old and new.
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
    mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode & 0o777)))
}
