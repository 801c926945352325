//! The traits, policy, tools, audit log and errors of cagekit. This crate knows no backend.
//!
//! Programs depend on the `cagekit` crate, which re-exports what they need from here.

#![forbid(unsafe_code)]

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
pub mod sync;
pub mod text;
pub mod tools;

pub use approval::{Approver, Call};
pub use backend::{
    Backend, Connection, Datagrams, Denial, Duplex, Enforcement, Level, Loopback, OWN_FOLDER,
    Phase, Progress, ProgressListener, Protection, Sandbox, Status,
};
pub use command::{
    Command, Cut, Exit, HeadAndTail, InputStream, Limit, Listener, MAX_COMMAND_BYTES, Output,
    OutputStream, Process, ProcessControl, Program, Run, RunRequest, Spawn, wait_or_kill,
};
pub use error::{Error, Result};
pub use files::path::check_path;
#[doc(hidden)]
pub use files::path::{USUAL_HOME, expand_home, path_bytes, spell_path, spell_workspace_path};
pub use files::{
    Edit, FileError, FileInfo, FileKind, Files, Listing, MAX_LISTING, MAX_READ_BYTES, Match,
    Matches, PackOptions, Query, ReadOptions, Search, WriteOptions,
};

type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
