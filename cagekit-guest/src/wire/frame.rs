//! Splits the byte stream into frames.
//!
//! A frame is `length: u32 LE, stream: u32 LE, tag: u8`, followed by `length` bytes. Tag 0 marks a
//! message, and any other tag is the number of a [`Lane`].

use std::fmt;
use std::io::IoSlice;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{GREETING, MAX_CHUNK_BYTES, VERSION};

const HEADER_BYTES: usize = 9;
const MESSAGE_TAG: u8 = 0;
const IDLE_BUFFER_BYTES: usize = 4096;

/// The smallest chunk that [`write_or_append_data`] writes directly. A smaller one is cheaper to
/// copy, and to write together with the frames that follow it.
const MIN_DIRECT_WRITE_BYTES: usize = 16 * 1024;

/// One of a stream's three byte channels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    /// Host to guest: a command's standard input, or a file to write.
    Input = 1,
    /// Guest to host: a command's standard output, a file, or a listing.
    Output = 2,
    /// Guest to host: a command's standard error, or the paths that a file call failed on.
    Stderr = 3,
}

/// One frame, borrowed from a [`Decoder`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The stream that the frame belongs to.
    pub stream: u32,
    /// The frame's payload.
    pub body: FrameBody<'a>,
}

/// The payload of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameBody<'a> {
    /// One message, for [`decode`].
    Message(&'a [u8]),
    /// Bytes on a lane.
    Data(Lane, &'a [u8]),
}

/// The peer sent bytes that are not this protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecodeError {
    /// The stream does not begin with the greeting.
    Greeting,
    /// The greeting names another version.
    Version(u8),
    /// A frame is longer than allowed.
    Oversized {
        /// The length in its header.
        length: usize,
        /// The longest allowed.
        limit: usize,
    },
    /// A frame has an unknown tag.
    Tag(u8),
    /// A message does not decode.
    Message,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Greeting => write!(f, "something other than cagekit's greeting"),
            Self::Version(other) => write!(f, "protocol version {other} instead of {VERSION}"),
            Self::Oversized { length, limit } => {
                write!(f, "an oversized frame ({length} bytes, and the limit is {limit})")
            }
            Self::Tag(tag) => write!(f, "a malformed frame (unknown tag {tag})"),
            Self::Message => write!(f, "a malformed message"),
        }
    }
}

impl std::error::Error for DecodeError {}

/// Serialises a message.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    // Serialising these plain types into a vector cannot fail. If it ever did, the peer would
    // reject the empty message.
    postcard::to_allocvec(message).unwrap_or_default()
}

/// Deserialises a message, which must fill `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match postcard::take_from_bytes(bytes) {
        Ok((message, [])) => Ok(message),
        _ => Err(DecodeError::Message),
    }
}

/// Appends a message frame to `out`.
pub fn append_message(out: &mut Vec<u8>, stream: u32, message: &impl Serialize) {
    append_frame(out, stream, MESSAGE_TAG, &encode(message));
}

/// Appends `bytes` to `out` as data frames.
pub fn append_data(out: &mut Vec<u8>, stream: u32, lane: Lane, bytes: &[u8]) {
    for chunk in bytes.chunks(MAX_CHUNK_BYTES) {
        append_frame(out, stream, lane as u8, chunk);
    }
}

/// Like [`append_data`], but avoids copying large chunks.
///
/// While `out` is empty, each large chunk is first passed to `write`, which returns how many bytes
/// it wrote. Only the rest is appended to `out`.
pub fn write_or_append_data(
    out: &mut Vec<u8>,
    (stream, lane): (u32, Lane),
    bytes: &[u8],
    mut write: impl FnMut(&[IoSlice<'_>]) -> usize,
) {
    for chunk in bytes.chunks(MAX_CHUNK_BYTES) {
        let header = header(stream, lane as u8, chunk);
        let write_directly = out.is_empty() && chunk.len() >= MIN_DIRECT_WRITE_BYTES;
        let written =
            if write_directly { write(&[IoSlice::new(&header), IoSlice::new(chunk)]) } else { 0 };

        let written_of_chunk = written.saturating_sub(HEADER_BYTES);
        out.extend_from_slice(header.get(written..).unwrap_or_default());
        out.extend_from_slice(chunk.get(written_of_chunk..).unwrap_or_default());
    }
}

fn header(stream: u32, tag: u8, body: &[u8]) -> [u8; HEADER_BYTES] {
    let [l0, l1, l2, l3] = u32::try_from(body.len()).unwrap_or(u32::MAX).to_le_bytes();
    let [s0, s1, s2, s3] = stream.to_le_bytes();
    [l0, l1, l2, l3, s0, s1, s2, s3, tag]
}

fn append_frame(out: &mut Vec<u8>, stream: u32, tag: u8, body: &[u8]) {
    out.reserve(HEADER_BYTES + body.len());
    out.extend(header(stream, tag, body));
    out.extend_from_slice(body);
}

/// Checks the greeting, and splits the bytes after it into frames.
///
/// Read into [`unfilled`](Self::unfilled), pass the number of bytes to [`advance`](Self::advance),
/// and call [`next_frame`](Self::next_frame) until it returns `None`. The buffer never grows past
/// twice the largest frame allowed.
///
/// ```
/// use std::io::Read;
///
/// use cagekit_guest::wire::{self, Decoder, FrameBody, GREETING, Lane, MAX_CHUNK_BYTES};
///
/// let mut sent = GREETING.to_vec();
/// wire::append_data(&mut sent, 7, Lane::Output, b"hello");
///
/// let mut decoder = Decoder::new(MAX_CHUNK_BYTES);
/// let count = sent.as_slice().read(decoder.unfilled())?;
/// decoder.advance(count);
///
/// let body = decoder.next_frame()?.map(|frame| frame.body);
/// assert_eq!(body, Some(FrameBody::Data(Lane::Output, b"hello")));
/// assert_eq!(decoder.next_frame()?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Decoder {
    buffer: Vec<u8>,
    /// `buffer[start..end]` holds the bytes that have been read but not yet decoded.
    start: usize,
    end: usize,
    limit: usize,
    has_greeting: bool,
}

impl Decoder {
    /// Creates a decoder that refuses frames longer than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { buffer: vec![0; IDLE_BUFFER_BYTES], start: 0, end: 0, limit, has_greeting: false }
    }

    /// Returns the free part of the buffer, for the next read.
    pub fn unfilled(&mut self) -> &mut [u8] {
        let was_full = self.end == self.buffer.len();
        if self.start > 0 && (was_full || self.start == self.end) {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }

        // Grow if a frame does not fit. Also grow if a read filled the buffer, so that a busy
        // stream takes fewer system calls.
        let size = self.buffer.len();
        if self.end == size || (was_full && size < self.limit.min(2 * MAX_CHUNK_BYTES)) {
            self.buffer.resize(size * 2, 0);
        }
        &mut self.buffer[self.end..]
    }

    /// Accepts `count` bytes that were read into [`unfilled`](Self::unfilled).
    pub fn advance(&mut self, count: usize) {
        self.end = self.end.saturating_add(count).min(self.buffer.len());
    }

    /// Frees the memory that a burst of traffic took, unless the buffer holds undecoded bytes.
    pub fn shrink(&mut self) {
        if self.start == self.end && self.buffer.len() > IDLE_BUFFER_BYTES {
            *self = Self { has_greeting: self.has_greeting, ..Self::new(self.limit) };
        }
    }

    /// Returns the next complete frame, if there is one. A bad header is refused before its body
    /// arrives.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, DecodeError> {
        if !self.has_greeting && !self.take_greeting()? {
            return Ok(None);
        }
        let unread = &self.buffer[self.start..self.end];
        let Some((&[l0, l1, l2, l3, s0, s1, s2, s3, tag], rest)) = unread.split_first_chunk()
        else {
            return Ok(None);
        };

        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        if length > self.limit {
            return Err(DecodeError::Oversized { length, limit: self.limit });
        }
        let lane = [Lane::Input, Lane::Output, Lane::Stderr].into_iter().find(|&l| l as u8 == tag);
        if lane.is_none() && tag != MESSAGE_TAG {
            return Err(DecodeError::Tag(tag));
        }

        let Some(bytes) = rest.get(..length) else { return Ok(None) };
        self.start += HEADER_BYTES + length;
        let body = match lane {
            Some(lane) => FrameBody::Data(lane, bytes),
            None => FrameBody::Message(bytes),
        };
        Ok(Some(Frame { stream: u32::from_le_bytes([s0, s1, s2, s3]), body }))
    }

    /// Consumes the greeting. Returns `false` if it has not fully arrived yet.
    fn take_greeting(&mut self) -> Result<bool, DecodeError> {
        let Some(&greeting) = self.buffer[self.start..self.end].first_chunk::<8>() else {
            return Ok(false);
        };
        match greeting {
            GREETING => {
                self.start += GREETING.len();
                self.has_greeting = true;
                Ok(true)
            }
            [name @ .., version] if GREETING.starts_with(&name) => {
                Err(DecodeError::Version(version))
            }
            _ => Err(DecodeError::Greeting),
        }
    }
}
