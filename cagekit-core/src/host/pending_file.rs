//! Writes a new host file atomically: it appears complete, or not at all.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;

use rustix::fs::AtFlags;

use super::Folder;

/// A file with a temporary name in a [`Folder`]. It is removed if it is dropped before it is
/// [published](Self::publish).
#[derive(Debug)]
pub struct PendingFile {
    folder: Folder,
    name: OsString,
    file: File,
}

impl PendingFile {
    /// Creates an empty file with a random name, which only its owner can read.
    pub fn new(folder: Folder) -> io::Result<Self> {
        let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let name = OsString::from(format!(".cagekit-{random:016x}"));
        let file = folder.create_file(&name)?;
        Ok(Self { folder, name, file })
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Renames the file to `name`. An existing file or symlink of that name is replaced, and is
    /// never written through.
    pub fn publish(self, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.folder, &self.name, &self.folder, name)?)
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        // After `publish` the temporary name is gone, so this fails harmlessly.
        let _ = rustix::fs::unlinkat(&self.folder, &self.name, AtFlags::empty());
    }
}
