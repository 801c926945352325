//! The file calls that stream: one file, or a tree of them, in each direction.

use bytes::{Bytes, BytesMut};
use cagekit_core::{Error, FileError, ReadOptions, Result, WriteOptions};
use cagekit_link::archive::pieces::{PieceReader, PieceWriter};
use cagekit_proto::{CHUNK_BYTES, v1};
use futures_util::stream;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use crate::call;
use crate::server::Client;
use crate::session::Session;

/// How many requests may wait to be sent.
const QUEUED_REQUESTS: usize = 2;
/// The server limits the number of values in one request.
const MAX_PIECES_PER_REQUEST: usize = 1000;

pub(crate) async fn read(
    session: &Session,
    path: &str,
    options: ReadOptions,
    into: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<u64> {
    let request = v1::ReadFileRequest {
        sandbox: session.id.clone(),
        path: path.to_owned(),
        offset: options.offset,
        length: options.length,
        refuse_over: options.refuse_over,
        encoding: options.encoding.map(str::to_owned),
    };
    let mut chunks = call!(session, read_file, request)?;
    let mut size = 0;
    while let Some(chunk) = session.next(&mut chunks).await? {
        into.write_all(&chunk.data).await.map_err(own_side_failed(path))?;
        size += chunk.data.len() as u64;
    }
    into.flush().await.map_err(own_side_failed(path))?;
    Ok(size)
}

pub(crate) async fn write(
    session: &Session,
    path: &str,
    options: WriteOptions,
    from: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<u64> {
    let (data, last) = read_chunk(from).await.map_err(own_side_failed(path))?;
    let WriteOptions { append, mode, .. } = options;
    let sandbox = session.id.clone();
    let first = v1::WriteFileRequest { sandbox, path: path.to_owned(), append, mode, data, last };
    if last {
        let send =
            |mut client: Client, only| async move { client.write_file(stream::iter([only])).await };
        return Ok(session.call(first, send).await?.bytes);
    }

    let send = |mut client: Client, requests| async move { client.write_file(requests).await };
    let produce = async |requests: mpsc::Sender<_>| {
        let mut request = first;
        while !request.last && requests.send(request.clone()).await.is_ok() {
            let (data, last) = read_chunk(from).await.map_err(own_side_failed(path))?;
            request = v1::WriteFileRequest { data, last, ..Default::default() };
        }
        let _ = requests.send(request).await;
        Ok(())
    };
    let (requests, queued) = mpsc::channel(QUEUED_REQUESTS);
    Ok(send_stream(session, queued, send, produce(requests)).await?.bytes)
}

/// Reads a full chunk, or what there is. Also returns whether the reader has ended.
async fn read_chunk(from: &mut (dyn AsyncRead + Send + Unpin)) -> std::io::Result<(Bytes, bool)> {
    let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
    while chunk.len() < CHUNK_BYTES {
        if from.read_buf(&mut chunk).await? == 0 {
            return Ok((chunk.freeze(), true));
        }
    }
    Ok((chunk.freeze(), false))
}

/// Writes a folder to `into` as an archive.
pub(crate) async fn pack(
    session: &Session,
    path: &str,
    into: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<()> {
    let request = v1::PathRequest { sandbox: session.id.clone(), path: path.to_owned() };
    let mut pieces = call!(session, download, request)?;
    let mut archive = PieceWriter::new(into);
    while let Some(piece) = session.next(&mut pieces).await? {
        piece.write_to(&mut archive).await?;
    }
    archive.finish().await
}

/// Applies the archive in `from` to a folder.
pub(crate) async fn unpack(
    session: &Session,
    path: &str,
    from: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<()> {
    let send = |mut client: Client, requests| async move { client.upload(requests).await };
    let (requests, queued) = mpsc::channel(QUEUED_REQUESTS);
    let produce = async move {
        let mut archive = PieceReader::new(BufReader::new(from));
        let sandbox = session.id.clone();
        let mut request =
            v1::UploadRequest { sandbox, path: path.to_owned(), ..Default::default() };
        let mut bytes = 0;
        while let Some(piece) = archive.next(CHUNK_BYTES - bytes).await? {
            let piece = v1::TreePiece::try_from(piece)?;
            bytes += piece.encoded_len();
            request.pieces.push(piece);
            if bytes >= CHUNK_BYTES / 2 || request.pieces.len() == MAX_PIECES_PER_REQUEST {
                if requests.send(std::mem::take(&mut request)).await.is_err() {
                    return Ok(());
                }
                bytes = 0;
            }
        }
        request.last = true;
        let _ = requests.send(request).await;
        Ok(())
    };
    send_stream(session, queued, send, produce).await
}

/// Makes a call whose requests `produce` puts into a channel. If either fails, the other is dropped.
async fn send_stream<Request, Reply, Sending>(
    session: &Session,
    queued: mpsc::Receiver<Request>,
    send: impl FnOnce(Client, ReceiverStream<Request>) -> Sending,
    produce: impl Future<Output = Result<()>>,
) -> Result<Reply>
where
    Sending: Future<Output = Result<Response<Reply>, Status>>,
{
    let sending = session.call_once(|client| send(client, ReceiverStream::new(queued)));
    let (reply, ()) = tokio::try_join!(sending, produce)?;
    Ok(reply)
}

/// Returns a function for `map_err` that describes a failure of the caller's reader or writer.
fn own_side_failed(path: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| FileError::of_caller(path, &error).into()
}
