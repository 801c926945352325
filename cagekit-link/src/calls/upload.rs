//! Copies a file or a folder of the host's into the sandbox.
//!
//! A sandbox may be writing to the source. All is read through handles that follow no link.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::host::{Entry, EntryKind, Folder};
use cagekit_core::policy::UploadGuard;
use cagekit_core::{Error, Result, path_bytes};
use rustix::io::Errno;

use crate::archive::{self, Item, Kind, Version, Writer, host_error};
use crate::calls::sandbox::LinkedSandbox;
use crate::calls::git_checkout::check_out_missing;
use crate::calls::host_path::follow;

pub(crate) async fn upload(sandbox: &LinkedSandbox, written: &Path, path: &str) -> Result<()> {
    let source = follow(&sandbox.policy, "the source", written)?;
    if source.file_type.is_none() {
        return Err(host_error(written, &Errno::NOENT.into()));
    }
    let (policy, inside) = (Arc::clone(&sandbox.policy), sandbox.link.paths.usual(path)?);
    if source.is_dir() {
        let (sender, left_out) = std::sync::mpsc::channel();
        let add_all = move |writer: &mut Writer| {
            let guard = UploadGuard::new(&policy, &source, &inside)?;
            add_folder(&source.real, &guard, writer)?;
            let _ = sender.send(guard.left_out_of_repositories(&source.real));
            Ok(())
        };
        archive::write(sandbox, path, add_all).await?;
        let top = Path::new(".").join(OsString::from_vec(sandbox.link.paths.real(path)?));
        let missing = left_out.try_iter().flatten().map(|below| top.join(below));
        let missing = Vec::from_iter(missing.filter_map(|path| path.to_str().map(str::to_owned)));
        return check_out_missing(sandbox, &missing).await;
    }
    let path = sandbox.link.paths.expanded(path);
    let (folder, name) = path.rsplit_once('/').unwrap_or((".", &path));
    let name = path_bytes(name)?;
    if !archive::is_plain(&name) || !source.is_file() {
        let cause = "the source is not a folder, or a regular file with a name to take inside";
        return Err(Error::invalid_argument(cause, "give the file's whole new path"));
    }
    UploadGuard::new(&policy, &source, &inside)?;
    let name = PathBuf::from(OsString::from_vec(name));
    let add_one = move |writer: &mut Writer| {
        let failed = |error: Failure| error.at(&source.real);
        let (folder, own_name) = Folder::holding(&source.real).map_err(|it| failed(it.into()))?;
        add_file(&folder, own_name, &name, writer).map_err(failed)
    };
    archive::write(sandbox, if folder.is_empty() { "/" } else { folder }, add_one).await
}

enum Failure {
    Host(io::Error),
    Sandbox(Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Host(error)
    }
}

impl Failure {
    fn at(self, path: &Path) -> Error {
        match self {
            Self::Host(error) => host_error(path, &error),
            Self::Sandbox(error) => error,
        }
    }
}

/// FIFOs, sockets and devices are left out.
fn add_folder(source: &Path, guard: &UploadGuard, writer: &mut Writer) -> Result<()> {
    let top = Folder::open(source).map_err(|error| host_error(source, &error))?;
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let unreadable = |error| host_error(&source.join(&relative), &error);
        let folder = top.folder(&relative).map_err(unreadable)?;
        for entry in folder.entries().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = relative.join(&entry.name);
            if guard.leaves_out(&source.join(&path)) {
                continue;
            }
            let added = match entry.kind {
                EntryKind::File => add_file(&folder, &entry.name, &path, writer),
                EntryKind::Folder | EntryKind::Link => add_other(&folder, &entry, &path, writer),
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

/// Adds a folder without its content, or a link.
fn add_other(
    folder: &Folder,
    entry: &Entry,
    path: &Path,
    writer: &mut Writer,
) -> std::result::Result<(), Failure> {
    let status = folder.status_of(&entry.name)?.ok_or(io::Error::from(Errno::NOENT))?;
    let kind = if entry.kind == EntryKind::Link {
        Kind::Link(folder.read_link(&entry.name)?.into_os_string().into_vec())
    } else {
        Kind::Folder
    };
    #[allow(clippy::useless_conversion, reason = "the fields' types differ between systems")]
    let (mode, modified) =
        (status.st_mode.into(), (status.st_mtime.into(), status.st_mtime_nsec as u32));
    let item = Item { path: path.as_os_str().as_bytes().to_vec(), kind, mode, modified };
    writer.item(item).map_err(Failure::Sandbox)
}

fn add_file(
    folder: &Folder,
    name: &OsStr,
    path: &Path,
    writer: &mut Writer,
) -> std::result::Result<(), Failure> {
    let mut file = folder.file(name)?;
    let found = file.metadata()?;
    let item = Item {
        path: path.as_os_str().as_bytes().to_vec(),
        kind: Kind::File { size: found.len(), has_content: true, version: Version::default() },
        mode: found.mode(),
        modified: (found.mtime(), found.mtime_nsec() as u32),
    };
    writer.item(item).map_err(Failure::Sandbox)?;
    let mut left = found.len();
    let mut piece = vec![0; left.min(128 * 1024) as usize];
    while left > 0 {
        piece.truncate(left.min(piece.len() as u64) as usize);
        file.read_exact(&mut piece)?;
        writer.content(&piece).map_err(Failure::Sandbox)?;
        left -= piece.len() as u64;
    }
    Ok(())
}
