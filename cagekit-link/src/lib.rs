//! The host's end of the stream to a cagekit guest.
//!
//! A backend starts the [`guest`] inside a boundary, and hands the stream to [`connect`], which
//! makes a [`Sandbox`](cagekit_core::Sandbox) of it.
//!
//! The guest is not trusted, since the code beside it may take it over. Every frame, buffer and
//! wait here is bounded, and a guest that breaks the protocol loses its sandbox.

#![forbid(unsafe_code)]

pub mod archive;
pub mod cache;
mod connect;
mod download;
mod driver;
mod files;
mod guard_report;
pub mod guest;
pub mod image;
mod lanes;
pub mod layout;
mod link;
mod loopback;
mod outbox;
mod owner;
mod paths;
mod patience;
mod process;
mod relocation;
mod sandbox;
mod search;
mod seccomp;
mod stream;
pub mod system_view;
mod tracked;
mod transfer;
mod unpack;
mod upload;

use cagekit_core::sync::lock;

pub use connect::{Boundary, Ending, Options, WATCHED_MEMORY, connect};
pub use link::MAX_CALLS;
pub use owner::{Owner, is_own_proc};
#[doc(hidden)]
pub use {guard_report::GuardSupport, relocation::Relocation, seccomp::Bare};
