//! Lists a folder, shallowest entries first, following no link below it.

use std::collections::VecDeque;
use std::fs::ReadDir;
use std::path::PathBuf;

use super::{ENTRIES_PER_TURN, Outbox, Port, Turn, describe};
use crate::wire::{self, Entry, Failure, Lane};

/// More than any one entry takes, even with every byte of its path replaced.
const ENTRY_ROOM: usize = 16 * 1024;

pub(in crate::serve) struct List {
    root: PathBuf,
    /// The folder being read, relative to the root.
    current: (PathBuf, ReadDir),
    queue: VecDeque<PathBuf>,
    recursive: bool,
    left: u64,
}

impl List {
    pub(super) fn open(root: PathBuf, recursive: bool, limit: u64) -> Result<Self, Failure> {
        let current = (PathBuf::new(), root.read_dir()?);
        Ok(Self { root, current, queue: VecDeque::new(), recursive, left: limit })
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
                turn = Turn::Finished;
                break;
            }
        }
        port.send(out, Lane::Output, &bytes);
        turn
    }

    /// Returns whether there is more. What vanishes meanwhile or cannot be read is passed over.
    fn step(&mut self, bytes: &mut Vec<u8>) -> bool {
        let (folder, entries) = &mut self.current;
        let Some(Ok(entry)) = entries.next() else {
            let Some(folder) = self.queue.pop_front() else { return false };
            if let Ok(entries) = self.root.join(&folder).read_dir() {
                self.current = (folder, entries);
            }
            return true;
        };
        if let Ok(found) = entry.metadata() {
            let path = folder.join(entry.file_name());
            let name = path.to_string_lossy().into_owned();
            bytes.extend(wire::encode(&Entry { path: name, metadata: describe(&found) }));
            self.left -= 1;
            if self.recursive && found.is_dir() {
                self.queue.push_back(path);
            }
        }
        true
    }
}
