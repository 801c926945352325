//! Properties that the decoder must have for any input. `scripts/fuzz` searches for an input that
//! breaks them.

use super::archive::Record;
use super::{
    Body, Decoder, GREETING, MAX_CHUNK, Malformed, ToGuest, ToHost, decode, decode_entries, encode,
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
fn decode_stream(mut stream: &[u8], max_read_size: usize) -> (Vec<String>, Option<Malformed>) {
    let mut decoder = Decoder::new(MAX_CHUNK);
    let mut frames = Vec::new();
    loop {
        match decoder.next_frame() {
            Err(malformed) => return (frames, Some(malformed)),
            Ok(Some(frame)) => {
                check_body(frame.body);
                frames.push(format!("{frame:?}"));
            }
            Ok(None) if stream.is_empty() => return (frames, None),
            Ok(None) => {
                decoder.shrink();
                let space = decoder.space();
                assert!((1..=2 * MAX_CHUNK).contains(&space.len()));
                let (piece, rest) =
                    stream.split_at(space.len().min(max_read_size).min(stream.len()));
                space[..piece.len()].copy_from_slice(piece);
                decoder.filled(piece.len());
                stream = rest;
            }
        }
    }
}

/// Checks that no body makes decoding panic, and that a message to the host survives a round trip.
fn check_body(body: Body<'_>) {
    match body {
        Body::Message(bytes) => {
            let _ = decode::<ToGuest>(bytes);
            if let Ok(message) = decode::<ToHost>(bytes) {
                assert_eq!(decode(&encode(&message)), Ok(message));
            }
        }
        Body::Data(_, bytes) => {
            let _ = decode::<Record>(bytes);
            let _ = decode_entries(bytes, 100);
        }
    }
}

#[test]
fn the_seed_decodes_to_three_frames() {
    assert_eq!(frames(&std::fs::read("../fuzz/seeds/frames/call").unwrap()), 3);
}
