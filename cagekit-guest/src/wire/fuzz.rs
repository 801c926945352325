//! What must hold of the decoder for any input. `scripts/fuzz` looks for one where it does not.

use super::archive::Record;
use super::{
    Body, Decoder, GREETING, MAX_CHUNK, Malformed, ToGuest, ToHost, decode, decode_entries, encode,
};

/// Reads what follows a greeting, and gives the number of frames. How it is split changes nothing.
pub fn frames(bytes: &[u8]) -> usize {
    let stream = [&GREETING, bytes].concat();
    let whole = read(&stream, usize::MAX);
    assert_eq!(whole, read(&stream, 1 + bytes.len() % 13));
    whole.0.len()
}

fn read(mut stream: &[u8], step: usize) -> (Vec<String>, Option<Malformed>) {
    let (mut decoder, mut frames) = (Decoder::new(MAX_CHUNK), Vec::new());
    loop {
        match decoder.next_frame() {
            Err(malformed) => return (frames, Some(malformed)),
            Ok(Some(frame)) => {
                check(frame.body);
                frames.push(format!("{frame:?}"));
            }
            Ok(None) if stream.is_empty() => return (frames, None),
            Ok(None) => {
                decoder.shrink();
                let space = decoder.space();
                assert!((1..=2 * MAX_CHUNK).contains(&space.len()));
                let (piece, rest) = stream.split_at(space.len().min(step).min(stream.len()));
                space[..piece.len()].copy_from_slice(piece);
                decoder.filled(piece.len());
                stream = rest;
            }
        }
    }
}

fn check(body: Body<'_>) {
    match body {
        Body::Message(bytes) => {
            let _ = decode::<ToGuest>(bytes);
            if let Ok(message) = decode::<ToHost>(bytes) {
                assert_eq!(decode(&encode(&message)), Ok(message));
            }
        }
        Body::Data(_, bytes) => drop((decode::<Record>(bytes), decode_entries(bytes, 100))),
    }
}

#[test]
fn it_holds_for_the_seed() {
    assert_eq!(frames(&std::fs::read("../fuzz/seeds/frames/call").unwrap()), 3);
}
