//! The file calls. Each is one request to the guest, which does the work inside the sandbox.

use std::sync::Arc;

use cagekit_core::{
    Error, FileError, FileInfo, FileKind, Listing, MAX_LISTING, PackOptions, ReadOptions, Result,
    Sandbox, WriteOptions, escape_path, escape_workspace_path,
};
use cagekit_guest::wire::{self, MAX_INCOMPLETE_FOLDERS, Outcome, Request};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::archive::{is_plain, system_time};
use super::file_call::{FileCall, MAX_ERROR_PATH_BYTES};
use crate::mux::connection::Link;

/// The limit on the names and metadata in one listing.
const MAX_LISTING_BYTES: u64 = 64 << 20;

pub(crate) async fn read(
    link: &Arc<Link>,
    path: &str,
    options: ReadOptions,
    into: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<u64> {
    let offset = options.offset;
    let length = options.length.unwrap_or(u64::MAX);
    let max_bytes = options.refuse_over.unwrap_or(u64::MAX);
    let request = |path| Request::Read { path, offset, length, max_bytes };

    let mut file = FileCall::open(link, path, request).await?;
    let received = file.receive(into, length.min(max_bytes)).await?;
    let size = received.ok_or_else(|| file.call.abort_link("more of a file than was asked for"))?;
    file.finish().await?;
    Ok(size)
}

pub(crate) async fn write(
    link: &Arc<Link>,
    path: &str,
    options: WriteOptions,
    from: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<u64> {
    let WriteOptions { append, mode, .. } = options;
    if let Some(mode) = mode
        && mode > 0o777
    {
        let cause = format!("the mode {mode:#o} has more than permission bits");
        return Err(Error::invalid_argument(cause, "give one up to 0o777"));
    }

    let mut file = FileCall::open(link, path, |path| Request::Write { path, append, mode }).await?;
    let size = file.send(from).await?;
    file.finish().await?;
    Ok(size)
}

/// Writes a folder to `into` as an archive.
pub(crate) async fn pack(
    link: &Arc<Link>,
    path: &str,
    options: PackOptions,
    into: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<()> {
    let parts = match &options.parts {
        Some(encoded) => wire::decode(encoded).map_err(|_| {
            Error::invalid_argument("the list of parts is garbled", "use `parts::read`")
        })?,
        None => Vec::new(),
    };
    let PackOptions { skip, skip_names, contents_since, contents_up_to, lenient, only, .. } =
        options;
    let only_requested_items = only.is_some();
    let request = |path| {
        Request::Pack(wire::archive::PackRequest {
            path,
            skip_paths: skip,
            skip_names,
            contents_since,
            max_content_bytes: contents_up_to,
            lenient,
            only_requested_items,
            parts,
        })
    };
    let mut folder = FileCall::open(link, path, request).await?;

    // The guest starts answering before it has read all of `only`, so sending and receiving run
    // together. A write error can be ignored, because the call then fails too.
    let input = if only_requested_items { Some(folder.call.writer()) } else { None };
    let sending = async {
        if let (Some(mut input), Some(items)) = (input, only) {
            let _ = input.write_all(&items).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = sending => never,
        received = folder.receive(into, u64::MAX) => received?,
    };
    folder.finish_folder_call().await
}

/// Applies the archive in `from` to a folder.
pub(crate) async fn unpack(
    link: &Arc<Link>,
    path: &str,
    from: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<()> {
    let mut folder = FileCall::open(link, path, |path| Request::Unpack { path }).await?;
    folder.send(from).await?;
    folder.finish_with_progress().await
}

/// Copies the workspace of `source` into this link's sandbox.
///
/// `source` writes straight to the input lane, with no stall timeout. No command has run in the
/// receiving sandbox yet, so its guest can be trusted to keep reading.
pub(crate) async fn fill_from(
    link: &Arc<Link>,
    source: &dyn Sandbox,
    options: PackOptions,
) -> Result<()> {
    let mut folder = FileCall::open(link, ".", |path| Request::Unpack { path }).await?;
    let input = folder.input.insert(folder.call.writer());
    let packed = source.pack(".", options, input).await;

    // If the receiving guest failed first, its error has the real reason, so report that one.
    if !folder.call.stream.has_outcome() {
        packed.clone()?;
    }
    folder.input = None;
    folder.finish_with_progress().await?;
    packed
}

pub(crate) async fn list(link: &Arc<Link>, path: &str, recursive: bool) -> Result<Listing> {
    // Ask for one extra entry, to learn whether the listing is truncated.
    let limit = MAX_LISTING + 1;
    let request = |path| Request::List { path, recursive, limit: limit as u64 };
    let mut folder = FileCall::open(link, path, request).await?;

    let mut bytes = Vec::new();
    if folder.receive(&mut bytes, MAX_LISTING_BYTES).await?.is_none() {
        let cause = "the listing takes more than 64 MiB";
        return Err(folder.error(FileError::INVALID).because(cause, "list a subfolder").into());
    }
    folder.finish().await?;
    let entries =
        wire::decode_entries(&bytes, limit).map_err(|error| folder.call.abort_link(error))?;

    // The stderr lane has the folders that the guest could not list, each ended by a NUL byte.
    let mut listing = Listing::default();
    let unlisted =
        folder.read_stderr_lane(MAX_INCOMPLETE_FOLDERS as u64 * MAX_ERROR_PATH_BYTES).await;
    for name in unlisted.split_inclusive(|&byte| byte == 0).take(MAX_INCOMPLETE_FOLDERS) {
        listing.unlisted.push(escape_path(name.strip_suffix(b"\0").unwrap_or(name)));
    }
    listing.truncated = entries.len() > MAX_LISTING || !listing.unlisted.is_empty();

    let is_workspace = path.trim_end_matches('/') == ".";
    let path_to_string = if is_workspace { escape_workspace_path } else { escape_path };
    for entry in entries.into_iter().take(MAX_LISTING) {
        // A name must stay inside the folder, because callers may join it to a host path.
        if !is_plain(&entry.path) {
            return Err(folder.call.abort_link("a listing with a name that leaves its folder"));
        }
        listing.entries.push(file_info(path_to_string(&entry.path), entry.metadata));
    }
    listing.entries.sort_unstable_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    Ok(listing)
}

pub(crate) async fn stat(link: &Arc<Link>, path: &str, follow_links: bool) -> Result<FileInfo> {
    let mut file = FileCall::open(link, path, |path| Request::Stat { path, follow_links }).await?;
    match file.outcome().await? {
        Outcome::Metadata(metadata) => Ok(file_info(path.to_owned(), metadata)),
        _ => Err(file.call.abort_link("the wrong answer to a stat")),
    }
}

pub(crate) async fn remove(link: &Arc<Link>, path: &str, recursive: bool) -> Result<()> {
    let mut file = FileCall::open(link, path, |path| Request::Remove { path, recursive }).await?;
    file.finish_with_progress().await
}

pub(crate) async fn rename(link: &Arc<Link>, path: &str, new_path: &str) -> Result<()> {
    let new_path = link.paths.real_path(new_path)?;
    let mut file = FileCall::open(link, path, |path| Request::Rename { path, new_path }).await?;
    file.finish().await
}

pub(crate) async fn make_dir(link: &Arc<Link>, path: &str) -> Result<()> {
    let mut folder = FileCall::open(link, path, |path| Request::MakeFolder { path }).await?;
    folder.finish().await
}

fn file_info(path: String, metadata: wire::Metadata) -> FileInfo {
    let kind = match metadata.kind {
        wire::FileKind::File => FileKind::File,
        wire::FileKind::Folder => FileKind::Directory,
        wire::FileKind::Link => FileKind::Symlink,
        wire::FileKind::Other => FileKind::Other,
    };
    let permissions = metadata.mode & 0o7777;
    let modified = system_time(metadata.modified);
    let mut info = FileInfo::new(path, kind, metadata.size, permissions, modified);
    info.owner = Some(metadata.owner);
    info
}
