//! The host's end of the stream to a cagekit guest.
//!
//! A backend starts the [`guest`] inside a boundary, and hands the stream to [`connect`], which
//! makes a [`Sandbox`](cagekit_core::Sandbox) of it.
//!
//! The guest is not trusted, since the code beside it may take it over. Every frame, buffer and
//! wait here is bounded, and a guest that breaks the protocol loses its sandbox.

#![forbid(unsafe_code)]

mod calls;
mod connect;
mod report;
mod host;
mod mux;
mod paths;
mod seccomp;

use cagekit_core::sync::lock;

pub use calls::archive;
pub use connect::{Boundary, Ending, Options, WATCHED_MEMORY, connect};
pub use host::owner::{Owner, is_own_proc};
pub use host::{cache, guest, image, layout, system_view};
pub use mux::connection::MAX_CALLS;
#[doc(hidden)]
pub use {report::GuardSupport, host::path_map::Relocation, seccomp::Bare};
