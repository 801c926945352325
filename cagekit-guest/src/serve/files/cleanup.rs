//! Removes what an archive has replaced or made superfluous, once that archive is whole.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use rustix::fs::Dir;
use rustix::io::{Errno, Result};

use super::{below, root};
use crate::erase::{MAX_PASSES, Removal, Stuck, next_name};

/// Which of a folder's entries are to go.
pub(super) enum Names {
    /// This one, until it has been taken.
    Only(Option<Vec<u8>>),
    AllBut(HashSet<Vec<u8>>),
}

/// It goes on past an entry that is stuck, so that as much as possible is done.
#[derive(Default)]
pub(super) struct Cleanup {
    waiting: Vec<(Vec<u8>, Names)>,
    current: Option<Folder>,
    /// Its path starts at the archive's top.
    pub(super) stuck: Option<Stuck>,
}

struct Folder {
    path: Vec<u8>,
    entries: Dir,
    names: Names,
    passes: u32,
    has_removed: bool,
    /// A full folder in this one, by its name.
    removal: Option<(Vec<u8>, Removal)>,
}

impl Cleanup {
    pub(super) fn add(&mut self, folder: Vec<u8>, names: Names) {
        self.waiting.push((folder, names));
    }

    /// Deals with one entry. Returns whether there is more.
    pub(super) fn step(&mut self, root: &OwnedFd) -> bool {
        let done = match &mut self.current {
            Some(folder) => match folder.step() {
                Some(done) => done,
                None => {
                    self.current = None;
                    Ok(())
                }
            },
            None => match self.waiting.pop() {
                Some((path, names)) => self.enter(root, path, names),
                None => return false,
            },
        };
        if let Err(stuck) = done
            && stuck.errno != Errno::NOENT
        {
            self.stuck.get_or_insert(stuck);
        }
        true
    }

    fn enter(
        &mut self,
        root: &OwnedFd,
        path: Vec<u8>,
        names: Names,
    ) -> std::result::Result<(), Stuck> {
        let entries = match root::read_folder(root, &path) {
            Ok(entries) => entries,
            Err(errno) => return Err(Stuck { errno, path }),
        };
        self.current =
            Some(Folder { path, entries, names, passes: 1, has_removed: false, removal: None });
        Ok(())
    }
}

impl Folder {
    /// Gives nothing once the folder is done.
    fn step(&mut self) -> Option<std::result::Result<(), Stuck>> {
        if let Some((name, removal)) = &mut self.removal {
            let Some(removed) = removal.step(self.entries.fd().ok()?) else { return Some(Ok(())) };
            let folder = below(&self.path, name);
            self.removal = None;
            self.has_removed |= removed.is_ok();
            return Some(removed.map_err(|stuck| Stuck {
                errno: stuck.errno,
                path: if stuck.path.is_empty() { folder } else { below(&folder, &stuck.path) },
            }));
        }
        let name = match self.next_to_go() {
            Ok(name) => name?,
            Err(errno) => return Some(Err(Stuck { errno, path: self.path.clone() })),
        };
        match self.entries.fd().and_then(|folder| Removal::start(folder, &name)) {
            Ok(None) => self.has_removed = true,
            Ok(Some(removal)) => self.removal = Some((name, removal)),
            Err(errno) => return Some(Err(Stuck { errno, path: below(&self.path, &name) })),
        }
        Some(Ok(()))
    }

    fn next_to_go(&mut self) -> Result<Option<Vec<u8>>> {
        let kept = match &mut self.names {
            Names::Only(name) => return Ok(name.take()),
            Names::AllBut(kept) => kept,
        };
        let name = next_extra(&mut self.entries, kept)?;
        if name.is_some() || !self.has_removed || self.passes == MAX_PASSES {
            return Ok(name);
        }
        // Some file systems skip names in a folder that changes while it is read.
        self.passes += 1;
        self.has_removed = false;
        self.entries.rewind();
        next_extra(&mut self.entries, kept)
    }
}

/// The next name in a folder that is not among the `kept` ones.
pub(super) fn next_extra(entries: &mut Dir, kept: &HashSet<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    while let Some(name) = next_name(entries)? {
        if !kept.contains(&name) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
