//! The file calls.

use cagekit::WriteOptions;
use cagekit::backend::{Edit, ReadOptions};
use cagekit_link::archive::pieces::{PieceReader, PieceWriter};
use cagekit_proto::{CHUNK_BYTES, v1};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::io::BufReader;
use tonic::{Request, Streaming};

use super::replies::{Replies, unless_stalled};
use super::requests::{first, next_of_transfer};
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};
use crate::service::search::SearchRequest;
use crate::service::streams::produced_by;
use crate::service::transfer::{self, Chunks, UploadBudget};

/// An entry in an upload counts for at least this much, as it does on a disk.
const MIN_ENTRY_BYTES: usize = 512;
const MAX_PIECES_PER_REQUEST: usize = 10_000;

/// Streams the bytes of a file.
pub(super) async fn send_chunks(caller: &Caller, chunks: Chunks) -> Result<Replies<v1::Chunk>> {
    unless_stalled(caller, chunks.map_ok(|data| v1::Chunk { data }).boxed()).await
}

pub(super) async fn read(
    caller: &Caller,
    request: Request<v1::ReadFileRequest>,
) -> Result<Replies<v1::Chunk>> {
    let request = request.into_inner();
    let mut options = ReadOptions::default();
    options.offset = request.offset;
    options.length = request.length;
    options.refuse_over = request.refuse_over;
    if let Some(label) = &request.encoding {
        options = options.with_encoding(label)?;
    }
    let entry = caller.sandbox(&request.sandbox)?;
    send_chunks(caller, transfer::read_file(&entry, request.path, options)).await
}

pub(super) async fn write(
    caller: &Caller,
    mut requests: Streaming<v1::WriteFileRequest>,
) -> Result<v1::WriteFileReply> {
    let head = first(&mut requests).await?;
    let entry = caller.sandbox(&head.sandbox)?;
    let mut options = WriteOptions::default();
    options.append = head.append;
    options.mode = head.mode;

    let later = stream::try_unfold((requests, head.last), |(mut requests, is_done)| async move {
        if is_done {
            return Ok(None);
        }
        let request = next_of_transfer(&mut requests).await?;
        Ok(Some((request.data, (requests, request.last))))
    });
    let chunks = stream::iter([Ok(head.data)]).chain(later);
    let mut budget = UploadBudget::new(&caller.tenant, &entry);
    let bytes = transfer::write_file(&entry, &head.path, options, &mut budget, chunks).await?;
    Ok(v1::WriteFileReply { bytes })
}

pub(super) async fn list(caller: &Caller, request: v1::ListFilesRequest) -> Result<v1::Listing> {
    let entry = caller.sandbox(&request.sandbox)?;
    let _permit = caller.tenant.large_reply_permits.acquire().await;
    Ok(entry.handle.as_sandbox().list(&request.path, request.recursive).await?.into())
}

pub(super) async fn stat(caller: &Caller, request: v1::StatRequest) -> Result<v1::FileInfo> {
    let entry = caller.sandbox(&request.sandbox)?;
    Ok(entry.handle.as_sandbox().stat(&request.path, !request.no_follow).await?.into())
}

pub(super) async fn remove(caller: &Caller, request: v1::RemoveRequest) -> Result<()> {
    let entry = caller.sandbox(&request.sandbox)?;
    Ok(entry.handle.as_sandbox().remove(&request.path, request.recursive).await?)
}

pub(super) async fn rename(caller: &Caller, request: v1::RenameRequest) -> Result<()> {
    let entry = caller.sandbox(&request.sandbox)?;
    Ok(entry.handle.files().rename(&request.path, &request.new_path).await?)
}

pub(super) async fn make_dir(caller: &Caller, request: v1::PathRequest) -> Result<()> {
    Ok(caller.sandbox(&request.sandbox)?.handle.files().make_dir(&request.path).await?)
}

pub(super) async fn edit(caller: &Caller, request: v1::EditRequest) -> Result<v1::EditReply> {
    let mut edit = Edit::new(&request.old, &request.new);
    edit.all = request.replace_all;
    edit.encoding = request.encoding.as_deref();
    let count =
        caller.sandbox(&request.sandbox)?.handle.files().edit_with(&request.path, edit).await?;
    Ok(v1::EditReply { replacements: count as u64 })
}

pub(super) async fn search(caller: &Caller, request: v1::SearchRequest) -> Result<v1::Matches> {
    let entry = caller.sandbox(&request.sandbox)?;
    let search = SearchRequest {
        pattern: request.pattern,
        path: request.path,
        glob: request.glob,
        ignore_case: request.ignore_case,
        max_matches: request.max_matches.map(|count| count as usize),
    };
    let _permit = caller.tenant.large_reply_permits.acquire().await;
    Ok(search.run(&entry).await?.into())
}

pub(super) async fn upload(
    caller: &Caller,
    mut requests: Streaming<v1::UploadRequest>,
) -> Result<()> {
    let mut request = first(&mut requests).await?;
    let entry = caller.sandbox(&request.sandbox)?;
    let path = std::mem::take(&mut request.path);
    let mut budget = UploadBudget::new(&caller.tenant, &entry);

    let (into, mut from) = tokio::io::duplex(CHUNK_BYTES * 2);
    let receive = async {
        let mut archive = PieceWriter::new(into);
        loop {
            if request.pieces.len() > MAX_PIECES_PER_REQUEST {
                return Err(Failure::invalid(
                    "a request has over 10,000 pieces",
                    "send more requests",
                ));
            }
            for piece in request.pieces {
                budget.spend(piece.encoded_len().max(MIN_ENTRY_BYTES))?;
                piece.write_to(&mut archive).await?;
            }
            if request.last {
                return Ok(archive.finish().await?);
            }
            request = next_of_transfer(&mut requests).await?;
        }
    };
    let unpack = async { Ok(entry.handle.as_sandbox().unpack(&path, &mut from).await?) };
    tokio::try_join!(receive, unpack)?;
    Ok(())
}

pub(super) async fn download(
    caller: &Caller,
    request: Request<v1::PathRequest>,
) -> Result<Replies<v1::TreePiece>> {
    let request = request.into_inner();
    let entry = caller.sandbox(&request.sandbox)?;
    let options = entry.handle.as_sandbox().download_options(&request.path)?;

    let pieces = produced_by(async move |pieces| {
        let (mut into, from) = tokio::io::duplex(CHUNK_BYTES * 2);
        let pack =
            async move { entry.handle.as_sandbox().pack(&request.path, options, &mut into).await };
        let send = async {
            let mut archive = PieceReader::new(BufReader::new(from));
            while let Some(piece) = archive.next(CHUNK_BYTES).await? {
                let _ = pieces.send(piece.try_into()?).await;
            }
            Ok(())
        };
        // If packing fails, its error has the reason, and the archive is only cut short.
        tokio::try_join!(biased; pack, send)?;
        Ok(())
    });
    unless_stalled(caller, pieces).await
}
