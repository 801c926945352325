//! The protocol between host and guest.
//!
//! Each side first sends [`GREETING`]. Frames follow, and each belongs to a stream. Stream 0
//! carries the set-up; every other stream is one call, which the host opens with a [`Request`] and
//! the guest closes with [`ToHost::End`]. Bulk bytes travel on a stream's [`Lane`]s, and a sender
//! may have at most [`WINDOW`] unacknowledged bytes on each, so a stalled lane holds up nothing else.

pub mod archive;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod message;
#[cfg(target_os = "linux")]
pub mod packet;
pub mod plan;

pub use frame::{
    Body, Decoder, Frame, Lane, Malformed, decode, encode, offer_data, put_data, put_message,
};
pub use message::{
    Entry, Exit, Failure, FileKind, Filter, Limit, Limits, Metadata, Outcome, Program, Request,
    Setup, Socket, Spawn, ToGuest, ToHost, decode_entries,
};

/// The protocol's version. Raise it with any change to a frame, a message or the plan.
pub const VERSION: u8 = 2;

/// The first bytes in each direction.
pub const GREETING: [u8; 8] = [b'c', b'a', b'g', b'e', b'k', b'i', b't', VERSION];

/// The stream that carries the set-up.
pub const SETUP_STREAM: u32 = 0;

/// The most bytes that may be unacknowledged on one lane.
pub const WINDOW: usize = 512 * 1024;

/// A receiver acknowledges in steps of at least this many bytes.
pub const CREDIT_STEP: usize = WINDOW / 4;

/// The largest data frame, and the largest frame of any kind that the guest may send.
pub const MAX_CHUNK: usize = 128 * 1024;

/// The most folders that a listing names as incomplete.
pub const MAX_UNLISTED: usize = 8;

/// The largest frame that the host may send. A command line travels in one.
pub const MAX_REQUEST: usize = 8 * 1024 * 1024;
