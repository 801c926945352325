//! The traits, policy, tools, audit log and errors of cagekit. This crate knows no backend.
//!
//! Programs depend on the `cagekit` crate, which re-exports what they need from here. Depend on
//! this crate directly only for a part that it does not re-export.
//!
//! # Overview
//!
//! A [`Backend`] takes a resolved [`policy`] and starts a [`Sandbox`]. The sandbox runs commands
//! and file calls, and its [`Enforcement`] report says which protections were really applied.
//!
//! Callers do not use a `Sandbox` directly. They use the builders on top of it: [`Run`] runs a
//! command to its end and returns its [`Output`], [`Spawn`] starts a [`Process`] that runs on its
//! own, and [`Files`] reads, writes, edits and searches files. A model reaches the same calls
//! through [`tools`], by name and with JSON arguments.
//!
//! The `cagekit` crate checks each call before the sandbox sees it. The policy comes first,
//! including the command [`guard`], and then the program's own [`Approver`]. The call and its
//! outcome are recorded in the [`audit`] log. Every failure is an [`Error`].
//!
//! # Example
//!
//! This function works with any backend. It starts a sandbox, runs one command and closes the
//! sandbox. It sits below the checks and the audit log, which only the `cagekit` crate adds.
//!
//! ```
//! use cagekit_core::policy::ResolvedPolicy;
//! use cagekit_core::{Backend, Command, Result, RunRequest};
//!
//! async fn kernel_name(backend: &dyn Backend, policy: &ResolvedPolicy) -> Result<String> {
//!     let sandbox = backend.start(policy).await?;
//!     let output = sandbox.run(RunRequest::new(Command::new(["uname", "-s"]))).await?;
//!     sandbox.close().await?;
//!     Ok(output.stdout_text().into_owned())
//! }
//! ```
//!
//! # Cargo features
//!
//! - `sqlite` (default): audit logs in SQLite.
//! - `postgres`: audit logs in PostgreSQL.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod approval;
pub mod audit;
mod backend;
mod command;
#[doc(hidden)]
pub mod deadline;
mod error;
mod files;
pub mod guard;
#[doc(hidden)]
pub mod host;
pub mod policy;
#[doc(hidden)]
pub mod screen;
#[doc(hidden)]
pub mod sync;
pub mod text;
pub mod tools;

pub use approval::{Approver, Call};
#[doc(hidden)]
pub use backend::WorkspaceSharing;
pub use backend::{
    Backend, Connection, Datagrams, Denial, Duplex, Enforcement, INTERNAL_FOLDER, ImageConfig,
    Level, Loopback, Phase, Progress, ProgressListener, Protection, Sandbox, Status, Usage,
};
pub use command::{
    Command, Cut, Exit, HeadAndTail, InputStream, Limit, Listener, MAX_COMMAND_BYTES, Output,
    OutputStream, Process, ProcessControl, Program, Run, RunRequest, Spawn, wait_or_kill,
};
#[doc(hidden)]
pub use command::{OutputChunk, Streams};
pub use error::{Error, Result};
pub use files::path::check_path;
#[doc(hidden)]
pub use files::path::{DEFAULT_HOME, escape_path, escape_workspace_path, expand_home, path_bytes};
pub use files::{
    Edit, FileError, FileInfo, FileKind, Files, Listing, MAX_LISTING, MAX_READ_BYTES, Match,
    Matches, PackOptions, Query, ReadOptions, Search, WriteOptions,
};
#[doc(hidden)]
pub use files::{EditReport, SKIPPED_NAMES};

/// The future that an awaited builder, such as [`Run`], turns into.
type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
