//! A new host file that appears whole, or not at all.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;

use rustix::fs::AtFlags;

use super::Folder;

/// A file under a name of its own in a [`Folder`]. Dropping it unpublished removes it.
#[derive(Debug)]
pub struct Draft {
    folder: Folder,
    name: OsString,
    file: File,
}

impl Draft {
    /// Makes an empty one, which only its owner can read.
    pub fn new(folder: Folder) -> io::Result<Self> {
        let number = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let name = OsString::from(format!(".cagekit-{number:016x}"));
        let file = folder.create_file(&name)?;
        Ok(Self { folder, name, file })
    }

    /// The file to fill.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives it its name. A file or a link of that name is replaced, and not written through.
    pub fn publish(self, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.folder, &self.name, &self.folder, name)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // After `publish` there is nothing left to remove.
        let _ = rustix::fs::unlinkat(&self.folder, &self.name, AtFlags::empty());
    }
}
