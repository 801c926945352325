//! Implements the calls of a [`Sandbox`](cagekit_core::Sandbox).
//!
//! [`sandbox`] implements the trait, and passes each call to another module:
//!
//! - [`process`], [`files`], [`loopback`] and [`pause`] each turn a call into one request to the
//!   guest.
//! - [`search`], [`upload`] and [`download`] do their work on the host. They move a whole folder as
//!   one stream, which [`archive`] reads and writes. [`transfer`] is what the last two know of a
//!   sandbox, so that [`remote_transfers`] can run them for one on a server.
//!
//! The rest are helpers. [`file_call`] has the steps that all file calls share. [`host_path`]
//! resolves the host's side of a transfer, [`unpacker`] writes a downloaded folder, and
//! [`git_checkout`] completes an uploaded git repository.

pub mod archive;
mod download;
mod file_call;
mod files;
mod git_checkout;
mod host_path;
mod loopback;
pub(crate) mod pause;
mod process;
pub(crate) mod remote_transfers;
pub(crate) mod sandbox;
mod search;
mod transfer;
mod unpacker;
mod upload;
