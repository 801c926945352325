//! Copies a file or a folder of the sandbox's to the host.
//!
//! The sandbox chose every name and link, and may have chosen those in the destination too. All is
//! written through handles that follow no link, and a link in the way is replaced.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::host::{Draft, EntryKind, Folder};
use cagekit_core::policy::{DownloadGuard, MountPurpose, ResolvedPolicy, Verdict};
use cagekit_core::text::quoted;
use cagekit_core::{Error, FileKind, PackOptions, ReadOptions, Result, Sandbox};
use rustix::fs::AtFlags;

use crate::archive::{self, Item, Kind, Reader, host_error};
use crate::sandbox::LinkedSandbox;
use crate::transfer::{follow, usual_path};

/// The most that is held of a file whose content is looked at before it is written.
const MAX_HELD_BYTES: usize = 1 << 20;
/// The most that is held of all the files that are written last.
const MAX_LATE_BYTES: usize = 16 << 20;

/// Returns the paths that the guards left out, from the top of the folder.
pub(crate) async fn download(
    sandbox: &LinkedSandbox,
    path: &str,
    destination: &Path,
) -> Result<Vec<PathBuf>> {
    let inside = usual_path(sandbox, path);
    let covers = covers(&sandbox.policy);
    if covers.iter().any(|cover| inside.starts_with(cover)) {
        let cause = format!("{} is hidden, and the sandbox has only its empty cover", quoted(path));
        return Err(Error::policy_denied(cause, "use the host's own copy"));
    }
    if sandbox.stat(path, true).await?.kind != FileKind::Directory {
        return download_file(sandbox, path, &inside, destination).await.map(|()| Vec::new());
    }
    let mut options = PackOptions::default();
    options.most_bytes = sandbox.most_download;
    // An empty cover must not take the place of the real file.
    let below = covers.iter().filter_map(|cover| cover.strip_prefix(&inside).ok());
    options.skip = below.map(|cover| cover.to_string_lossy().into_owned()).collect();
    let (policy, destination) = (Arc::clone(&sandbox.policy), destination.to_owned());
    let unpack =
        move |reader: &mut _| Unpacker::new(&policy, &destination, &inside)?.unpack(reader);
    archive::read(sandbox, path, options, unpack).await
}

fn covers(policy: &ResolvedPolicy) -> Vec<&Path> {
    let covers = policy.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Hidden);
    covers.map(|cover| Path::new(&cover.target)).collect()
}

async fn download_file(
    sandbox: &LinkedSandbox,
    path: &str,
    inside: &Path,
    destination: &Path,
) -> Result<()> {
    let failed = |error| host_error(destination, &error);
    let destination = std::path::absolute(destination).map_err(failed)?;
    let (Some(parent), Some(name)) = (destination.parent(), destination.file_name()) else {
        return Err(failed(rustix::io::Errno::ISDIR.into()));
    };
    // The file takes a link's place, but a caller who names a planted link has been misled.
    follow(&sandbox.policy, "the destination", &destination)?;
    let parent = follow(&sandbox.policy, "the destination", parent)?.real;
    DownloadGuard::new(&sandbox.policy, &parent, inside.parent().unwrap_or(inside))?
        .check_file(name)?;

    let found = sandbox.stat(path, true).await?;
    let folder = Folder::create(&parent).map_err(failed)?;
    let mode = allowed_mode(&folder, name, found.mode).map_err(failed)?;
    let draft = Draft::new(folder).map_err(failed)?;
    let mut file = tokio::fs::File::from_std(draft.file().try_clone().map_err(failed)?);
    let mut options = ReadOptions::default();
    options.refuse_over = Some(sandbox.most_download);
    sandbox.read_file(path, options, &mut file).await?;
    set_facts(&file.into_std().await, mode, found.modified).map_err(failed)?;
    draft.publish(name).map_err(failed)
}

/// Others on the host get no right to write, and none that they lacked on the file that is
/// replaced. No special bit is set.
fn allowed_mode(folder: &Folder, name: &OsStr, wanted: u32) -> io::Result<u32> {
    let Some(existing) = folder.status_of(name)? else { return Ok(wanted & 0o755) };
    let mut allowed = 0o700;
    for class in [0o050, 0o005] {
        // Who may read the old file may also run the new one.
        if u32::from(existing.st_mode) & class != 0 {
            allowed |= class;
        }
    }
    Ok(wanted & allowed)
}

fn set_facts(file: &File, mode: u32, modified: std::time::SystemTime) -> io::Result<()> {
    file.set_modified(modified)?;
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Writes an archive's items below a host folder.
struct Unpacker {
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
    fn new(policy: &ResolvedPolicy, destination: &Path, inside: &Path) -> Result<Self> {
        let real = follow(policy, "the destination", destination)?.real;
        Ok(Self {
            guard: DownloadGuard::new(policy, &real, inside)?,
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

    fn unpack(mut self, reader: &mut Reader) -> Result<Vec<PathBuf>> {
        while let Some(item) = reader.next_item()? {
            self.take(item, reader)?;
        }
        for (item, content) in std::mem::take(&mut self.late_files) {
            if self.guard.allows_head(as_path(&item.path))? {
                self.write_whole(&item, &content)?;
            } else {
                self.leave_out(item);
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
            self.left_out_folders.extend((item.kind == Kind::Folder).then_some(item.path));
            return Ok(());
        }
        let kind = match item.kind {
            Kind::Fifo => return Ok(()),
            Kind::Folder => EntryKind::Folder,
            Kind::Link(_) => EntryKind::Link,
            Kind::File { .. } => EntryKind::File,
            // Its content has gone by already, so it cannot be looked at as a file's can.
            Kind::HardLink(_) => EntryKind::Other,
        };
        match self.guard.judge(as_path(&item.path), kind)? {
            Verdict::LeaveOut => self.leave_out(item),
            Verdict::Write => self.write(item, reader)?,
            Verdict::WriteHarmlessConfig => {
                let (config, is_whole) = DownloadGuard::harmless_config(&self.hold(&item, reader)?);
                self.write_whole(&item, &config)?;
                if !is_whole {
                    self.leave_out(item);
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

    fn leave_out(&mut self, item: Item) {
        self.left_out.push(as_path(&item.path).to_owned());
        if item.kind == Kind::Folder {
            self.left_out_folders.insert(item.path);
        }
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
