//! Tells, without starting git, that a path is certainly not tracked. Most hidden files are not.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;

use cagekit_core::Result;
use cagekit_core::host::{self, EntryKind, Folder};
use memchr::memmem;

/// A larger index is not searched.
const MAX_BYTES: u64 = 64 << 20;

/// The starts of the versions that spell every path out. Version 4 abbreviates them.
const PLAIN_VERSIONS: [&[u8]; 2] = [b"DIRC\0\0\0\x02", b"DIRC\0\0\0\x03"];

/// A repository's index. A sandbox could have written it, and can only cause git to be asked.
pub(super) enum Index {
    Plain(Vec<u8>),
    Unknown,
}

impl Index {
    pub(super) fn read(git_dir: &Path) -> Result<Self> {
        let read = host::unless_short(Self::try_read(git_dir));
        Ok(read
            .map_err(|error| host::cannot_read("the index in", git_dir, &error))?
            .unwrap_or(Self::Unknown))
    }

    fn try_read(git_dir: &Path) -> io::Result<Self> {
        let folder = Folder::open(git_dir)?;
        // With anything else there, git has no index that it could commit from.
        if folder
            .kind_of(OsStr::new("index"))?
            .is_none_or(|kind| !matches!(kind, EntryKind::File | EntryKind::Link))
        {
            return Ok(Self::Plain(Vec::new()));
        }
        let file = folder.file(OsStr::new("index"))?;
        // A split index keeps most of its paths in another file.
        for entry in folder.entries()? {
            if entry?.name.as_encoded_bytes().starts_with(b"sharedindex.") {
                return Ok(Self::Unknown);
            }
        }
        let size = file.metadata()?.len();
        if size > MAX_BYTES {
            return Ok(Self::Unknown);
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        if !bytes.starts_with(b"DIRC") {
            return Ok(Self::Plain(Vec::new()));
        }
        let is_plain = PLAIN_VERSIONS.iter().any(|start| bytes.starts_with(start));
        Ok(if is_plain { Self::Plain(bytes) } else { Self::Unknown })
    }

    /// Whether a path, or one below it, may be in the index.
    pub(super) fn may_have(&self, path: &Path) -> bool {
        let Self::Plain(bytes) = self else { return true };
        let path = path.as_os_str().as_encoded_bytes();
        memmem::find_iter(bytes, path)
            .any(|at| matches!(bytes.get(at + path.len()), Some(b'\0' | b'/')))
    }
}
