//! Masks what a WebSocket server sends, frame by frame.
//!
//! Masked as one stream, a message that ends as a secret begins would wait for the next message.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::mask::Mask;

pub(super) async fn pump_masked(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut mask: Mask,
) -> io::Result<()> {
    let mut from = BufReader::with_capacity(32 * 1024, from);
    while !from.fill_buf().await?.is_empty() {
        // The header is masked too, in case these are not frames at all.
        let (header, mut left) = read_header(&mut from).await?;
        let mut ready = mask.pass(&header);
        while left > 0 {
            let piece = from.fill_buf().await?;
            let count = piece.len().min(left.try_into().unwrap_or(usize::MAX));
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            ready.extend(mask.pass(&piece[..count]));
            from.consume(count);
            left -= count as u64;
            if left > 0 {
                to.write_all(&std::mem::take(&mut ready)).await?;
            }
        }
        ready.extend(mask.pass(&[]));
        to.write_all(&ready).await?;
        to.flush().await?;
    }
    to.shutdown().await
}

/// A frame's header, and the length of its payload.
async fn read_header(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(Vec<u8>, u64)> {
    let [kind, short] = from.read_u16().await?.to_be_bytes();
    let (more, length) = match short {
        0..126 => (0, short.into()),
        126 => (2, from.read_u16().await?.into()),
        127 => (8, from.read_u64().await?),
        // No server may scramble a payload, and a secret could not be seen in one.
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    Ok(([&[kind, short], &length.to_be_bytes()[8 - more..]].concat(), length))
}
