//! The protocol between host and guest.
//!
//! Each side first sends [`GREETING`]. After that, everything travels in [`Frame`]s, and each frame
//! belongs to a numbered *stream*. Stream 0 carries the set-up. Every other stream is one call:
//!
//! 1. The host opens the stream with a [`Request`].
//! 2. Bulk data flows on the stream's three [`Lane`]s, which work like standard input, output and
//!    error. Control messages are [`ToGuest`] and [`ToHost`].
//! 3. The guest sends the result as [`ToHost::Outcome`], and closes the stream with
//!    [`ToHost::End`].
//!
//! Each lane has its own flow control. A sender may have at most [`WINDOW_BYTES`] unacknowledged
//! bytes on a lane, and the receiver acknowledges them with `Credit` messages. A stalled lane
//! therefore holds up nothing else.
//!
//! Messages are encoded with `postcard`, which writes positions and not names, so the order of
//! fields and variants is part of the protocol.
//!
//! [`archive`] is the format in which a folder travels on a lane. [`plan`] is a separate exchange,
//! which happens before the guest starts, and so are [`helper`] and [`pod`].

pub mod archive;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod helper;
mod message;
#[cfg(target_os = "linux")]
pub mod packet;
pub mod plan;
pub mod pod;

pub use frame::{
    DecodeError, Decoder, Frame, FrameBody, Lane, append_data, append_message, decode, encode,
    write_or_append_data,
};
pub use message::{
    DiskWatch, Entry, Exit, Failure, FileKind, FileOwner, Limit, Limits, Metadata, Outcome,
    Program, Request, RootIds, RootSetup, SeccompProgram, Setup, SocketRequest, Spawn, Streams,
    ToGuest, ToHost, Usage, decode_entries,
};

/// The protocol's version. Increase it with any change to a frame, a message or the plan.
pub const VERSION: u8 = 8;

/// The first bytes in each direction.
pub const GREETING: [u8; 8] = [b'c', b'a', b'g', b'e', b'k', b'i', b't', VERSION];

/// The sixth argument that marks an `fchownat` as the guest's own, so that the seccomp filter does not
/// pass it to the guest. It is no secret, because a command that uses it only gets the kernel's answer.
pub const GUESTS_CHOWN: u64 = u64::from_le_bytes(*b"ownchown");

/// The stream that carries the set-up.
pub const SETUP_STREAM: u32 = 0;

/// The most bytes that may be unacknowledged on one lane.
pub const WINDOW_BYTES: usize = 1024 * 1024;

/// A receiver acknowledges in steps of at least this many bytes.
pub const CREDIT_STEP_BYTES: usize = WINDOW_BYTES / 4;

/// The largest data frame, and the largest frame of any kind that the guest may send.
pub const MAX_CHUNK_BYTES: usize = 512 * 1024;

/// The most folders that a listing reports as incomplete.
pub const MAX_INCOMPLETE_FOLDERS: usize = 8;

/// The largest frame that the host may send. A whole command line must fit in one frame.
pub const MAX_REQUEST_BYTES: usize = 8 * 1024 * 1024;
