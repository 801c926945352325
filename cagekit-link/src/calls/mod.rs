//! Implements the calls of a [`Sandbox`](cagekit_core::Sandbox).
//!
//! [`sandbox`] implements the trait, and passes each call to another module:
//!
//! - [`process`], [`files`] and [`loopback`] each turn a call into one request to the guest.
//! - [`search`], [`upload`] and [`download`] do their work on the host. They move a whole folder as
//!   one stream, which [`archive`] reads and writes.
//!
//! The rest are helpers. `paths` resolves a path inside the sandbox, and [`host_path`] resolves
//! one on the host. [`unpacker`] writes a downloaded folder, and [`git_checkout`] completes an uploaded
//! git repository.

pub mod archive;
mod download;
mod files;
mod loopback;
mod process;
pub(crate) mod sandbox;
mod search;
mod git_checkout;
mod host_path;
mod unpacker;
mod upload;
