//! Framing: `length: u32 LE, stream: u32 LE, tag: u8`, then `length` bytes.

use std::fmt;
use std::io::IoSlice;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{GREETING, MAX_CHUNK, VERSION};

const HEADER: usize = 9;
const MESSAGE_TAG: u8 = 0;
const IDLE_BUFFER: usize = 4096;

/// A smaller frame is cheaper to copy, and to write together with those that follow it.
const BULK: usize = 16 * 1024;

/// One of a stream's three byte channels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    /// Host to guest: a command's standard input, or a file to write.
    Input = 1,
    /// Guest to host: a command's standard output, a file, or a listing.
    Output = 2,
    /// Guest to host: a command's standard error.
    Errors = 3,
}

/// One frame, borrowed from a [`Decoder`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The stream that it belongs to.
    pub stream: u32,
    /// What it carries.
    pub body: Body<'a>,
}

/// What a frame carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body<'a> {
    /// One message, for [`decode`].
    Message(&'a [u8]),
    /// Bytes on a lane.
    Data(Lane, &'a [u8]),
}

/// The peer sent bytes that are not this protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Malformed {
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

impl fmt::Display for Malformed {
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

impl std::error::Error for Malformed {}

/// Serialises a message.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    // Writing these plain types to a vector cannot fail, and no message decodes from nothing.
    postcard::to_allocvec(message).unwrap_or_default()
}

/// Deserialises a message, which must fill `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    match postcard::take_from_bytes(bytes) {
        Ok((message, [])) => Ok(message),
        _ => Err(Malformed::Message),
    }
}

/// Appends a message frame to `out`.
pub fn put_message(out: &mut Vec<u8>, stream: u32, message: &impl Serialize) {
    put(out, stream, MESSAGE_TAG, &encode(message));
}

/// Appends `bytes` to `out` as data frames.
pub fn put_data(out: &mut Vec<u8>, stream: u32, lane: Lane, bytes: &[u8]) {
    bytes.chunks(MAX_CHUNK).for_each(|chunk| put(out, stream, lane as u8, chunk));
}

/// Like [`put_data`], but spares bulk bytes a copy: while nothing waits in `out`, they are first
/// offered to `write`, which says how many it took.
pub fn offer_data(
    out: &mut Vec<u8>,
    (stream, lane): (u32, Lane),
    bytes: &[u8],
    mut write: impl FnMut(&[IoSlice<'_>]) -> usize,
) {
    for chunk in bytes.chunks(MAX_CHUNK) {
        let header = header(stream, lane as u8, chunk);
        let is_worth_it = out.is_empty() && chunk.len() >= BULK;
        let taken = if is_worth_it { write(&[&header[..], chunk].map(IoSlice::new)) } else { 0 };
        out.extend_from_slice(header.get(taken..).unwrap_or_default());
        out.extend_from_slice(chunk.get(taken.saturating_sub(HEADER)..).unwrap_or_default());
    }
}

fn header(stream: u32, tag: u8, body: &[u8]) -> [u8; HEADER] {
    let [l0, l1, l2, l3] = u32::try_from(body.len()).unwrap_or(u32::MAX).to_le_bytes();
    let [s0, s1, s2, s3] = stream.to_le_bytes();
    [l0, l1, l2, l3, s0, s1, s2, s3, tag]
}

fn put(out: &mut Vec<u8>, stream: u32, tag: u8, body: &[u8]) {
    out.reserve(HEADER + body.len());
    out.extend(header(stream, tag, body));
    out.extend_from_slice(body);
}

/// Checks the greeting and splits the bytes after it into frames.
///
/// Read into [`space`](Self::space), report the count to [`filled`](Self::filled), and take frames
/// until there are none. The buffer never grows past twice the largest frame allowed.
#[derive(Debug)]
pub struct Decoder {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    limit: usize,
    greeted: bool,
}

impl Decoder {
    /// A decoder that refuses frames longer than `limit`.
    pub fn new(limit: usize) -> Self {
        Self { buffer: vec![0; IDLE_BUFFER], start: 0, end: 0, limit, greeted: false }
    }

    /// Room for the next read.
    pub fn space(&mut self) -> &mut [u8] {
        let was_full = self.end == self.buffer.len();
        if self.start > 0 && (was_full || self.start == self.end) {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        // Grow for a frame that does not fit, and for a busy stream, to save system calls.
        let size = self.buffer.len();
        if self.end == size || (was_full && size < self.limit.min(2 * MAX_CHUNK)) {
            self.buffer.resize(size * 2, 0);
        }
        &mut self.buffer[self.end..]
    }

    /// Accepts `count` bytes that were read into [`space`](Self::space).
    pub fn filled(&mut self, count: usize) {
        self.end = self.end.saturating_add(count).min(self.buffer.len());
    }

    /// Gives back the memory that a burst took, unless a frame is under way.
    pub fn shrink(&mut self) {
        if self.start == self.end && self.buffer.len() > IDLE_BUFFER {
            *self = Self { greeted: self.greeted, ..Self::new(self.limit) };
        }
    }

    /// The next whole frame, if there is one. A bad header is refused before its body arrives.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Malformed> {
        if !self.greeted && !self.take_greeting()? {
            return Ok(None);
        }
        let unread = &self.buffer[self.start..self.end];
        let Some((&[l0, l1, l2, l3, s0, s1, s2, s3, tag], rest)) = unread.split_first_chunk()
        else {
            return Ok(None);
        };
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        if length > self.limit {
            return Err(Malformed::Oversized { length, limit: self.limit });
        }
        let lane = [Lane::Input, Lane::Output, Lane::Errors].into_iter().find(|&l| l as u8 == tag);
        if lane.is_none() && tag != MESSAGE_TAG {
            return Err(Malformed::Tag(tag));
        }
        let Some(bytes) = rest.get(..length) else { return Ok(None) };
        self.start += HEADER + length;
        let body = lane.map_or(Body::Message(bytes), |lane| Body::Data(lane, bytes));
        Ok(Some(Frame { stream: u32::from_le_bytes([s0, s1, s2, s3]), body }))
    }

    fn take_greeting(&mut self) -> Result<bool, Malformed> {
        let Some(&greeting) = self.buffer[self.start..self.end].first_chunk::<8>() else {
            return Ok(false);
        };
        match greeting {
            GREETING => {
                self.start += GREETING.len();
                self.greeted = true;
                Ok(true)
            }
            [name @ .., version] if GREETING.starts_with(&name) => Err(Malformed::Version(version)),
            _ => Err(Malformed::Greeting),
        }
    }
}
