//! The gRPC API of `cagekit serve`, which its server and its client share.
//!
//! [`v1`] is generated from `proto/cagekit/v1/sandboxes.proto`, which has the documentation of every
//! call. [`convert`] turns the library's values into those messages and back, with the two directions
//! of each side by side.
//!
//! ```
//! use cagekit_core::Program;
//! use cagekit_proto::v1;
//!
//! let message = v1::Program::try_from(Program::from("make test"))?;
//! assert_eq!(Program::try_from(message)?, Program::from("make test"));
//! # Ok::<(), cagekit_core::Error>(())
//! ```
//!
//! This crate is a detail of cagekit. Its Rust interface may change in any release, but the `.proto`
//! file only grows.

#![forbid(unsafe_code)]

pub mod convert;

/// The messages, the client and the server's trait.
#[allow(missing_docs, unreachable_pub, clippy::all, reason = "the code is generated")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/cagekit.v1.rs"));
}

/// The encoded `FileDescriptorSet` of the API, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The name of every call, such as `RunCode`.
pub const METHODS: &[&str] = include!(concat!(env!("OUT_DIR"), "/methods.rs"));

/// The most bytes that cagekit puts in one message of a stream.
pub const CHUNK_BYTES: usize = 256 << 10;

/// How much unread input the server holds for a spawned process.
pub const INPUT_WINDOW_BYTES: usize = 512 << 10;

/// The most records in one page of the audit log.
pub const MAX_LOG_PAGE: usize = 1000;
