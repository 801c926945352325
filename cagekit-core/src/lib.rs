//! The traits, policy, tools, audit log and errors of cagekit. This crate knows no backend.
//!
//! Programs depend on the `cagekit` crate, which re-exports what they need from here.

#![forbid(unsafe_code)]

mod approval;
pub mod audit;
mod calls;
mod command;
#[doc(hidden)]
pub mod deadline;
mod edit;
mod encoding;
mod enforcement;
mod error;
mod file;
mod file_error;
pub mod guard;
mod head_and_tail;
#[doc(hidden)]
pub mod host;
mod network;
mod output;
mod path;
pub mod policy;
mod process;
mod progress;
mod run;
mod sandbox;
mod search;
#[doc(hidden)]
pub mod sync;
pub mod text;
pub mod tools;

pub use approval::{Approver, Call};
pub use calls::{Files, MAX_READ_BYTES, Run, Spawn};
pub use command::{Command, MAX_COMMAND_BYTES, Program};
pub use edit::Edit;
pub use enforcement::{Enforcement, Level, Protection, Status};
pub use error::{Error, Result};
pub use file::{FileInfo, FileKind, Listing, MAX_LISTING, PackOptions, ReadOptions, WriteOptions};
pub use file_error::FileError;
pub use head_and_tail::HeadAndTail;
pub use network::{Connection, Datagrams, Denial, Duplex, Loopback, OWN_FOLDER};
pub use output::{Cut, Exit, Limit, Output};
pub use path::check_path;
#[doc(hidden)]
pub use path::{USUAL_HOME, expand_home, path_bytes, spell_path, spell_workspace_path};
pub use process::{InputStream, OutputStream, Process, ProcessControl};
pub use progress::{Phase, Progress, ProgressListener};
pub use run::{Listener, RunRequest, wait_or_kill};
pub use sandbox::{Backend, Sandbox};
pub use search::{Match, Matches, Query, Search};
