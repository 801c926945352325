//! Exports snapshots as tar files, and imports them.

use std::collections::btree_map::Entry::Vacant;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cagekit_core::host::{Folder, PendingFile, WritableGrants};
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use cagekit_link::archive::{MAX_ITEMS, MAX_NAME_BYTES, is_plain, parent};
use tar::{EntryType, Header};

use crate::blob_writer::BlobWriter;
use crate::manifest::{self, Content, Entry, Files, Manifest, Tree, Whole, stored_mode};
use crate::{SnapshotStore, file_error, flush};

/// A tar file pads each member's content to a multiple of this size.
const BLOCK_BYTES: u64 = 512;
const CHUNK_BYTES: usize = 64 * 1024;
const MAX_PATH_BYTES: usize = 4095;
const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;

/// Starts the comment that lists, in JSON, the paths that the snapshot's sandbox could not see.
const UNSEEN_PREFIX: &str = "cagekit-unseen 1 ";
const MAX_COMMENT_BYTES: u64 = 4 << 20;

/// The name and the first line of the member that comes first in a whole snapshot, and has its
/// [`Whole`]. The member is a *contiguous file*. Tar programs treat that as a regular one, and a release
/// of cagekit that has no whole snapshots refuses it.
const WHOLE_MEMBER: &str = "cagekit-snapshot";
const WHOLE_MAGIC: &[u8] = b"cagekit-whole 1\n";
const MAX_WHOLE_BYTES: u64 = 2 * MAX_NAME_BYTES as u64;

/// An export's tar file, which appears at its path only once it is complete.
pub(crate) struct PendingTar {
    path: PathBuf,
    file: PendingFile,
    /// A folder that may be written to but not read cannot be flushed.
    readable_folder: Option<File>,
}

impl PendingTar {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let folder = std::path::absolute(path).map_err(file_error(path))?.with_file_name("");
        let writable = WritableGrants::of_earlier_sandboxes();
        let folder =
            writable.follow_for_call("the tar file's folder", &folder, file_error(path))?;
        let folder = Folder::open(&folder.real).map_err(file_error(path))?;
        let readable_folder = folder.as_file().ok();
        let file = PendingFile::new(folder).map_err(file_error(path))?;
        Ok(Self { path: path.to_owned(), file, readable_folder })
    }

    pub(crate) fn file(&self) -> &File {
        self.file.file()
    }

    pub(crate) fn publish(self) -> Result<()> {
        let to_error = file_error(&self.path);
        // Flush the file: the caller may delete the snapshot next, which leaves this as the only copy.
        self.file.file().sync_all().map_err(&to_error)?;
        self.file.publish(self.path.file_name().unwrap_or_default()).map_err(&to_error)?;
        if let Some(folder) = &self.readable_folder {
            flush::open_folder(folder).map_err(&to_error)?;
        }
        Ok(())
    }
}

/// Writes a snapshot to `out` in the tar format. `path` names `out` in errors.
pub(crate) fn export(
    store: &SnapshotStore,
    manifest: &Manifest,
    out: impl Write,
    path: &Path,
) -> Result<()> {
    let mut tar = tar::Builder::new(BufWriter::new(out));
    if !manifest.unseen.is_empty() {
        write_unseen_paths(&mut tar, &manifest.unseen).map_err(file_error(path))?;
    }
    if let Some(whole) = &manifest.whole {
        write_whole(&mut tar, whole).map_err(file_error(path))?;
    }
    for (name, entry) in manifest::in_unpack_order(&manifest.tree) {
        let owner = manifest.whole.as_ref().and_then(|whole| whole.owners.get(name).copied());
        write_header(&mut tar, name, entry, owner.unwrap_or((0, 0))).map_err(file_error(path))?;
        if let Content::File { size, hash } = &entry.content {
            let out = tar.get_mut();
            store.read_blob(*size, hash, &mut |chunk| {
                out.write_all(chunk).map_err(file_error(path))
            })?;
            let padding = vec![0; (size.next_multiple_of(BLOCK_BYTES) - size) as usize];
            out.write_all(&padding).map_err(file_error(path))?;
        }
    }
    tar.into_inner().and_then(|mut out| out.flush()).map_err(file_error(path))
}

/// Writes the paths that the snapshot's sandbox could not see. Without them, a restore into a host
/// folder would remove the files that were hidden. The list goes in the comment of a pax global
/// header, which every tar program skips.
fn write_unseen_paths(tar: &mut tar::Builder<impl Write>, unseen: &[String]) -> io::Result<()> {
    let text = format!(" comment={UNSEEN_PREFIX}{}\n", serde_json::to_string(unseen)?);
    // A pax record starts with its length, which includes the digits of the length itself.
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

/// Reads the list that `write_unseen_paths` wrote. The list is empty for another program's global
/// header.
fn read_unseen_paths(header: &mut tar::Entry<'_, impl Read>) -> io::Result<Vec<String>> {
    let mut records = Vec::new();
    header.take(MAX_COMMENT_BYTES).read_to_end(&mut records)?;
    for record in tar::PaxExtensions::new(&records).map_while(io::Result::ok) {
        if let Some(list) = record.value_bytes().strip_prefix(UNSEEN_PREFIX.as_bytes()) {
            let paths: Vec<String> = serde_json::from_slice(list)?;
            if !paths.iter().all(|path| is_plain(path.as_bytes())) {
                return Err(io::Error::other("a hidden path leaves the folder"));
            }
            return Ok(paths);
        }
    }
    Ok(Vec::new())
}

fn write_whole(tar: &mut tar::Builder<impl Write>, whole: &Whole) -> io::Result<()> {
    let bytes = postcard::to_extend(whole, WHOLE_MAGIC.to_vec()).map_err(io::Error::other)?;
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::Continuous);
    header.set_size(bytes.len() as u64);
    header.set_mode(0o644);
    header.set_mtime(0);
    header.set_uid(0);
    header.set_gid(0);
    tar.append_data(&mut header, WHOLE_MEMBER, bytes.as_slice())
}

fn read_whole(member: &mut tar::Entry<'_, impl Read>) -> io::Result<Whole> {
    let mut bytes = Vec::new();
    member.take(MAX_WHOLE_BYTES).read_to_end(&mut bytes)?;
    let whole = bytes.strip_prefix(WHOLE_MAGIC).and_then(|bytes| postcard::from_bytes(bytes).ok());
    whole.ok_or_else(|| io::Error::other("its description is damaged, or is from a newer cagekit"))
}

/// Writes an entry's headers. The caller writes a file's content afterwards, chunk by chunk.
fn write_header(
    tar: &mut tar::Builder<impl Write>,
    name: &[u8],
    entry: &Entry,
    (uid, gid): (u32, u32),
) -> io::Result<()> {
    let (seconds, _) = entry.modified;
    tar.append_pax_extensions([("mtime", format_pax_time(entry.modified).as_bytes())])?;

    let (kind, size, target) = match &entry.content {
        Content::Folder => (EntryType::Directory, 0, None),
        Content::File { size, .. } => (EntryType::Regular, *size, None),
        Content::Link(target) => (EntryType::Symlink, 0, Some(target)),
        Content::HardLink(original) => (EntryType::Link, 0, Some(original)),
        Content::Fifo => (EntryType::Fifo, 0, None),
    };
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(entry.mode);
    header.set_mtime(seconds.max(0) as u64);
    header.set_uid(uid.into());
    header.set_gid(gid.into());

    // A link's target must be kept byte for byte. `append_link` would normalise a target that fits
    // in the header, so it is used only for a target that does not fit.
    match target {
        Some(target) if header.set_link_name_literal(target).is_err() => {
            tar.append_link(&mut header, OsStr::from_bytes(name), OsStr::from_bytes(target))
        }
        _ => tar.append_data(&mut header, OsStr::from_bytes(name), io::empty()),
    }
}

/// Stores the contents of a tar file as blobs, and returns what its manifest is to list.
pub(crate) fn import(blobs: &BlobWriter, path: &Path) -> Result<Files> {
    let refusal = |reason: &dyn std::fmt::Display| {
        let cause = format!("cannot import {}: {}", path.display(), quoted(&reason.to_string()));
        Error::snapshot_failed(cause, "give an uncompressed tar of a folder's contents")
    };
    let unreadable = |error: io::Error| refusal(&error);
    let writable = WritableGrants::of_earlier_sandboxes();
    let location = writable.follow_for_call("the tar file", path, unreadable)?;
    let file = BufReader::new(writable.open(&location).map_err(unreadable)?);
    let mut tar = tar::Archive::new(EofDetector { file, reached_eof: false });

    let mut tree = Tree::new();
    let mut name_bytes = 0;
    let mut unseen = Vec::new();
    let mut whole = None;
    for member in tar.entries().map_err(unreadable)? {
        let mut member = member.map_err(unreadable)?;
        if member.header().entry_type() == EntryType::XGlobalHeader {
            if unseen.is_empty() {
                unseen = read_unseen_paths(&mut member).map_err(unreadable)?;
            }
            continue;
        }

        let name = normalise_name(&member.path_bytes());
        if member.header().entry_type() == EntryType::Continuous
            && name == WHOLE_MEMBER.as_bytes()
            && tree.is_empty()
        {
            whole = Some(read_whole(&mut member).map_err(unreadable)?);
            continue;
        }

        let target = member.link_name_bytes().unwrap_or_default().into_owned();
        name_bytes += name.len() + target.len();
        let mode = member.header().mode().map_err(unreadable)?;
        let modified = modification_time(&mut member);
        let content = match member.header().entry_type() {
            EntryType::Directory if name == b"." || name.is_empty() => continue,
            _ if !is_plain(&name)
                || name.len() > MAX_PATH_BYTES
                || target.len() > MAX_PATH_BYTES =>
            {
                return Err(refusal(&"a name leaves the folder, or is too long"));
            }
            _ if tree.len() >= MAX_ITEMS || name_bytes > MAX_NAME_BYTES => {
                return Err(refusal(&"it has over a million entries, or 256 MiB of names"));
            }
            EntryType::Directory => Content::Folder,
            EntryType::Symlink => Content::Link(target),
            EntryType::Link => Content::HardLink(normalise_name(&target)),
            EntryType::Fifo => Content::Fifo,
            EntryType::Regular => {
                let size = member.size();
                let mut buffer = [0; CHUNK_BYTES];
                let hash = blobs.put_blob(size, |on_chunk| {
                    for offset in (0..size).step_by(CHUNK_BYTES) {
                        let length = (size - offset).min(CHUNK_BYTES as u64) as usize;
                        member.read_exact(&mut buffer[..length]).map_err(unreadable)?;
                        on_chunk(&buffer[..length])?;
                    }
                    Ok(())
                })?;
                Content::File { size, hash }
            }
            _ => return Err(refusal(&"it has a device or a sparse file")),
        };
        name_bytes += add_missing_parents(&mut tree, &name, modified);
        let mode = stored_mode(mode, &content, whole.is_some());
        tree.insert(name, Entry { content, mode, modified });
    }

    if tar.into_inner().reached_eof {
        return Err(refusal(&"it is cut short, before the blocks that end a tar file"));
    }
    if !manifest::is_safe_to_unpack(&tree) {
        return Err(refusal(&"a path passes through a link, or a hard link has no file"));
    }
    if whole.as_ref().is_some_and(|whole| !whole.fits(&tree)) {
        return Err(refusal(&"its files do not match the whole snapshot that it describes"));
    }
    Ok(Files { tree, unseen, whole })
}

/// Adds the folders above `path` that the tar file has not listed. Returns the total length of
/// their paths.
fn add_missing_parents(tree: &mut Tree, path: &[u8], modified: (i64, u32)) -> usize {
    let mut name_bytes = 0;
    let mut folder = parent(path);
    while !folder.is_empty() {
        let Vacant(missing) = tree.entry(folder.to_vec()) else { break };
        missing.insert(Entry { content: Content::Folder, mode: 0o755, modified });
        name_bytes += folder.len();
        folder = parent(folder);
    }
    name_bytes
}

/// A reader that records whether it has reached the end of the file. The `tar` crate treats that as
/// the end of the archive, so a file that is truncated between two members would look complete.
struct EofDetector<R> {
    file: R,
    reached_eof: bool,
}

impl<R: Read> Read for EofDetector<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.reached_eof |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

/// Removes a leading `./` and a trailing `/`.
fn normalise_name(name: &[u8]) -> Vec<u8> {
    let name = name.strip_prefix(b"./").unwrap_or(name);
    name.strip_suffix(b"/").unwrap_or(name).to_vec()
}

/// A member's modification time: the exact one from its pax header, or else the whole seconds from
/// its ordinary header.
fn modification_time(member: &mut tar::Entry<'_, impl Read>) -> (i64, u32) {
    let seconds = member.header().mtime().unwrap_or(0) as i64;
    if let Ok(Some(extensions)) = member.pax_extensions()
        && let Some(record) =
            extensions.map_while(io::Result::ok).find(|record| record.key() == Ok("mtime"))
        && let Ok(text) = record.value()
        && let Some(time) = parse_pax_time(text)
    {
        return time;
    }
    (seconds, 0)
}

/// Formats a time as decimal seconds, such as `-1.500000000`.
fn format_pax_time((seconds, nanoseconds): (i64, u32)) -> String {
    let total = i128::from(seconds) * NANOSECONDS_PER_SECOND + i128::from(nanoseconds);
    let sign = if total < 0 { "-" } else { "" };
    let magnitude = total.abs();
    format!(
        "{sign}{}.{:09}",
        magnitude / NANOSECONDS_PER_SECOND,
        magnitude % NANOSECONDS_PER_SECOND
    )
}

/// Parses decimal seconds that have a fractional part.
fn parse_pax_time(text: &str) -> Option<(i64, u32)> {
    let (integer, fraction) = text.split_once('.')?;
    // Padding or cutting the fraction to nine digits gives the time in nanoseconds.
    let total: i128 = format!("{integer}{fraction:0<9.9}").parse().ok()?;
    let seconds = total.div_euclid(NANOSECONDS_PER_SECOND).try_into().ok()?;
    let nanoseconds = total.rem_euclid(NANOSECONDS_PER_SECOND) as u32;
    Some((seconds, nanoseconds))
}
