//! Snapshots as tar files.

use std::collections::btree_map::Entry::Vacant;
use std::ffi::OsStr;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cagekit_core::host::{Draft, Folder, WritableGrants};
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use cagekit_link::archive::{MAX_ITEMS, MAX_NAME_BYTES, is_plain, parent};
use tar::{EntryType, Header};

use crate::blob_writer::BlobWriter;
use crate::manifest::{self, Content, Entry, Manifest, Tree};
use crate::{SnapshotStore, at, flush};

const BLOCK: u64 = 512;

/// Starts the comment that lists, in JSON, the paths that the snapshot's sandbox could not see.
const UNSEEN_MARK: &str = "cagekit-unseen 1 ";
const MAX_COMMENT_BYTES: u64 = 4 << 20;

pub(crate) fn export(store: &SnapshotStore, manifest: &Manifest, path: &Path) -> Result<()> {
    let folder = std::path::absolute(path).map_err(at(path))?.with_file_name("");
    let writable = WritableGrants::of_earlier_sandboxes();
    let folder = writable.follow_for_call("the tar file's folder", &folder, at(path))?;
    let folder = Folder::open(&folder.real).map_err(at(path))?;
    // A folder that may be written to but not read cannot be flushed.
    let readable_folder = folder.as_file().ok();
    let draft = Draft::new(folder).map_err(at(path))?;
    let mut tar = tar::Builder::new(BufWriter::new(draft.file()));
    if !manifest.unseen.is_empty() {
        put_unseen(&mut tar, &manifest.unseen).map_err(at(path))?;
    }
    for (name, entry) in manifest::in_order(&manifest.tree) {
        put_header(&mut tar, name, entry).map_err(at(path))?;
        if let Content::File { size, hash } = &entry.content {
            let out = tar.get_mut();
            store.get_blob(*size, hash, &mut |piece| out.write_all(piece).map_err(at(path)))?;
            out.write_all(&vec![0; (size.next_multiple_of(BLOCK) - size) as usize])
                .map_err(at(path))?;
        }
    }
    tar.into_inner().and_then(|mut out| out.flush()).map_err(at(path))?;
    // The caller may delete the snapshot next, and then this is the only copy.
    draft.file().sync_all().map_err(at(path))?;
    draft.publish(path.file_name().unwrap_or_default()).map_err(at(path))?;
    if let Some(folder) = readable_folder {
        flush::open_folder(&folder).map_err(at(path))?;
    }
    Ok(())
}

/// Without the list, a restore on the host would remove the files that were hidden. It goes in the
/// comment of a global header, which every tar passes over.
fn put_unseen(tar: &mut tar::Builder<impl Write>, unseen: &[String]) -> io::Result<()> {
    let text = format!(" comment={UNSEEN_MARK}{}\n", serde_json::to_string(unseen)?);
    // A record starts with its length, which counts its own digits.
    let mut length = text.len();
    while length != text.len() + length.to_string().len() {
        length += 1;
    }
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::XGlobalHeader);
    header.set_size(length as u64);
    header.set_mode(0o644);
    tar.append_data(&mut header, "pax_global_header", format!("{length}{text}").as_bytes())
}

/// Gives nothing for a global header of another program's.
fn unseen_in(header: &mut tar::Entry<'_, impl Read>) -> io::Result<Vec<String>> {
    let mut records = Vec::new();
    header.take(MAX_COMMENT_BYTES).read_to_end(&mut records)?;
    for record in tar::PaxExtensions::new(&records).map_while(io::Result::ok) {
        if let Some(list) = record.value_bytes().strip_prefix(UNSEEN_MARK.as_bytes()) {
            let paths: Vec<String> = serde_json::from_slice(list)?;
            if !paths.iter().all(|path| is_plain(path.as_bytes())) {
                return Err(io::Error::other("a hidden path leaves the folder"));
            }
            return Ok(paths);
        }
    }
    Ok(Vec::new())
}

/// The content is left to the caller, which has it in pieces.
fn put_header(tar: &mut tar::Builder<impl Write>, name: &[u8], entry: &Entry) -> io::Result<()> {
    let (seconds, nanoseconds) = entry.modified;
    let exact = i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
    let (sign, exact) = (if exact < 0 { "-" } else { "" }, exact.abs());
    let time = format!("{sign}{}.{:09}", exact / 1_000_000_000, exact % 1_000_000_000);
    tar.append_pax_extensions([("mtime", time.as_bytes())])?;

    let (kind, size, target) = match &entry.content {
        Content::Folder => (EntryType::Directory, 0, None),
        Content::File { size, .. } => (EntryType::Regular, *size, None),
        Content::Link(target) => (EntryType::Symlink, 0, Some(target)),
        Content::HardLink(first) => (EntryType::Link, 0, Some(first)),
        Content::Fifo => (EntryType::Fifo, 0, None),
    };
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(entry.mode);
    header.set_mtime(seconds.max(0) as u64);
    header.set_uid(0);
    header.set_gid(0);
    // The library would tidy a target that fits the header, and a link's is kept to the byte.
    match target {
        Some(target) if header.set_link_name_literal(target).is_err() => {
            tar.append_link(&mut header, OsStr::from_bytes(name), OsStr::from_bytes(target))
        }
        _ => tar.append_data(&mut header, OsStr::from_bytes(name), io::empty()),
    }
}

/// Gives the files, and the paths that the snapshot's sandbox could not see.
pub(crate) fn import(blobs: &BlobWriter, path: &Path) -> Result<(Tree, Vec<String>)> {
    let refusal = |why: &dyn std::fmt::Display| {
        let cause = format!("cannot import {}: {}", path.display(), quoted(&why.to_string()));
        Error::snapshot_failed(cause, "give an uncompressed tar of a folder's contents")
    };
    let unreadable = |error: io::Error| refusal(&error);
    let writable = WritableGrants::of_earlier_sandboxes();
    let file = writable.open(&writable.follow_for_call("the tar file", path, unreadable)?);
    let file = BufReader::new(file.map_err(unreadable)?);
    let mut tar = tar::Archive::new(EndWatch { file, has_ended: false });
    let (mut tree, mut name_bytes) = (Tree::new(), 0);
    let mut unseen = Vec::new();
    for member in tar.entries().map_err(unreadable)? {
        let mut member = member.map_err(unreadable)?;
        if member.header().entry_type() == EntryType::XGlobalHeader {
            if unseen.is_empty() {
                unseen = unseen_in(&mut member).map_err(unreadable)?;
            }
            continue;
        }
        let name = tidy(&member.path_bytes());
        let target = member.link_name_bytes().unwrap_or_default().into_owned();
        name_bytes += name.len() + target.len();
        let (mode, modified) =
            (member.header().mode().map_err(unreadable)? & 0o1777, time_of(&mut member));
        let content = match member.header().entry_type() {
            EntryType::Directory if name == b"." || name.is_empty() => continue,
            _ if !is_plain(&name) || name.len() > 4095 || target.len() > 4095 => {
                return Err(refusal(&"a name leaves the folder, or is too long"));
            }
            _ if tree.len() >= MAX_ITEMS || name_bytes > MAX_NAME_BYTES => {
                return Err(refusal(&"it has over a million entries, or 256 MiB of names"));
            }
            EntryType::Directory => Content::Folder,
            EntryType::Symlink => Content::Link(target),
            EntryType::Link => Content::HardLink(tidy(&target)),
            EntryType::Fifo => Content::Fifo,
            EntryType::Regular => {
                let (size, mut piece) = (member.size(), [0; 64 * 1024]);
                let hash = blobs.put_blob(size, |take| {
                    (0..size).step_by(piece.len()).try_for_each(|offset| {
                        let length = (size - offset).min(piece.len() as u64) as usize;
                        member.read_exact(&mut piece[..length]).map_err(unreadable)?;
                        take(&piece[..length])
                    })
                })?;
                Content::File { size, hash }
            }
            _ => return Err(refusal(&"it has a device or a sparse file")),
        };
        let folders = std::iter::successors(Some(parent(&name)), |folder| Some(parent(folder)));
        for folder in folders.take_while(|folder| !folder.is_empty()) {
            let Vacant(missing) = tree.entry(folder.to_vec()) else { break };
            missing.insert(Entry { content: Content::Folder, mode: 0o755, modified });
            name_bytes += folder.len();
        }
        tree.insert(name, Entry { content, mode, modified });
    }
    if tar.into_inner().has_ended {
        return Err(refusal(&"it is cut short, before the blocks that end a tar file"));
    }
    if !manifest::is_sound(&tree) {
        return Err(refusal(&"a path passes through a link, or a hard link has no file"));
    }
    Ok((tree, unseen))
}

/// Notes whether a read has met the file's end. The `tar` crate takes that for the archive's end
/// too, so a file that is cut between two members would pass for a whole one.
struct EndWatch<R> {
    file: R,
    has_ended: bool,
}

impl<R: Read> Read for EndWatch<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.has_ended |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

fn tidy(name: &[u8]) -> Vec<u8> {
    let name = name.strip_prefix(b"./").unwrap_or(name);
    name.strip_suffix(b"/").unwrap_or(name).to_vec()
}

fn time_of(member: &mut tar::Entry<'_, impl Read>) -> (i64, u32) {
    let rough = (member.header().mtime().unwrap_or(0) as i64, 0);
    let mut extensions =
        member.pax_extensions().into_iter().flatten().flatten().map_while(io::Result::ok);
    let exact = extensions.find(|one| one.key() == Ok("mtime")).and_then(|one| {
        let (whole, fraction) = one.value().ok()?.split_once('.')?;
        let exact: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
        Some((
            exact.div_euclid(1_000_000_000).try_into().ok()?,
            exact.rem_euclid(1_000_000_000) as u32,
        ))
    });
    exact.unwrap_or(rough)
}
