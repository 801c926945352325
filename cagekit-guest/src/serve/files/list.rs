//! Lists a folder, shallowest entries first, without following any symlink below it.

use std::collections::VecDeque;
use std::fs::{DirEntry, ReadDir};
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::{ENTRIES_PER_TURN, Outbox, Stream, Turn, as_path, join_path, root, to_wire_metadata};
use crate::wire::{self, Entry, Failure, Lane, MAX_INCOMPLETE_FOLDERS};

/// An upper bound on the size of one encoded entry.
const MAX_ENTRY_BYTES: usize = 8 * 1024;

pub(in crate::serve) struct List {
    root: Vec<u8>,
    /// The folder being read, relative to the root.
    folder: Vec<u8>,
    entries: ReadDir,
    pending_folders: VecDeque<Vec<u8>>,
    recursive: bool,
    /// How many more entries may be sent.
    remaining: u64,
    /// The first few folders that could not be listed completely.
    incomplete_folders: Vec<Vec<u8>>,
}

impl List {
    pub(super) fn open(root: Vec<u8>, recursive: bool, limit: u64) -> Result<Self, Failure> {
        let entries = as_path(&root).read_dir()?;
        // The handle is not needed. Opening it fails if the host has deleted the folder, which
        // would otherwise be listed as empty.
        root::open(&root)?;
        Ok(Self {
            root,
            folder: Vec::new(),
            entries,
            pending_folders: VecDeque::new(),
            recursive,
            remaining: limit,
            incomplete_folders: Vec::new(),
        })
    }

    pub(super) fn take_turn(&mut self, stream: &mut Stream, outbox: &mut Outbox) -> Turn {
        let mut bytes = Vec::new();
        let mut turn = Turn::Again;
        for _ in 0..ENTRIES_PER_TURN {
            if bytes.len() + MAX_ENTRY_BYTES > stream.credit(Lane::Output) {
                turn = Turn::Wait;
                break;
            }
            if self.remaining == 0 || !self.step(&mut bytes) {
                for folder in &self.incomplete_folders {
                    stream.send(outbox, Lane::Stderr, &[folder, &b"\0"[..]].concat());
                }
                turn = Turn::Finished;
                break;
            }
        }
        stream.send(outbox, Lane::Output, &bytes);
        turn
    }

    /// Encodes one entry into `bytes`, or enters the next folder. Returns `false` when the listing
    /// is complete.
    fn step(&mut self, bytes: &mut Vec<u8>) -> bool {
        let result = match self.entries.next() {
            Some(entry) => entry.and_then(|entry| self.add_entry(&entry, bytes)),
            None => match self.pending_folders.pop_front() {
                Some(folder) => self.enter(folder),
                None => return false,
            },
        };

        // An entry that has been deleted in the meantime does not make the listing incomplete.
        if result.is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
            && self.incomplete_folders.len() < MAX_INCOMPLETE_FOLDERS
            && self.incomplete_folders.last() != Some(&self.folder)
        {
            self.incomplete_folders.push(self.folder.clone());
        }
        true
    }

    fn enter(&mut self, folder: Vec<u8>) -> io::Result<()> {
        self.folder = folder;
        self.entries = as_path(&self.root).join(as_path(&self.folder)).read_dir()?;
        Ok(())
    }

    fn add_entry(&mut self, entry: &DirEntry, bytes: &mut Vec<u8>) -> io::Result<()> {
        let path = join_path(&self.folder, entry.file_name().as_bytes());
        root::check_length(&self.root, &path)?;
        let metadata = entry.metadata()?;
        if self.recursive && metadata.is_dir() {
            self.pending_folders.push_back(path.clone());
        }

        bytes.extend(wire::encode(&Entry { path, metadata: to_wire_metadata(&metadata) }));
        self.remaining -= 1;
        Ok(())
    }
}
