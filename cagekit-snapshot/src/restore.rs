//! Writes the archive that turns one tree into another.

use cagekit_core::Result;
use cagekit_link::archive::{Item, Kind, Version, Writer, parent};

use crate::SnapshotStore;
use crate::manifest::{self, Content, Tree};

fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Files that are already right are left alone, and so are the `mounted` paths and the way to them.
pub(crate) fn write(
    writer: &mut Writer,
    store: &SnapshotStore,
    now: &Tree,
    wanted: &Tree,
    mounted: &[String],
) -> Result<()> {
    let is_mounted = |path: &[u8]| mounted.iter().any(|mount| is_within(path, mount.as_bytes()));
    let holds_a_mount = |path: &[u8]| mounted.iter().any(|mount| is_within(mount.as_bytes(), path));
    let stays_a_folder = |path: &[u8]| {
        path.is_empty()
            || holds_a_mount(path)
            || wanted.get(path).is_some_and(|one| one.content == Content::Folder)
    };
    for (path, entry) in manifest::in_order(wanted).filter(|(path, _)| !is_mounted(path)) {
        let is_folder = |content: &Content| *content == Content::Folder;
        if now.get(path).is_some_and(|there| is_folder(&there.content) != is_folder(&entry.content))
        {
            // This fails for a folder on the way to a mount, which is a mount point itself.
            writer.remove(path.clone())?;
        }
        let kind = match &entry.content {
            // This opens a read-only folder for what is to change in it.
            Content::Folder => Kind::Folder,
            // The file that it names may be new.
            Content::HardLink(first) => Kind::HardLink(first.clone()),
            _ if now.get(path) == Some(entry) => continue,
            Content::File { size, .. } => {
                Kind::File { size: *size, has_content: true, version: Version::default() }
            }
            Content::Link(target) => Kind::Link(target.clone()),
            Content::Fifo => Kind::Fifo,
        };
        writer.item(Item {
            path: path.clone(),
            kind,
            mode: entry.mode,
            modified: entry.modified,
        })?;
        if let Content::File { size, hash } = &entry.content {
            store.get_blob(*size, hash, &mut |piece| writer.content(piece))?;
        }
    }
    let is_extra =
        |path: &&Vec<u8>| !wanted.contains_key(*path) && !is_mounted(path) && !holds_a_mount(path);
    // What is in a folder that goes, goes with it.
    let extra = now.keys().filter(is_extra).filter(|path| stays_a_folder(parent(path)));
    extra.cloned().try_for_each(|path| writer.remove(path))
}
