//! Copies a file or a folder of the host's into the sandbox.

use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cagekit_core::{Error, Result, Sandbox};
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};

use crate::archive::{self, Item, Kind, Version, Writer, host_error};

pub(crate) async fn upload(sandbox: &dyn Sandbox, source: &Path, path: &str) -> Result<()> {
    let source = source.canonicalize().map_err(|error| host_error(source, &error))?;
    if source.is_dir() {
        return archive::write(sandbox, path, move |writer| add_folder(&source, writer)).await;
    }
    let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
    if !archive::is_plain(name.as_bytes()) || !source.is_file() {
        let cause = "the source is not a folder, or a regular file with a name to take inside";
        return Err(Error::invalid_argument(cause, "give the file's whole new path"));
    }
    let name = PathBuf::from(name);
    let add_file = move |writer: &mut Writer| {
        let top = open(source.parent().unwrap_or(&source))?;
        let own_name = Path::new(source.file_name().unwrap_or_default());
        add(&top, own_name, &name, writer).map(drop).map_err(|error| error.at(&source))
    };
    archive::write(sandbox, if folder.is_empty() { "/" } else { folder }, add_file).await
}

/// A sandbox may be writing to the folder. Through this handle, no link leads out of it.
fn open(folder: &Path) -> Result<Dir> {
    Dir::open_ambient_dir(folder, cap_std::ambient_authority()).map_err(|e| host_error(folder, &e))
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

fn add_folder(source: &Path, writer: &mut Writer) -> Result<()> {
    let top = open(source)?;
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let unreadable = |error| host_error(&source.join(&folder), &error);
        for entry in top.read_dir(Path::new(".").join(&folder)).map_err(unreadable)? {
            let path = folder.join(entry.map_err(unreadable)?.file_name());
            if add(&top, &path, &path, writer).map_err(|error| error.at(&source.join(&path)))? {
                folders.push(path);
            }
        }
    }
    Ok(())
}

/// Returns whether it is a folder. FIFOs, sockets and devices are left out.
fn add(
    top: &Dir,
    path: &Path,
    name: &Path,
    writer: &mut Writer,
) -> std::result::Result<bool, Failure> {
    let found = top.symlink_metadata(path)?;
    let kind = match found.file_type() {
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => {
            Kind::Link(top.read_link_contents(path)?.into_os_string().into_vec())
        }
        kind if kind.is_file() => {
            Kind::File { size: found.len(), has_content: true, version: Version::default() }
        }
        _ => return Ok(false),
    };
    let (name, modified) =
        (name.as_os_str().as_bytes().to_vec(), (found.mtime(), found.mtime_nsec() as u32));
    writer
        .item(Item { path: name, kind, mode: found.mode(), modified })
        .map_err(Failure::Sandbox)?;
    if found.is_file() {
        let never_wait = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let mut file =
            top.open_with(path, OpenOptions::new().read(true).custom_flags(never_wait))?;
        let mut left = found.len();
        let mut piece = vec![0; left.min(128 * 1024) as usize];
        while left > 0 {
            piece.truncate(left.min(piece.len() as u64) as usize);
            file.read_exact(&mut piece)?;
            writer.content(&piece).map_err(Failure::Sandbox)?;
            left -= piece.len() as u64;
        }
    }
    Ok(found.is_dir())
}
