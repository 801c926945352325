//! Copies a file or a folder from the host into the sandbox.
//!
//! A sandbox may be writing to the source at the same time, so everything is read through folder
//! handles that follow no symlink.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::host::{Entry, EntryKind, Folder, HostPath};
use cagekit_core::policy::UploadGuard;
use cagekit_core::{Error, Result, path_bytes};
use rustix::io::Errno;

use super::archive::{self, Item, Kind, Version, Writer, host_error};
use super::git_checkout::check_out_missing;
use super::host_path::resolve_host_path;
use super::transfer::Transfer;

/// How many bytes of a file are read at a time.
const CHUNK_BYTES: u64 = 128 * 1024;

/// Uploads the host's `source_path` to `path` in the sandbox.
pub(crate) async fn upload(transfer: Transfer<'_>, source_path: &Path, path: &str) -> Result<()> {
    let source = resolve_host_path(transfer.policy, "the source", source_path)?;
    if source.file_type.is_none() {
        return Err(host_error(source_path, &Errno::NOENT.into()));
    }
    let policy_path = transfer.paths.policy_path(path)?;
    if source.is_dir() {
        upload_folder(transfer, source, path, policy_path).await
    } else {
        upload_file(transfer, source, path, &policy_path).await
    }
}

async fn upload_folder(
    transfer: Transfer<'_>,
    source: HostPath,
    path: &str,
    policy_path: PathBuf,
) -> Result<()> {
    let policy = Arc::clone(transfer.policy);
    // The channel brings back the hidden files that were left out of git repositories.
    let (sender, left_out) = std::sync::mpsc::channel();
    let write_archive = move |writer: &mut Writer| {
        let guard = UploadGuard::new(&policy, &source, &policy_path)?;
        add_folder(&source.real, &guard, writer)?;
        let _ = sender.send(guard.left_out_of_repositories(&source.real));
        Ok(())
    };
    archive::write(transfer.sandbox, path, write_archive).await?;

    let destination = Path::new(".").join(OsString::from_vec(transfer.paths.real_path(path)?));
    let mut missing = Vec::new();
    for relative in left_out.try_recv().unwrap_or_default() {
        if let Some(path) = destination.join(relative).to_str() {
            missing.push(path.to_owned());
        }
    }
    check_out_missing(transfer.sandbox, &missing).await
}

/// Sends the file as an archive of one item, which is unpacked in the parent of `path`.
async fn upload_file(
    transfer: Transfer<'_>,
    source: HostPath,
    path: &str,
    policy_path: &Path,
) -> Result<()> {
    let path = transfer.paths.expand_home(path);
    let (parent, name) = path.rsplit_once('/').unwrap_or((".", &path));
    let name = path_bytes(name)?;
    if !archive::is_plain(&name) || !source.is_file() {
        let cause = "the source is not a folder, or a regular file with a name to take inside";
        return Err(Error::invalid_argument(cause, "give the file's whole new path"));
    }
    // Making the guard fails if the policy hides the source.
    UploadGuard::new(transfer.policy, &source, policy_path)?;

    let name = PathBuf::from(OsString::from_vec(name));
    let write_archive = move |writer: &mut Writer| {
        let (folder, source_name) =
            Folder::open_parent(&source.real).map_err(|error| host_error(&source.real, &error))?;
        add_file(&folder, source_name, &name, writer).map_err(|error| error.at(&source.real))
    };
    let parent = if parent.is_empty() { "/" } else { parent };
    archive::write(transfer.sandbox, parent, write_archive).await
}

/// A failure to add one entry, on either side of the transfer.
enum AddError {
    Host(io::Error),
    Sandbox(Error),
}

impl From<io::Error> for AddError {
    fn from(error: io::Error) -> Self {
        Self::Host(error)
    }
}

impl AddError {
    /// Converts to the public error. `path` is the host path of the entry.
    fn at(self, path: &Path) -> Error {
        match self {
            Self::Host(error) => host_error(path, &error),
            Self::Sandbox(error) => error,
        }
    }
}

/// Adds everything below `source` to the archive, except FIFOs, sockets, devices and the paths
/// that `guard` leaves out.
fn add_folder(source: &Path, guard: &UploadGuard, writer: &mut Writer) -> Result<()> {
    let root = Folder::open(source).map_err(|error| host_error(source, &error))?;
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let read_error = |error| host_error(&source.join(&relative), &error);
        let folder = root.folder(&relative).map_err(read_error)?;
        for entry in folder.entries().map_err(read_error)? {
            let entry = entry.map_err(read_error)?;
            let path = relative.join(&entry.name);
            if guard.leaves_out(&source.join(&path)) {
                continue;
            }

            let added = match entry.kind {
                EntryKind::File => add_file(&folder, &entry.name, &path, writer),
                EntryKind::Folder | EntryKind::Link => {
                    add_folder_or_symlink(&folder, &entry, &path, writer)
                }
                EntryKind::Other => Ok(()),
            };
            added.map_err(|error| error.at(&source.join(&path)))?;
            if entry.kind == EntryKind::Folder {
                pending.push(path);
            }
        }
    }
    Ok(())
}

/// Adds a symlink, or a folder without its content.
fn add_folder_or_symlink(
    folder: &Folder,
    entry: &Entry,
    path: &Path,
    writer: &mut Writer,
) -> std::result::Result<(), AddError> {
    let status = folder.status_of(&entry.name)?.ok_or(io::Error::from(Errno::NOENT))?;
    let kind = if entry.kind == EntryKind::Link {
        Kind::Link(folder.read_link(&entry.name)?.into_os_string().into_vec())
    } else {
        Kind::Folder
    };
    #[allow(clippy::useless_conversion, reason = "the fields' types differ between systems")]
    let item = Item {
        path: path.as_os_str().as_bytes().to_vec(),
        kind,
        mode: status.st_mode.into(),
        modified: (status.st_mtime.into(), status.st_mtime_nsec as u32),
    };
    writer.item(item).map_err(AddError::Sandbox)
}

fn add_file(
    folder: &Folder,
    name: &OsStr,
    path: &Path,
    writer: &mut Writer,
) -> std::result::Result<(), AddError> {
    let mut file = folder.file(name)?;
    let metadata = file.metadata()?;
    let item = Item {
        path: path.as_os_str().as_bytes().to_vec(),
        kind: Kind::File { size: metadata.len(), has_content: true, version: Version::default() },
        mode: metadata.mode(),
        modified: (metadata.mtime(), metadata.mtime_nsec() as u32),
    };
    writer.item(item).map_err(AddError::Sandbox)?;

    let mut remaining = metadata.len();
    let mut chunk = vec![0; remaining.min(CHUNK_BYTES) as usize];
    while remaining > 0 {
        chunk.truncate(remaining.min(chunk.len() as u64) as usize);
        file.read_exact(&mut chunk)?;
        writer.content(&chunk).map_err(AddError::Sandbox)?;
        remaining -= chunk.len() as u64;
    }
    Ok(())
}
