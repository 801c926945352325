//! Writes a sandbox's folder below a folder of the host's.
//!
//! The sandbox chose every name and link, and may have chosen those in the destination too. All is
//! written through handles that follow no link, and a link in the way is replaced.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cagekit_core::host::{EntryKind, Folder};
use cagekit_core::policy::{DownloadGuard, ResolvedPolicy, Verdict, is_sample_hook};
use cagekit_core::{Error, Result};
use rustix::fs::AtFlags;

use crate::archive::{self, Item, Kind, Reader, host_error};
use crate::calls::host_path::follow;

/// The most that is held of a file whose content is looked at before it is written.
const MAX_HELD_BYTES: usize = 1 << 20;
/// The most that is held of all the files that are written last.
const MAX_LATE_BYTES: usize = 16 << 20;

/// Others on the host get no right to write, and none that they lacked on the file that is
/// replaced. No special bit is set.
pub(crate) fn allowed_mode(folder: &Folder, name: &OsStr, wanted: u32) -> io::Result<u32> {
    let Some(existing) = folder.status_of(name)? else { return Ok(wanted & 0o755) };
    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between systems")]
    let had = existing.st_mode as u32;
    // Who may read the old file may also run the new one.
    let may_run = (had & 0o044) >> 2;
    Ok(wanted & (0o700 | had & 0o055 | may_run))
}

pub(crate) fn set_facts(file: &File, mode: u32, modified: std::time::SystemTime) -> io::Result<()> {
    file.set_modified(modified)?;
    file.set_permissions(PermissionsExt::from_mode(mode))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Writes an archive's items below a host folder.
pub(crate) struct Unpacker {
    destination: PathBuf,
    top: Folder,
    guard: DownloadGuard,
    left_out: Vec<PathBuf>,
    /// The folders that are left out, with all those below them.
    left_out_folders: HashSet<Vec<u8>>,
    /// The folders that this download made. One that was there keeps its mode.
    new_folders: Vec<Item>,
    written_files: HashSet<Vec<u8>>,
    late_files: Vec<(Item, Vec<u8>)>,
    late_bytes: usize,
}

impl Unpacker {
    pub(crate) fn new(policy: &ResolvedPolicy, destination: &Path, inside: &Path) -> Result<Self> {
        let real = follow(policy, "the destination", destination)?.real;
        Ok(Self {
            guard: DownloadGuard::for_folder(policy, &real, inside)?,
            top: Folder::create(&real).map_err(|error| host_error(destination, &error))?,
            destination: destination.to_owned(),
            left_out: Vec::new(),
            left_out_folders: HashSet::new(),
            new_folders: Vec::new(),
            written_files: HashSet::new(),
            late_files: Vec::new(),
            late_bytes: 0,
        })
    }

    pub(crate) fn unpack(mut self, reader: &mut Reader) -> Result<Vec<PathBuf>> {
        while let Some(item) = reader.next_item()? {
            self.take(item, reader)?;
        }
        for (item, content) in std::mem::take(&mut self.late_files) {
            if self.guard.allows_head(as_path(&item.path))? {
                self.write_whole(&item, &content)?;
            } else {
                self.left_out.push(as_path(&item.path).to_owned());
            }
        }
        for item in self.new_folders.iter().rev() {
            // The caller must be able to remove it again.
            let (mode, modified) = (item.mode & 0o755 | 0o700, archive::system_time(item.modified));
            let folder = self.top.folder(as_path(&item.path)).and_then(|folder| folder.as_file());
            folder.and_then(|it| set_facts(&it, mode, modified)).map_err(self.failed(item))?;
        }
        Ok(self.left_out)
    }

    fn take(&mut self, item: Item, reader: &mut Reader) -> Result<()> {
        if self.left_out_folders.contains(archive::parent(&item.path)) {
            return self.leave_out(item, reader);
        }
        let kind = match &item.kind {
            Kind::Fifo => return Ok(()),
            Kind::Folder => EntryKind::Folder,
            Kind::Link(target) if !self.guard.allows_link(as_path(target)) => {
                return self.leave_out(item, reader);
            }
            Kind::Link(_) => EntryKind::Link,
            Kind::File { .. } => EntryKind::File,
            // Its content has gone by already, so it cannot be looked at as a file's can.
            Kind::HardLink(_) => EntryKind::Other,
        };
        match self.guard.judge(as_path(&item.path), kind)? {
            Verdict::LeaveOut => self.leave_out(item, reader)?,
            Verdict::Write => self.write(item, reader)?,
            Verdict::WriteHarmlessConfig => {
                let (config, is_whole) = DownloadGuard::harmless_config(&self.hold(&item, reader)?);
                self.write_whole(&item, &config)?;
                if !is_whole {
                    self.left_out.push(as_path(&item.path).to_owned());
                }
            }
            Verdict::WriteLast => {
                let content = self.hold(&item, reader)?;
                self.late_bytes += content.len();
                if self.late_bytes > MAX_LATE_BYTES {
                    return Err(self.failed(&item)(io::Error::other(
                        "too many files have its name",
                    )));
                }
                self.late_files.push((item, content));
            }
        }
        Ok(())
    }

    /// Nothing is lost, and so nothing is listed, if the host has the same already.
    fn leave_out(&mut self, item: Item, reader: &mut Reader) -> Result<()> {
        let is_lost = match &item.kind {
            Kind::Folder => {
                self.left_out_folders.insert(item.path);
                return Ok(());
            }
            Kind::Fifo => false,
            Kind::File { .. } if is_sample_hook(as_path(&item.path)) => false,
            Kind::File { size, .. } => !self.has_same_file(&item.path, *size, reader)?,
            Kind::Link(target) => {
                let own =
                    self.place_of(&item.path).and_then(|(folder, name)| folder.read_link(name));
                !own.is_ok_and(|own| own == as_path(target))
            }
            Kind::HardLink(_) => true,
        };
        self.left_out.extend(is_lost.then(|| as_path(&item.path).to_owned()));
        Ok(())
    }

    fn has_same_file(&self, path: &[u8], size: u64, reader: &mut Reader) -> Result<bool> {
        let Ok(mut own) = self.place_of(path).and_then(|(folder, name)| folder.file(name)) else {
            return Ok(false);
        };
        let mut is_same = own.metadata().is_ok_and(|found| found.len() == size);
        let mut own_piece = Vec::new();
        reader.read_content(|piece| {
            own_piece.resize(piece.len(), 0);
            is_same = is_same && own.read_exact(&mut own_piece).is_ok() && own_piece == piece;
            Ok(())
        })?;
        Ok(is_same)
    }

    fn hold(&self, item: &Item, reader: &mut Reader) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        reader.read_content(|piece| {
            content.extend_from_slice(piece);
            if content.len() > MAX_HELD_BYTES {
                let error = io::Error::other("git would read it, and it is larger than 1MiB");
                return Err(self.failed(item)(error));
            }
            Ok(())
        })?;
        Ok(content)
    }

    fn write(&mut self, item: Item, reader: &mut Reader) -> Result<()> {
        match &item.kind {
            Kind::Folder => {
                if self.make_folder(&item).map_err(self.failed(&item))? {
                    self.new_folders.push(item);
                }
            }
            Kind::Link(target) => self.make_link(&item, target).map_err(self.failed(&item))?,
            Kind::HardLink(first) if self.written_files.contains(first) => {
                self.make_hard_link(&item, first).map_err(self.failed(&item))?;
            }
            // It could name a file that was in the destination, and that the sandbox may not read.
            Kind::HardLink(_) => {
                let error = io::Error::other("it is a hard link to a file that was not written");
                return Err(self.failed(&item)(error));
            }
            _ => {
                let (mut file, mode) = self.make_file(&item).map_err(self.failed(&item))?;
                reader.read_content(|piece| file.write_all(piece).map_err(self.failed(&item)))?;
                let modified = archive::system_time(item.modified);
                set_facts(&file, mode, modified).map_err(self.failed(&item))?;
                self.written_files.insert(item.path);
            }
        }
        Ok(())
    }

    fn write_whole(&self, item: &Item, content: &[u8]) -> Result<()> {
        let written = self.make_file(item).and_then(|(mut file, mode)| {
            file.write_all(content)?;
            set_facts(&file, mode, archive::system_time(item.modified))
        });
        written.map_err(self.failed(item))
    }

    /// Returns whether it is new.
    fn make_folder(&self, item: &Item) -> io::Result<bool> {
        let (folder, name) = self.place_of(&item.path)?;
        if folder.kind_of(name)? == Some(EntryKind::Folder) {
            return Ok(false);
        }
        remove(&folder, name)?;
        folder.make_folder(name)
    }

    /// Gives the file to fill, and the mode that it is to have.
    fn make_file(&self, item: &Item) -> io::Result<(File, u32)> {
        let (folder, name) = self.place_of(&item.path)?;
        let mode = allowed_mode(&folder, name, item.mode)?;
        remove(&folder, name)?;
        Ok((folder.create_file(name)?, mode))
    }

    fn make_link(&self, item: &Item, target: &[u8]) -> io::Result<()> {
        let (folder, name) = self.place_of(&item.path)?;
        remove(&folder, name)?;
        Ok(rustix::fs::symlinkat(as_path(target), &folder, name)?)
    }

    fn make_hard_link(&self, item: &Item, first: &[u8]) -> io::Result<()> {
        let (first_folder, first_name) = self.place_of(first)?;
        let (folder, name) = self.place_of(&item.path)?;
        // The two names have one mode, which must suit the file that is replaced here too.
        let allowed = allowed_mode(&folder, name, 0o755)?;
        if allowed != 0o755 {
            let file = first_folder.file(first_name)?;
            let mode = file.metadata()?.permissions().mode();
            file.set_permissions(PermissionsExt::from_mode(mode & allowed))?;
        }
        remove(&folder, name)?;
        Ok(rustix::fs::linkat(&first_folder, first_name, &folder, name, AtFlags::empty())?)
    }

    fn place_of<'a>(&self, path: &'a [u8]) -> io::Result<(Folder, &'a OsStr)> {
        let folder = self.top.folder(as_path(archive::parent(path)))?;
        Ok((folder, as_path(path).file_name().unwrap_or_default()))
    }

    fn failed<'a>(&'a self, item: &'a Item) -> impl Fn(io::Error) -> Error + 'a {
        |error| host_error(&self.destination.join(as_path(&item.path)), &error)
    }
}

/// This fails for a folder, which is never replaced.
fn remove(folder: &Folder, name: &OsStr) -> io::Result<()> {
    match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(rustix::io::Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
