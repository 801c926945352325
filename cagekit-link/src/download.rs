//! Copies a file or a folder of the sandbox's to the host.
//!
//! The sandbox chose every name and link, and may have chosen those in the destination too. All is
//! written through a handle that no link leads out of, and a link in the way is replaced.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cagekit_core::{FileKind, PackOptions, ReadOptions, Result, Sandbox};
use cap_std::fs::{Dir, OpenOptions};

use crate::archive::{self, Item, Kind, Reader, host_error};

pub(crate) async fn download(
    sandbox: &dyn Sandbox,
    path: &str,
    destination: &Path,
    most_bytes: u64,
    hidden: &[String],
) -> Result<()> {
    let found = sandbox.stat(path, true).await?;
    let failed = |error| host_error(destination, &error);
    if found.kind == FileKind::Directory {
        let (destination, mut options) = (destination.to_owned(), PackOptions::default());
        options.most_bytes = most_bytes;
        // An empty cover must not take the place of the real file.
        let folder = Path::new(sandbox.workdir()).join(path);
        let inside = hidden.iter().filter_map(|cover| Path::new(cover).strip_prefix(&folder).ok());
        options.skip = inside.map(|cover| cover.to_string_lossy().into_owned()).collect();
        return archive::read(sandbox, path, options, move |reader| unpack(reader, &destination))
            .await;
    }
    let folder = std::path::absolute(destination).map_err(failed)?.with_file_name("");
    std::fs::create_dir_all(&folder).map_err(failed)?;
    let (draft, draft_path) = tempfile::NamedTempFile::new_in(folder).map_err(failed)?.into_parts();
    let (mut draft, mut options) = (tokio::fs::File::from_std(draft), ReadOptions::default());
    options.refuse_over = Some(most_bytes);
    sandbox.read_file(path, options, &mut draft).await?;
    set_facts(&draft.into_std().await, found.mode, found.modified).map_err(failed)?;
    draft_path.persist(destination).map_err(|error| failed(error.error))
}

/// Others on the host get no right to write, and no special bit is set.
fn set_facts(file: &std::fs::File, mode: u32, modified: std::time::SystemTime) -> io::Result<()> {
    file.set_modified(modified)?;
    file.set_permissions(PermissionsExt::from_mode(mode & 0o755))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn unpack(reader: &mut Reader, destination: &Path) -> Result<()> {
    let top = std::fs::create_dir_all(destination)
        .and_then(|()| Dir::open_ambient_dir(destination, cap_std::ambient_authority()))
        .map_err(|error| host_error(destination, &error))?;
    let failed = |item: &Item, error| host_error(&destination.join(as_path(&item.path)), &error);
    let (mut folders, mut files) = (Vec::new(), HashSet::new());
    while let Some(item) = reader.next_item()? {
        // It could name a file that was in the destination, and that the sandbox may not read.
        if matches!(&item.kind, Kind::HardLink(first) if !files.contains(first)) {
            return Err(failed(
                &item,
                io::Error::other("it is a hard link to a file that was not sent"),
            ));
        }
        if let Some(mut file) = make(&top, &item).map_err(|error| failed(&item, error))? {
            reader.read_content(|piece| {
                file.write_all(piece).map_err(|error| failed(&item, error))
            })?;
            let modified = archive::system_time(item.modified);
            set_facts(&file, item.mode, modified).map_err(|error| failed(&item, error))?;
            files.insert(item.path);
        } else if item.kind == Kind::Folder {
            folders.push(item);
        }
    }
    for item in folders.iter().rev() {
        // The caller must be able to remove it again.
        let (mode, modified) = (item.mode | 0o700, archive::system_time(item.modified));
        let folder = top.open(as_path(&item.path)).map(cap_std::fs::File::into_std);
        folder
            .and_then(|folder| set_facts(&folder, mode, modified))
            .map_err(|e| failed(item, e))?;
    }
    Ok(())
}

/// Gives the file to fill, if it is one. A FIFO is left out.
fn make(top: &Dir, item: &Item) -> io::Result<Option<std::fs::File>> {
    let path = as_path(&item.path);
    match top.symlink_metadata(path) {
        _ if item.kind == Kind::Fifo => return Ok(None),
        Ok(there) if there.is_dir() && item.kind == Kind::Folder => return Ok(None),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        // This fails for a folder, which is never replaced.
        _ => top.remove_file(path)?,
    }
    match &item.kind {
        Kind::Folder => top.create_dir(path)?,
        Kind::Link(target) => top.symlink_contents(as_path(target), path)?,
        Kind::HardLink(first) => top.hard_link(as_path(first), top, path)?,
        _ => {
            return Ok(Some(
                top.open_with(path, OpenOptions::new().write(true).create_new(true))?.into_std(),
            ));
        }
    }
    Ok(None)
}
