//! Moves a whole folder into or out of a sandbox, as a tar file.
//!
//! The host only translates between tar and the guest's own archive. It never unpacks one itself.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use axum::response::NoContent;
use cagekit::Error;
use cagekit_core::text::quoted;
use cagekit_link::archive::{self, Item, Kind, Reader, Version, Writer};
use cagekit_proto::CHUNK_BYTES;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tar::{EntryType, Header};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::file_calls::WORKSPACE;
use crate::http::download::Download;
use crate::http::extract::{Query, Sandbox, Upload};
use crate::service::caller::Caller;
use crate::service::failure::Result;
use crate::service::streams::{ChunkWriter, produced_by};
use crate::service::transfer::UploadBudget;

const BLOCK_BYTES: u64 = 512;
/// The limit on the headers of one member, which the tar library holds in memory.
const MAX_HEADER_BYTES: u64 = 64 << 10;
/// The limit on the paths of all the folders of one upload.
const MAX_FOLDER_PATH_BYTES: usize = 4 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FolderQuery {
    /// The folder. The default is the workspace.
    path: Option<String>,
}

pub(super) async fn download_folder(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Query(query): Query<FolderQuery>,
) -> Result<Download> {
    let path = query.path.unwrap_or_else(|| WORKSPACE.to_owned());
    let options = entry.handle.as_sandbox().download_options(&path)?;
    let chunks = produced_by(async move |chunks| {
        let _permit = caller.tenant.blocking_transfer_permits.acquire().await;
        let out = SyncIoBridge::new(ChunkWriter::new(chunks));
        let translate = |reader: &mut Reader| write_tar(reader, out);
        Ok(archive::read(entry.handle.as_sandbox(), &path, options, translate).await?)
    });
    Download::begin(chunks).await
}

fn write_tar(reader: &mut Reader, out: impl Write) -> cagekit::Result<()> {
    let client_left = |_| Error::SandboxClosed;
    // Nothing is sent before the first item, so that a missing folder gives an error status.
    let mut next_item = reader.next_item()?;
    let mut tar = tar::Builder::new(BufWriter::with_capacity(CHUNK_BYTES, out));
    while let Some(item) = next_item {
        let path = OsStr::from_bytes(&item.path);
        let mut header = Header::new_gnu();
        header.set_mode(item.mode & 0o777);
        header.set_mtime(item.modified.0.try_into().unwrap_or(0));
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(0);
        match item.kind {
            Kind::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                tar.append_link(&mut header, path, OsStr::from_bytes(&target))
                    .map_err(client_left)?;
            }
            Kind::File { size, .. } => {
                header.set_entry_type(EntryType::Regular);
                header.set_size(size);
                tar.append_data(&mut header, path, io::empty()).map_err(client_left)?;
                let out = tar.get_mut();
                reader.read_content(|chunk| out.write_all(chunk).map_err(client_left))?;
                let padding = vec![0; (size.next_multiple_of(BLOCK_BYTES) - size) as usize];
                out.write_all(&padding).map_err(client_left)?;
            }
            Kind::HardLink(target) => {
                header.set_entry_type(EntryType::Link);
                tar.append_link(&mut header, path, OsStr::from_bytes(&target))
                    .map_err(client_left)?;
            }
            Kind::Fifo => {
                header.set_entry_type(EntryType::Fifo);
                tar.append_data(&mut header, path, io::empty()).map_err(client_left)?;
            }
            Kind::Folder => {
                header.set_entry_type(EntryType::Directory);
                tar.append_data(&mut header, path, io::empty()).map_err(client_left)?;
            }
        }
        next_item = reader.next_item()?;
    }
    tar.into_inner().and_then(|mut out| out.flush()).map_err(client_left)
}

pub(super) async fn upload_folder(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Query(query): Query<FolderQuery>,
    Upload(body): Upload,
) -> Result<NoContent> {
    let mut budget = UploadBudget::new(&caller.tenant, &entry);
    let body_failure = Arc::new(OnceLock::new());
    let first_failure = Arc::clone(&body_failure);
    let body = body.map(move |chunk| {
        let counted = chunk.and_then(|chunk| budget.spend(chunk.len()).map(|()| chunk));
        counted.map_err(|failure| io::Error::other(first_failure.get_or_init(|| failure).clone()))
    });

    let _permit = caller.tenant.blocking_transfer_permits.acquire().await;
    let from = SyncIoBridge::new(StreamReader::new(body));
    let path = query.path.as_deref().unwrap_or(WORKSPACE);
    let result =
        archive::write(entry.handle.as_sandbox(), path, |writer| read_tar(from, writer)).await;
    if let Some(failure) = body_failure.get() {
        return Err(failure.clone());
    }
    result?;
    Ok(NoContent)
}

fn read_tar(from: impl Read, writer: &mut Writer) -> cagekit::Result<()> {
    let allowed_bytes = Cell::new(MAX_HEADER_BYTES);
    let mut tar = tar::Archive::new(Rationed { from, allowed_bytes: &allowed_bytes });
    let mut folders = Folders::default();
    let mut chunk = vec![0; CHUNK_BYTES];

    for member in tar.entries().map_err(unreadable)? {
        let mut member = member.map_err(unreadable)?;
        allowed_bytes.set(member.size().saturating_add(MAX_HEADER_BYTES));
        let Some(item) = item_of(&member)? else { continue };
        folders.add_missing_parents(&item, writer)?;

        let mut remaining = if let Kind::File { size, .. } = item.kind { size } else { 0 };
        writer.item(item)?;
        while remaining > 0 {
            let part = &mut chunk[..remaining.min(CHUNK_BYTES as u64) as usize];
            member.read_exact(part).map_err(unreadable)?;
            writer.content(part)?;
            remaining -= part.len() as u64;
        }
        allowed_bytes.set(MAX_HEADER_BYTES);
    }

    // A tar file ends with two empty blocks. The library stops after the first, or wherever the data does.
    let mut last_block = [0; BLOCK_BYTES as usize];
    tar.into_inner().read_exact(&mut last_block).map_err(|_| unreadable("it is cut short"))
}

fn unreadable(error: impl Display) -> Error {
    Error::invalid_argument(
        format!("the tar file cannot be read ({error})"),
        "send all of it, uncompressed",
    )
}

/// Describes a member. Returns `None` for the top folder, and for a comment on the whole file.
fn item_of(member: &tar::Entry<'_, impl Read>) -> cagekit::Result<Option<Item>> {
    let written_path = member.path_bytes();
    let refuse = |why: &str, cure| {
        let name = quoted(&String::from_utf8_lossy(&written_path));
        Error::invalid_argument(format!("the member {name} {why}"), cure)
    };
    let header = member.header();
    let kind = match header.entry_type() {
        EntryType::XGlobalHeader if member.size() <= MAX_HEADER_BYTES => return Ok(None),
        EntryType::Directory => Kind::Folder,
        EntryType::Symlink => Kind::Link(member.link_name_bytes().unwrap_or_default().into()),
        EntryType::Regular => {
            Kind::File { size: member.size(), has_content: true, version: Version::default() }
        }
        EntryType::Link => {
            Kind::HardLink(without_dot(&member.link_name_bytes().unwrap_or_default()).into())
        }
        EntryType::Fifo => Kind::Fifo,
        _ => return Err(refuse("is no file, folder, link or FIFO", "leave it out")),
    };

    let path = without_dot(&written_path);
    let path = path.strip_suffix(b"/").unwrap_or(path);
    if kind == Kind::Folder && matches!(path, b"" | b".") {
        return Ok(None);
    }
    let links_outside = matches!(&kind, Kind::HardLink(original) if !archive::is_plain(original));
    if !archive::is_plain(path) || links_outside {
        return Err(refuse("is not below the folder", "use relative paths with no `..`"));
    }
    let mode = header.mode().map_err(unreadable)? & 0o777;
    let seconds = header.mtime().map_err(unreadable)?.try_into().unwrap_or(0);
    Ok(Some(Item { path: path.to_vec(), kind, mode, modified: (seconds, 0) }))
}

fn without_dot(path: &[u8]) -> &[u8] {
    path.strip_prefix(b"./").unwrap_or(path)
}

/// The folders that an upload has had. The guest needs each before what is in it, and tar does not.
#[derive(Default)]
struct Folders {
    paths: HashSet<Vec<u8>>,
    path_bytes: usize,
}

impl Folders {
    fn add_missing_parents(&mut self, item: &Item, writer: &mut Writer) -> cagekit::Result<()> {
        for (end, _) in item.path.iter().enumerate().filter(|&(_, &byte)| byte == b'/') {
            let path = &item.path[..end];
            if self.insert(path)? {
                let modified = item.modified;
                writer.item(Item {
                    path: path.to_vec(),
                    kind: Kind::Folder,
                    mode: 0o755,
                    modified,
                })?;
            }
        }
        if item.kind == Kind::Folder {
            self.insert(&item.path)?;
        }
        Ok(())
    }

    /// Returns whether the folder is new.
    fn insert(&mut self, path: &[u8]) -> cagekit::Result<bool> {
        if self.paths.contains(path) {
            return Ok(false);
        }
        self.path_bytes += path.len();
        if self.path_bytes > MAX_FOLDER_PATH_BYTES {
            let cause = "the paths of the tar file's folders take over 4 MiB";
            return Err(Error::invalid_argument(cause, "send it in parts"));
        }
        Ok(self.paths.insert(path.to_vec()))
    }
}

/// A reader that fails once it has given as many bytes as it has been allowed.
struct Rationed<'a, R> {
    from: R,
    allowed_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(buffer)?;
        let left = self.allowed_bytes.get().checked_sub(count as u64);
        self.allowed_bytes.set(left.ok_or_else(|| io::Error::other("a header is over 64 KiB"))?);
        Ok(count)
    }
}
