//! Masks secrets in what a WebSocket server sends, frame by frame.
//!
//! A mask holds back the end of a stream until more arrives. Applied to the connection as a whole,
//! it would delay the end of each message until the next message.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::mask::Mask;

const BUFFER_BYTES: usize = 32 * 1024;

/// Copies frames until the end of the stream, with the secrets masked.
pub(super) async fn copy_masked(
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    mut mask: Mask,
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    while !reader.fill_buf().await?.is_empty() {
        // The header goes through the mask too, in case the server is not sending frames at all.
        let (header, mut remaining) = read_header(&mut reader).await?;
        let mut output = mask.push(&header);

        while remaining > 0 {
            let chunk = reader.fill_buf().await?;
            let count = chunk.len().min(remaining.try_into().unwrap_or(usize::MAX));
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            output.extend(mask.push(&chunk[..count]));
            reader.consume(count);
            remaining -= count as u64;
            if remaining > 0 {
                writer.write_all(&std::mem::take(&mut output)).await?;
            }
        }

        output.extend(mask.flush());
        writer.write_all(&output).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}

/// Reads a frame's header. Returns its bytes, and the length of the payload that follows.
async fn read_header(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<(Vec<u8>, u64)> {
    let [flags_and_opcode, length_code] = reader.read_u16().await?.to_be_bytes();
    let (extra_bytes, length) = match length_code {
        0..126 => (0, length_code.into()),
        126 => (2, reader.read_u16().await?.into()),
        127 => (8, reader.read_u64().await?),
        // The top bit says that the payload is XORed with a key. The protocol forbids a server to
        // do that, and a secret could not be found in such a payload.
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };

    let mut header = vec![flags_and_opcode, length_code];
    header.extend_from_slice(&length.to_be_bytes()[size_of::<u64>() - extra_bytes..]);
    Ok((header, length))
}
