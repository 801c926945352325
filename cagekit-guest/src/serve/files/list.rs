//! Lists a folder, shallowest entries first, following no link below it.

use std::collections::VecDeque;
use std::fs::{DirEntry, ReadDir};
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::{ENTRIES_PER_TURN, Outbox, Port, Turn, as_path, below, describe, root};
use crate::wire::{self, Entry, Failure, Lane, MAX_UNLISTED};

/// More than any one entry takes.
const ENTRY_ROOM: usize = 8 * 1024;

pub(in crate::serve) struct List {
    root: Vec<u8>,
    /// The folder being read, relative to the root.
    folder: Vec<u8>,
    entries: ReadDir,
    queue: VecDeque<Vec<u8>>,
    recursive: bool,
    left: u64,
    /// The first folders of which some entries are missing.
    unlisted: Vec<Vec<u8>>,
}

impl List {
    pub(super) fn open(root: Vec<u8>, recursive: bool, limit: u64) -> Result<Self, Failure> {
        let entries = as_path(&root).read_dir()?;
        root::open(&root)?;
        Ok(Self {
            root,
            folder: Vec::new(),
            entries,
            queue: VecDeque::new(),
            recursive,
            left: limit,
            unlisted: Vec::new(),
        })
    }

    pub(super) fn take_turn(&mut self, port: &mut Port, out: &mut Outbox) -> Turn {
        let mut bytes = Vec::new();
        let mut turn = Turn::Again;
        for _ in 0..ENTRIES_PER_TURN {
            if bytes.len() + ENTRY_ROOM > port.credit(Lane::Output) {
                turn = Turn::Wait;
                break;
            }
            if self.left == 0 || !self.step(&mut bytes) {
                for folder in &self.unlisted {
                    port.send(out, Lane::Errors, &[folder, &b"\0"[..]].concat());
                }
                turn = Turn::Finished;
                break;
            }
        }
        port.send(out, Lane::Output, &bytes);
        turn
    }

    /// Returns whether there is more.
    fn step(&mut self, bytes: &mut Vec<u8>) -> bool {
        let done = match self.entries.next() {
            Some(entry) => entry.and_then(|entry| self.add(&entry, bytes)),
            None => match self.queue.pop_front() {
                Some(folder) => self.enter(folder),
                None => return false,
            },
        };
        // What has vanished meanwhile is not missing.
        if done.is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
            && self.unlisted.len() < MAX_UNLISTED
            && self.unlisted.last() != Some(&self.folder)
        {
            self.unlisted.push(self.folder.clone());
        }
        true
    }

    fn enter(&mut self, folder: Vec<u8>) -> io::Result<()> {
        self.folder = folder;
        self.entries = as_path(&self.root).join(as_path(&self.folder)).read_dir()?;
        Ok(())
    }

    fn add(&mut self, entry: &DirEntry, bytes: &mut Vec<u8>) -> io::Result<()> {
        let path = below(&self.folder, entry.file_name().as_bytes());
        root::check_length(&self.root, &path)?;
        let found = entry.metadata()?;
        if self.recursive && found.is_dir() {
            self.queue.push_back(path.clone());
        }
        bytes.extend(wire::encode(&Entry { path, metadata: describe(&found) }));
        self.left -= 1;
        Ok(())
    }
}
