//! The format in which a folder travels over a lane.
//!
//! An archive is a sequence of [`Record`]s. Each record is written as its length (a little-endian
//! `u32`) and then its encoding. A file's content follows its record directly. A folder's record
//! comes before the records of its contents.
//!
//! An archive can also have several folders, each of which is a [`Part`].

#![allow(missing_docs, reason = "plain fields are named for what they hold")]

use serde::{Deserialize, Serialize};

/// The largest encoded record, which is enough for a path and a symlink's target.
pub const MAX_RECORD_BYTES: usize = 16 * 1024;

/// The one set-id bit that an archive of parts keeps, and only on a folder of root's system. It
/// makes new entries inherit the folder's group.
pub const SET_GID_BIT: u32 = 0o2000;

/// Seconds and nanoseconds since 1970.
pub type Time = (i64, u32);

/// One entry or instruction of an archive.
///
/// ```
/// use cagekit_guest::wire::{self, archive::Record};
///
/// let record = Record::Remove(b"build".to_vec());
/// let mut bytes = Vec::new();
/// record.append_to(&mut bytes);
///
/// let (length, encoding) = bytes.split_at(4);
/// assert_eq!(length, (encoding.len() as u32).to_le_bytes());
/// assert_eq!(wire::decode(encoding), Ok(record));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Item(Item),
    /// Removes a path and all below it. The guest sends it only in a part that is a difference.
    Remove(Vec<u8>),
    /// The last record. An archive without it is incomplete, and has no effect. The time is when
    /// the sender began to walk the folder.
    End(Time),
    /// The guest has skipped this path and everything below it.
    Skipped(Vec<u8>),
    /// The first record of a restore. If a command has taken away the owner's permissions on the
    /// workspace, the guest gives them back.
    Reset,
    /// A name that the next `Prune` keeps.
    Keep(Vec<u8>),
    /// Removes every entry of this folder that no `Keep` has named since the last `Prune`. An empty
    /// path means the archive's root.
    Prune(Vec<u8>),
    /// Begins an archive of parts that the host sends. The encoding of the list of [`Part`]s
    /// follows, in these pieces, and an empty piece ends it.
    Parts(Vec<u8>),
    /// In an archive of parts, the owner of the item that follows.
    Owner(Owner),
    /// In an archive of parts, an entry that is to stay as it is, with everything below it.
    Unchanged(Vec<u8>),
}

/// One folder of an archive that has several.
///
/// The folder is an item whose path is `name`, and its contents are below that. Each entry of each
/// folder in the archive is there too, as an item or as [`Record::Unchanged`]. So applying the
/// archive removes every other entry of those folders, and replaces an entry of any type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    /// The folder's absolute path, or `.` for the workspace.
    pub path: Vec<u8>,
    /// Whether the entries that are still the image's are sent as unchanged. The folder must be on
    /// root's writable system.
    pub only_changes: bool,
    /// Whether the part has only what differs from the snapshot that the workspace shares. An entry
    /// that the archive does not name then stays, and a [`Record::Remove`] names each that is to go.
    pub is_difference: bool,
    /// Whether the sandbox is closed if applying the archive fails. What an item replaces is then
    /// removed at once, since keeping a shared file aside would copy it.
    pub needs_no_undo: bool,
    /// Relative paths that are sent as unchanged, and that applying an archive leaves alone. The
    /// guest adds the other parts, and for `/` every mount point.
    pub skip: Vec<Vec<u8>>,
    /// If there are any, only these relative paths are sent, with what is below and above them. The
    /// rest is sent as unchanged.
    pub only: Vec<Vec<u8>>,
}

/// The user and the group that own an entry, by their ids inside the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// A file, folder or link in an archive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// The path relative to the archive's root. The root itself has no item.
    pub path: Vec<u8>,
    pub kind: Kind,
    pub mode: u32,
    pub modified: Time,
}

/// The type of an [`Item`], with the data that only that type has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    File {
        size: u64,
        /// Whether `size` bytes of content follow the record.
        has_content: bool,
        version: Version,
    },
    /// A symlink with this target.
    Link(Vec<u8>),
    /// Another name for the file at this path, which came earlier in the archive.
    HardLink(Vec<u8>),
    Fifo,
}

/// Identifies one state of a file. A file whose version is unchanged has not been written to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub device: u64,
    pub inode: u64,
    /// The file's `ctime`.
    pub changed: Time,
}

/// A request for an archive: which folder to send, and how much of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackRequest {
    pub path: Vec<u8>,
    /// Relative paths to leave out.
    pub skip_paths: Vec<String>,
    /// Names to leave out at any depth.
    pub skip_names: Vec<String>,
    /// Leaves out the content of files that last changed before this.
    pub contents_since: Option<Time>,
    /// Leaves out the content of files that are larger than this many bytes.
    pub max_content_bytes: u64,
    /// Packs for a search rather than for an exact copy. The guest then:
    ///
    /// - skips what cannot be read, instead of failing;
    /// - changes no mode to make an entry readable;
    /// - sends each hard link as a separate file;
    /// - does not scan for files that are mapped shared and writable, which otherwise always count
    ///   as changed;
    /// - counts `path` towards the length limit of each item's path, so that other file calls can
    ///   accept every path that is reported.
    pub lenient: bool,
    /// Looks only at the items that the host sends on the input lane, instead of walking the
    /// folder. The guest answers [`Record::Skipped`] for an item that is missing or certainly
    /// differs.
    pub only_requested_items: bool,
    /// If there are any, the archive has these folders, and `path` must be `/`.
    pub parts: Vec<Part>,
}

impl Record {
    /// Appends the record's length and encoding to `out`.
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let bytes = super::encode(self);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend(bytes);
    }
}
