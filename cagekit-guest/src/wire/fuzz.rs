//! Properties that the decoder must have for any input. `scripts/fuzz` searches for an input that
//! breaks them.

use super::archive::Record;
use super::{
    DecodeError, Decoder, FrameBody, GREETING, MAX_CHUNK_BYTES, ToGuest, ToHost, decode,
    decode_entries, encode,
};

/// Decodes `bytes` as what follows a greeting, and returns the number of frames.
///
/// Panics if the result depends on how the bytes are split into reads.
pub fn frames(bytes: &[u8]) -> usize {
    let stream = [&GREETING, bytes].concat();
    let in_large_reads = decode_stream(&stream, usize::MAX);
    let in_small_reads = decode_stream(&stream, 1 + bytes.len() % 13);
    assert_eq!(in_large_reads, in_small_reads);

    let (frames, _) = in_large_reads;
    frames.len()
}

/// Returns the debug text of each frame, and the error that ended the stream, if any.
fn decode_stream(mut stream: &[u8], max_read_size: usize) -> (Vec<String>, Option<DecodeError>) {
    let mut decoder = Decoder::new(MAX_CHUNK_BYTES);
    let mut frames = Vec::new();
    loop {
        match decoder.next_frame() {
            Err(error) => return (frames, Some(error)),
            Ok(Some(frame)) => {
                check_body(frame.body);
                frames.push(format!("{frame:?}"));
            }
            Ok(None) if stream.is_empty() => return (frames, None),
            Ok(None) => {
                decoder.shrink();
                let unfilled = decoder.unfilled();
                assert!((1..=2 * MAX_CHUNK_BYTES).contains(&unfilled.len()));
                let (piece, rest) =
                    stream.split_at(unfilled.len().min(max_read_size).min(stream.len()));
                unfilled[..piece.len()].copy_from_slice(piece);
                decoder.advance(piece.len());
                stream = rest;
            }
        }
    }
}

/// Checks that no body makes decoding panic, and that a message to the host survives a round trip.
fn check_body(body: FrameBody<'_>) {
    match body {
        FrameBody::Message(bytes) => {
            let _ = decode::<ToGuest>(bytes);
            if let Ok(message) = decode::<ToHost>(bytes) {
                assert_eq!(decode(&encode(&message)), Ok(message));
            }
        }
        FrameBody::Data(_, bytes) => {
            let _ = decode::<Record>(bytes);
            let _ = decode_entries(bytes, 100);
        }
    }
}

#[test]
fn the_seed_decodes_to_three_frames() {
    assert_eq!(frames(&std::fs::read("../fuzz/seeds/frames/call").unwrap()), 3);
}
