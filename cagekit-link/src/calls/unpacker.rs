//! Writes a downloaded folder to the host.
//!
//! The sandbox chose every name and symlink in the archive, and may also have chosen those that are
//! in the destination already. So everything is written through folder handles that follow no
//! symlink, and a symlink that is in the way is replaced.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cagekit_core::host::{EntryKind, Folder, PendingFile};
use cagekit_core::policy::{DownloadGuard, ResolvedPolicy, Verdict, is_sample_hook};
use cagekit_core::{Error, Result};
use rustix::fs::AtFlags;

use super::archive::{self, Item, Kind, Reader, host_error};
use super::host_path::resolve_host_path;

/// The size limit of a file that is held in memory, to be inspected before it is written.
const MAX_BUFFERED_FILE_BYTES: usize = 1 << 20;
/// The limit on the total size of the files that are held in memory until the end.
const MAX_DEFERRED_BYTES: usize = 16 << 20;

/// The mode to give a downloaded file that is written to `name` in `folder`.
///
/// Other users of the host get no write permission, and no permission that they lacked on the file
/// that is replaced. The set-id and sticky bits are never set.
pub(super) fn allowed_mode(folder: &Folder, name: &OsStr, requested_mode: u32) -> io::Result<u32> {
    let Some(existing) = folder.status_of(name)? else { return Ok(requested_mode & 0o755) };
    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between systems")]
    let old_mode = existing.st_mode as u32;

    let old_read_and_execute = old_mode & 0o055;
    // A user who could read the old file may also execute the new one.
    let execute_for_readers = (old_mode & 0o044) >> 2;
    Ok(requested_mode & (0o700 | old_read_and_execute | execute_for_readers))
}

pub(super) fn set_mode_and_time(file: &File, mode: u32, modified: SystemTime) -> io::Result<()> {
    file.set_modified(modified)?;
    file.set_permissions(PermissionsExt::from_mode(mode))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Writes an archive's items below a host folder, as far as the download guard allows.
pub(crate) struct Unpacker {
    /// The destination as the caller wrote it, for error messages.
    destination: PathBuf,
    /// A handle to the destination.
    root: Folder,
    guard: DownloadGuard,
    /// The paths to report to the caller as left out.
    left_out: Vec<PathBuf>,
    /// The folders that are left out. Everything below them is left out too.
    left_out_folders: HashSet<Vec<u8>>,
    /// The folders that this download made. A folder that existed before keeps its mode.
    new_folders: Vec<Item>,
    /// The files that a hard link may point to: those that this download wrote straight from the
    /// archive. Filtered and deferred files are left out, so that no hard link can reach them.
    written_files: HashSet<Vec<u8>>,
    /// Files named `HEAD`, with their content. One could turn its folder into a git repository, so
    /// the guard judges them when everything else has been written.
    deferred_files: Vec<(Item, Vec<u8>)>,
    deferred_bytes: usize,
}

impl Unpacker {
    /// `policy_path` is the downloaded folder's path inside the sandbox.
    pub(crate) fn new(
        policy: &ResolvedPolicy,
        destination: &Path,
        policy_path: &Path,
    ) -> Result<Self> {
        let real_path = resolve_host_path(policy, "the destination", destination)?.real;
        Ok(Self {
            guard: DownloadGuard::for_folder(policy, &real_path, policy_path)?,
            root: Folder::create(&real_path).map_err(|error| host_error(destination, &error))?,
            destination: destination.to_owned(),
            left_out: Vec::new(),
            left_out_folders: HashSet::new(),
            new_folders: Vec::new(),
            written_files: HashSet::new(),
            deferred_files: Vec::new(),
            deferred_bytes: 0,
        })
    }

    /// Writes the whole archive, and returns the paths that were left out.
    pub(crate) fn unpack(mut self, reader: &mut Reader) -> Result<Vec<PathBuf>> {
        while let Some(item) = reader.next_item()? {
            self.unpack_item(item, reader)?;
        }
        self.write_deferred_files()?;
        self.finish_new_folders()?;
        Ok(self.left_out)
    }

    fn write_deferred_files(&mut self) -> Result<()> {
        for (item, content) in std::mem::take(&mut self.deferred_files) {
            if self.guard.allows_head(as_path(&item.path))? {
                self.write_buffered_file(&item, &content)?;
            } else {
                self.left_out.push(as_path(&item.path).to_owned());
            }
        }
        Ok(())
    }

    /// Gives each new folder its mode and its modification time, children first.
    fn finish_new_folders(&self) -> Result<()> {
        for item in self.new_folders.iter().rev() {
            // The owner keeps full access, so that the caller can remove the folder again.
            let mode = (item.mode & 0o755) | 0o700;
            let modified = archive::system_time(item.modified);
            let handle = self.root.folder(as_path(&item.path)).and_then(|folder| folder.as_file());
            let handle = handle.map_err(self.error_at(item))?;
            set_mode_and_time(&handle, mode, modified).map_err(self.error_at(item))?;
        }
        Ok(())
    }

    /// Asks the guard about one item, and then writes it, defers it or leaves it out.
    fn unpack_item(&mut self, item: Item, reader: &mut Reader) -> Result<()> {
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
            // A hard link's content came earlier in the archive, so it cannot be inspected here.
            Kind::HardLink(_) => EntryKind::Other,
        };

        match self.guard.judge(as_path(&item.path), kind)? {
            Verdict::LeaveOut => self.leave_out(item, reader)?,
            Verdict::Write => self.write(item, reader)?,
            Verdict::WriteHarmlessConfig => {
                let content = self.buffer_content(&item, reader)?;
                let (config, is_complete) = DownloadGuard::harmless_config(&content);
                self.write_buffered_file(&item, &config)?;
                if !is_complete {
                    self.left_out.push(as_path(&item.path).to_owned());
                }
            }
            Verdict::WriteLast => {
                let content = self.buffer_content(&item, reader)?;
                self.deferred_bytes += content.len();
                if self.deferred_bytes > MAX_DEFERRED_BYTES {
                    return Err(self.refusal(&item, "too many files have its name"));
                }
                self.deferred_files.push((item, content));
            }
        }
        Ok(())
    }

    /// Skips an item, and reports it unless nothing is lost, as when the host has an identical
    /// copy.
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
                let existing =
                    self.open_parent(&item.path).and_then(|(folder, name)| folder.read_link(name));
                !existing.is_ok_and(|existing| existing == as_path(target))
            }
            Kind::HardLink(_) => true,
        };
        if is_lost {
            self.left_out.push(as_path(&item.path).to_owned());
        }
        Ok(())
    }

    /// Whether the host's file at `path` has the same content as the archive's current item.
    fn has_same_file(&self, path: &[u8], size: u64, reader: &mut Reader) -> Result<bool> {
        let Ok(mut existing) = self.open_parent(path).and_then(|(folder, name)| folder.file(name))
        else {
            return Ok(false);
        };
        let mut is_same = existing.metadata().is_ok_and(|metadata| metadata.len() == size);
        let mut existing_chunk = Vec::new();
        reader.read_content(|chunk| {
            existing_chunk.resize(chunk.len(), 0);
            is_same = is_same
                && existing.read_exact(&mut existing_chunk).is_ok()
                && existing_chunk == chunk;
            Ok(())
        })?;
        Ok(is_same)
    }

    /// Reads the current item's content into memory.
    fn buffer_content(&self, item: &Item, reader: &mut Reader) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        reader.read_content(|chunk| {
            content.extend_from_slice(chunk);
            if content.len() > MAX_BUFFERED_FILE_BYTES {
                return Err(self.refusal(item, "git would read it, and it is larger than 1MiB"));
            }
            Ok(())
        })?;
        Ok(content)
    }

    fn write(&mut self, item: Item, reader: &mut Reader) -> Result<()> {
        match &item.kind {
            Kind::Folder => {
                let is_new = self.make_folder(&item).map_err(self.error_at(&item))?;
                if is_new {
                    self.new_folders.push(item);
                }
            }
            Kind::Link(target) => self.make_symlink(&item, target).map_err(self.error_at(&item))?,
            Kind::HardLink(original) if self.written_files.contains(original) => {
                self.make_hard_link(&item, original).map_err(self.error_at(&item))?;
            }
            // Any other hard link could point to a file that was in the destination already, and
            // that the sandbox is not allowed to read.
            Kind::HardLink(_) => {
                return Err(self.refusal(&item, "it is a hard link to a file that was not written"));
            }
            _ => {
                self.write_file(&item, |mut file| {
                    reader.read_content(|chunk| file.write_all(chunk).map_err(self.error_at(&item)))
                })?;
                self.written_files.insert(item.path);
            }
        }
        Ok(())
    }

    fn write_buffered_file(&self, item: &Item, content: &[u8]) -> Result<()> {
        self.write_file(item, |mut file| file.write_all(content).map_err(self.error_at(item)))
    }

    /// Gives a file its name only once it is whole, so that a download that breaks off spoils none.
    fn write_file(&self, item: &Item, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let (folder, name) = self.open_parent(&item.path).map_err(self.error_at(item))?;
        let mode = allowed_mode(&folder, name, item.mode).map_err(self.error_at(item))?;
        let pending = PendingFile::new(folder).map_err(self.error_at(item))?;
        fill(pending.file())?;
        let modified = archive::system_time(item.modified);
        set_mode_and_time(pending.file(), mode, modified).map_err(self.error_at(item))?;
        pending.publish(name).map_err(self.error_at(item))
    }

    /// Makes a folder unless one is there. Returns whether the folder is new.
    fn make_folder(&self, item: &Item) -> io::Result<bool> {
        let (folder, name) = self.open_parent(&item.path)?;
        if folder.kind_of(name)? == Some(EntryKind::Folder) {
            return Ok(false);
        }
        unlink_if_present(&folder, name)?;
        folder.make_folder(name)
    }

    fn make_symlink(&self, item: &Item, target: &[u8]) -> io::Result<()> {
        let (folder, name) = self.open_parent(&item.path)?;
        unlink_if_present(&folder, name)?;
        Ok(rustix::fs::symlinkat(as_path(target), &folder, name)?)
    }

    fn make_hard_link(&self, item: &Item, original: &[u8]) -> io::Result<()> {
        let (original_folder, original_name) = self.open_parent(original)?;
        let (folder, name) = self.open_parent(&item.path)?;
        // Both names share one mode, so that mode must also be allowed for the file that this name
        // replaces.
        let allowed = allowed_mode(&folder, name, 0o755)?;
        if allowed != 0o755 {
            let file = original_folder.file(original_name)?;
            let mode = file.metadata()?.permissions().mode();
            file.set_permissions(PermissionsExt::from_mode(mode & allowed))?;
        }
        unlink_if_present(&folder, name)?;
        Ok(rustix::fs::linkat(&original_folder, original_name, &folder, name, AtFlags::empty())?)
    }

    /// Opens the folder that holds `path`, and returns it with the last name of `path`.
    fn open_parent<'a>(&self, path: &'a [u8]) -> io::Result<(Folder, &'a OsStr)> {
        let folder = self.root.folder(as_path(archive::parent(path)))?;
        Ok((folder, as_path(path).file_name().unwrap_or_default()))
    }

    fn host_path(&self, item: &Item) -> PathBuf {
        self.destination.join(as_path(&item.path))
    }

    /// The error for an item that the download refuses to write.
    fn refusal(&self, item: &Item, reason: &str) -> Error {
        host_error(&self.host_path(item), &io::Error::other(reason))
    }

    /// Returns a function for `map_err` that turns an I/O error into an error about the item.
    fn error_at<'a>(&'a self, item: &'a Item) -> impl Fn(io::Error) -> Error + 'a {
        |error| host_error(&self.host_path(item), &error)
    }
}

/// Removes a file or a symlink that is in the way. Fails for a folder, which is never replaced.
fn unlink_if_present(folder: &Folder, name: &OsStr) -> io::Result<()> {
    match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(rustix::io::Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
