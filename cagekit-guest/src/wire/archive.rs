//! A folder as a stream. Each record is its length, as a `u32` in little-endian, and its encoding. A
//! file's content follows its record. A folder comes before what is in it.

#![allow(missing_docs, reason = "plain fields are named for what they hold")]

use serde::{Deserialize, Serialize};

/// Room for a path and a link's target.
pub const MAX_RECORD: usize = 16 * 1024;

/// Seconds and nanoseconds since 1970.
pub type Time = (i64, u32);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Item(Item),
    /// Removes a path and all below it. Only the host sends it.
    Remove(Vec<u8>),
    /// Without this, an archive counts for nothing. The time is when its walk began.
    End(Time),
    /// The guest has passed over this path, and all below it.
    LeftOut(Vec<u8>),
    /// The first record of a restore. It opens a workspace that a command has closed.
    Reset,
    /// A name that the next `Prune` spares.
    Keep(Vec<u8>),
    /// Removes every other name in this folder. An empty path is the top.
    Prune(Vec<u8>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Relative to the folder, which has no item of its own.
    pub path: Vec<u8>,
    pub kind: Kind,
    pub mode: u32,
    pub modified: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    File {
        size: u64,
        has_content: bool,
        version: Version,
    },
    Link(Vec<u8>),
    /// A further name for the earlier file at this path.
    HardLink(Vec<u8>),
    Fifo,
}

/// A file whose version is the same has not been written to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub device: u64,
    pub inode: u64,
    pub changed: Time,
}

/// Which folder to send, and how much of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pack {
    pub path: Vec<u8>,
    /// Relative paths to leave out.
    pub skip: Vec<String>,
    /// Names to leave out at any depth.
    pub skip_names: Vec<String>,
    /// Leaves out the content of files that last changed before this.
    pub contents_since: Option<Time>,
    /// Leaves out the content of larger files.
    pub contents_up_to: u64,
    /// Leaves out what cannot be read, and treats each name of a file as a file.
    pub lenient: bool,
    /// Looks only at the items on the input lane, and leaves out each that cannot be the same.
    pub only_asked: bool,
}

impl Record {
    pub fn put(&self, out: &mut Vec<u8>) {
        let bytes = super::encode(self);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend(bytes);
    }
}
