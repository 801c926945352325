//! Tells, without starting git, that a path is certainly not tracked. Most hidden files are not.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;

use cagekit_core::Result;
use cagekit_core::host::{self, EntryKind, Folder};
use memchr::memmem;

/// A larger index is not searched.
const MAX_INDEX_BYTES: u64 = 64 << 20;

/// The headers of the index versions that store every path in full. Version 4 compresses paths.
const SEARCHABLE_HEADERS: [&[u8]; 2] = [b"DIRC\0\0\0\x02", b"DIRC\0\0\0\x03"];

/// A repository's index file. A sandbox could have written it, so it is only searched for bytes and
/// never parsed. A false match merely means that git is asked about the path.
pub(super) enum Index {
    Searchable(Vec<u8>),
    /// The index cannot be searched, so any path may be in it.
    Unknown,
}

impl Index {
    pub(super) fn read(git_dir: &Path) -> Result<Self> {
        match Self::try_read(git_dir) {
            Ok(index) => Ok(index),
            Err(error) if host::is_shortage(&error) => {
                Err(host::cannot_read("the index in", git_dir, &error))
            }
            Err(_) => Ok(Self::Unknown),
        }
    }

    fn try_read(git_dir: &Path) -> io::Result<Self> {
        let folder = Folder::open(git_dir)?;
        // If `index` is missing or is not a file, git has nothing that it could commit from.
        let kind = folder.kind_of(OsStr::new("index"))?;
        if !matches!(kind, Some(EntryKind::File | EntryKind::Link)) {
            return Ok(Self::Searchable(Vec::new()));
        }
        let file = folder.file(OsStr::new("index"))?;
        // A split index keeps most of its paths in another file.
        for entry in folder.entries()? {
            if entry?.name.as_encoded_bytes().starts_with(b"sharedindex.") {
                return Ok(Self::Unknown);
            }
        }

        let size = file.metadata()?.len();
        if size > MAX_INDEX_BYTES {
            return Ok(Self::Unknown);
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        if !bytes.starts_with(b"DIRC") {
            return Ok(Self::Searchable(Vec::new()));
        }
        let is_searchable = SEARCHABLE_HEADERS.iter().any(|header| bytes.starts_with(header));
        Ok(if is_searchable { Self::Searchable(bytes) } else { Self::Unknown })
    }

    /// Whether a path, or one below it, may be in the index.
    pub(super) fn may_have(&self, path: &Path) -> bool {
        let Self::Searchable(bytes) = self else { return true };
        let path = path.as_os_str().as_encoded_bytes();
        // A path in the index ends with a NUL byte, and a folder's name is followed by a slash.
        memmem::find_iter(bytes, path)
            .any(|offset| matches!(bytes.get(offset + path.len()), Some(b'\0' | b'/')))
    }
}
