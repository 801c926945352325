//! Properties of the wire format that hold for any input.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use cagekit_guest::wire::{
    DecodeError, Decoder, Entry, Exit, Failure, FileKind, FrameBody, GREETING, Lane, Limit,
    MAX_CHUNK_BYTES, Metadata, Outcome, Program, Request, Setup, Spawn, ToGuest, ToHost, VERSION,
    append_data, append_message, decode, decode_entries, encode,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const TEXT: &str = "[ -~é\n\0]{0,8}";
const HEADER_BYTES: usize = 9;

/// A decoded frame: its stream id, its lane (`None` for a message), and its body.
type OwnedFrame = (u32, Option<Lane>, Vec<u8>);

/// Builds a frame header independently of the crate, so that a change to the layout fails a test.
fn header(length: usize, stream: u32, tag: u8) -> Vec<u8> {
    [&u32::try_from(length).unwrap().to_le_bytes()[..], &stream.to_le_bytes(), &[tag]].concat()
}

/// Decodes `bytes` in reads of the given sizes, and checks that the decoder's buffer stays within
/// its bound.
fn decode_in_reads(
    limit: usize,
    mut bytes: &[u8],
    reads: &[usize],
) -> Result<Vec<OwnedFrame>, DecodeError> {
    let mut decoder = Decoder::new(limit);
    let mut frames = Vec::new();
    // The bytes after the greeting that the decoder holds, but has not returned as frames yet.
    let mut buffered = 0;
    let bound = decoder.unfilled().len().max(2 * (HEADER_BYTES + limit));
    let mut greeting_remaining = GREETING.len();
    for (read_index, &size) in reads.iter().cycle().enumerate() {
        if bytes.is_empty() {
            break;
        }
        let unfilled = decoder.unfilled();
        assert!(!unfilled.is_empty(), "a read into no room would look like the stream's end");
        assert!(
            buffered + unfilled.len() <= bound,
            "{buffered} + {} is over {bound}",
            unfilled.len()
        );
        let count = size.min(unfilled.len()).min(bytes.len());
        unfilled[..count].copy_from_slice(&bytes[..count]);
        decoder.advance(count);
        bytes = &bytes[count..];
        let greeting_bytes = greeting_remaining.min(count);
        greeting_remaining -= greeting_bytes;
        buffered += count - greeting_bytes;
        while let Some(frame) = decoder.next_frame()? {
            let (lane, body) = match frame.body {
                FrameBody::Message(body) => (None, body),
                FrameBody::Data(lane, body) => (Some(lane), body),
            };
            buffered -= HEADER_BYTES + body.len();
            frames.push((frame.stream, lane, body.to_vec()));
        }
        // Shrinking must lose nothing, whenever it happens.
        if read_index % 7 == 6 {
            decoder.shrink();
        }
    }
    Ok(frames)
}

/// Returns cheap test data in which a shifted or swapped byte shows, because its period is prime.
fn pattern(length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(length / period.len() + 1);
    bytes.truncate(length);
    bytes
}

fn reads() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..20_usize, 1..10_000_usize, Just(usize::MAX)], 1..6)
}

fn lane() -> impl Strategy<Value = Lane> {
    select(vec![Lane::Input, Lane::Output, Lane::Stderr])
}

fn metadata() -> impl Strategy<Value = Metadata> {
    let kind = select(vec![FileKind::File, FileKind::Folder, FileKind::Link, FileKind::Other]);
    (kind, any::<(u64, u32, (i64, u32), (u32, u32))>()).prop_map(
        |(kind, (size, mode, modified, owner))| Metadata { owner, kind, size, mode, modified },
    )
}

fn to_host() -> impl Strategy<Value = ToHost> {
    let limit = option::of(select(vec![Limit::Memory, Limit::Processes, Limit::Disk]));
    let exit =
        (any::<(u8, bool, bool)>(), limit).prop_map(|((code, signalled, timed_out), limit)| {
            Outcome::Exited(Exit { code, signalled, timed_out, limit })
        });
    let outcome = prop_oneof![exit, metadata().prop_map(Outcome::Metadata), Just(Outcome::Done)];
    let failure = any::<i32>().prop_flat_map(|errno| {
        use Failure::{Cancelled, Cwd, File, NotRegularFile, Start};
        select(vec![File(errno), NotRegularFile, Cwd(errno), Start(errno), Cancelled])
    });
    prop_oneof![
        select(vec![ToHost::Ready, ToHost::InputClosed, ToHost::End, ToHost::AlarmFired]),
        TEXT.prop_map(ToHost::SetupFailed),
        any::<u32>().prop_map(|pid| ToHost::Started { pid }),
        any::<u32>().prop_map(ToHost::Credit),
        lane().prop_map(ToHost::LaneEnd),
        prop_oneof![outcome.prop_map(Ok), failure.prop_map(Err)].prop_map(ToHost::Outcome),
    ]
}

prop_compose! {
    /// One of each message to the guest.
    fn to_guest()(
        workdir in TEXT,
        path in vec(any::<u8>(), 0..8),
        env in vec((TEXT, TEXT), 0..3),
        program in prop_oneof![TEXT.prop_map(Program::Shell), TEXT.prop_map(Program::Bash), vec(TEXT, 0..3).prop_map(Program::Argv)],
        filter in vec(any::<(u16, u8, u8, u32)>(), 0..3),
        cwd in option::of(vec(any::<u8>(), 0..8)),
        lane in lane(),
        (flag, other_flag, mode, credit, signal) in any::<(bool, bool, Option<u32>, u32, i32)>(),
        (offset, length, limit) in any::<(u64, u64, u64)>(),
    ) -> Vec<ToGuest> {
        let requests = [
            Request::Spawn(Spawn { program, env: env.clone(), cwd, user: flag.then(|| "nobody".to_owned()), has_stdin: flag, streams: if flag { cagekit_guest::wire::Streams::Merged } else { cagekit_guest::wire::Streams::OutputTerminal((80, 24)) }, terminal_size: other_flag.then_some((80, 24)), terminal_settings: flag.then(|| vec![1, 2]), is_job: flag, report_events: other_flag, timeout: flag.then_some(Duration::from_nanos(offset)) }),
            Request::Read { path: path.clone(), offset, length, max_bytes: limit },
            Request::Write { path: path.clone(), append: flag, mode },
            Request::List { path: path.clone(), recursive: flag, limit },
            Request::Stat { path: path.clone(), follow_links: flag },
            Request::Remove { path: path.clone(), recursive: flag },
        ];
        let others = [
            ToGuest::Setup(Setup { workdir, env, filter, ..Setup::default() }),
            ToGuest::InputEnd,
            ToGuest::Credit(lane, credit),
            ToGuest::Discard(lane),
            ToGuest::Signal(signal),
            ToGuest::Cancel,
            ToGuest::Alarm { after: Duration::from_nanos(length), cancel_marker: b"mark".to_vec() },
        ];
        requests.into_iter().map(ToGuest::Open).chain(others).collect()
    }
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let path = vec(any::<u8>(), 0..8);
    vec((path, metadata()).prop_map(|(path, metadata)| Entry { path, metadata }), 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn frames_round_trip_however_they_are_split(
        calls in vec((any::<u32>(), to_host(), lane(), prop_oneof![8 => 0..6000_usize, 1 => MAX_CHUNK_BYTES - 1..MAX_CHUNK_BYTES + 2]), 0..6),
        reads in reads(),
    ) {
        let mut bytes = GREETING.to_vec();
        let mut sent = Vec::new();
        for (stream, message, lane, length) in calls {
            let data = pattern(length);
            append_message(&mut bytes, stream, &message);
            append_data(&mut bytes, stream, lane, &data);
            sent.push((stream, None, encode(&message)));
            sent.extend(data.chunks(MAX_CHUNK_BYTES).map(|chunk| (stream, Some(lane), chunk.to_vec())));
        }
        prop_assert!(decode_in_reads(MAX_CHUNK_BYTES, &bytes, &reads)? == sent);
    }

    // Random bytes alone would fail at their first header, so valid frames that make the buffer
    // grow come first.
    #[test]
    fn any_bytes_keep_the_decoder_in_bounds_and_decode_alike_in_any_split(
        limit in prop_oneof![0..20_000_usize, Just(4096), Just(8192)],
        frames in vec((any::<Index>(), any::<bool>(), 0..4_u8), 0..12),
        noise in vec(prop_oneof![0..4_u8, any::<u8>()], 0..40),
        reads in reads(),
    ) {
        let mut bytes = GREETING.to_vec();
        for (length, is_largest, tag) in frames {
            let length = if is_largest { limit } else { length.index(limit + 1) };
            bytes.extend([header(length, 1, tag), pattern(length)].concat());
        }
        bytes.extend(noise);
        prop_assert!(decode_in_reads(limit, &bytes, &reads) == decode_in_reads(limit, &bytes, &[usize::MAX]));
    }

    #[test]
    fn an_oversized_header_is_refused_before_its_body(
        limit in 0..=MAX_CHUNK_BYTES,
        excess in prop_oneof![Just(1), 1..u32::MAX as usize - MAX_CHUNK_BYTES],
        tag in 0..4_u8,
        reads in reads(),
    ) {
        let decode_header = |length| decode_in_reads(limit, &[&GREETING[..], &header(length, 1, tag)].concat(), &reads);
        let length = limit + excess;
        prop_assert_eq!(decode_header(length), Err(DecodeError::Oversized { length, limit }));
        prop_assert!(decode_header(limit).is_ok());
    }

    #[test]
    fn an_unknown_tag_is_refused_before_its_body(tag in 4..=u8::MAX, reads in reads()) {
        let bytes = [&GREETING[..], &header(1, 1, tag)].concat();
        prop_assert_eq!(decode_in_reads(MAX_CHUNK_BYTES, &bytes, &reads), Err(DecodeError::Tag(tag)));
    }

    #[test]
    fn a_wrong_greeting_is_told_from_a_wrong_version(index in 0..8_usize, flip in 1..=u8::MAX, reads in reads()) {
        let mut greeting = GREETING;
        greeting[index] ^= flip;
        let expected = if index == 7 { DecodeError::Version(VERSION ^ flip) } else { DecodeError::Greeting };
        prop_assert_eq!(decode_in_reads(MAX_CHUNK_BYTES, &greeting, &reads), Err(expected));
    }

    #[test]
    fn messages_round_trip(to_host in to_host(), to_guest in to_guest()) {
        prop_assert_eq!(decode(&encode(&to_host)), Ok(to_host));
        for message in to_guest {
            prop_assert_eq!(decode(&encode(&message)), Ok(message));
        }
    }

    #[test]
    fn a_message_must_fill_its_frame(message in to_host(), cut in any::<Index>(), extra in any::<u8>()) {
        let bytes = encode(&message);
        prop_assert_eq!(decode::<ToHost>(&bytes[..cut.index(bytes.len())]), Err(DecodeError::Message));
        prop_assert_eq!(decode::<ToHost>(&[bytes, vec![extra]].concat()), Err(DecodeError::Message));
    }

    // The bytes are mostly small, to select real enum variants, or 0xff, to make huge lengths.
    #[test]
    fn no_bytes_panic_as_a_message_or_overfill_a_listing(
        bytes in vec(prop_oneof![4 => 0..4_u8, 1 => Just(0xff), 1 => any::<u8>()], 0..40),
        limit in 0..3_usize,
    ) {
        let _ = (decode::<ToHost>(&bytes), decode::<ToGuest>(&bytes));
        prop_assert!(decode_entries(&bytes, limit).unwrap_or_default().len() <= limit);
    }

    #[test]
    fn a_listing_decodes_only_if_it_is_whole_and_within_its_limit(entries in entries(), limit in 0..10_usize) {
        let bytes: Vec<u8> = entries.iter().flat_map(encode).collect();
        let expected = if entries.len() <= limit { Ok(entries) } else { Err(DecodeError::Message) };
        prop_assert_eq!(decode_entries(&bytes, limit), expected);
        prop_assert_eq!(decode_entries(&bytes[..bytes.len() - 1], limit), Err(DecodeError::Message));
    }
}
