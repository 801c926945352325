#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod code;
mod handle;
mod pool;
mod processes;
mod session;
mod start;
pub mod tools;

use cagekit_core::sync::lock;

pub use async_trait::async_trait;
pub use builder::Builder;
pub use cagekit_core::audit::{AuditSink, Decision};
pub use cagekit_core::policy::{Additions, Mount, Policy, Secret};
pub use cagekit_core::tools::{Tool, ToolContext, ToolDefinition, ToolResult};
pub use cagekit_core::{
    Approver, Backend, Call, Cut, Denial, Edit, Enforcement, Error, Exit, FileError, FileInfo,
    FileKind, Files, InputStream, Level, Limit, Listing, MAX_COMMAND_BYTES, MAX_LISTING,
    MAX_READ_BYTES, Match, Matches, Output, OutputStream, Phase, Process, ProcessControl, Program,
    Progress, Protection, Result, Run, Sandbox, Search, Spawn, Status, WriteOptions, audit, policy,
};
pub use cagekit_egress::{DenialWatch, MAX_CONNECTIONS};
pub use cagekit_snapshot::{Diff, Snapshot, SnapshotStore};
pub use code::{CodeError, CodeOutput, Language, Manager, RunCode};
pub use handle::SandboxHandle;
pub use pool::Pool;
pub use processes::Processes;
pub use processes::jobs::{Job, JobOutput};
pub use serde_json::{Value, json};
pub use session::timers::Busy;
pub use start::narrowing::Narrowing;
pub use start::prune::prune;

/// For writing a [`Backend`]: start [the guest](backend::guest) inside your boundary, and pass its
/// stream to [`connect`](backend::connect).
pub mod backend {
    pub use cagekit_core::{
        Command, Connection, Datagrams, Duplex, Edit, Listener, Loopback, Query, ReadOptions,
        RunRequest,
    };
    pub use cagekit_link::{Boundary, Ending, MAX_CALLS, Options, connect, guest, layout};
}

/// Begins to describe a sandbox. With no settings it has a private workspace and no network.
pub fn builder() -> Builder {
    Builder::default()
}

/// Lets a short-lived program overlap the cost of its first start with other work. It blocks.
#[doc(hidden)]
pub fn warm_up() {
    #[cfg(all(feature = "landlock", target_os = "linux"))]
    cagekit_landlock::warm_up();
}

/// A size or a duration that was given to one call is no part of the policy.
fn as_argument(error: Error) -> Error {
    match error {
        Error::Config { cause, cure, .. } => Error::invalid_argument(cause, cure),
        other => other,
    }
}
