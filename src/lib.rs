//! cagekit runs an AI agent's tool calls in a sandbox, from inside your own process.
//!
//! One API and one policy work on four backends: Landlock, Docker (or Podman), gVisor and
//! Kubernetes. The default backend needs only Linux 5.19, and no daemon, image or root. Inside a
//! sandbox, code has the host's system folders read-only, a private `/workspace`, and no network. If
//! files, network or system calls cannot be confined, the sandbox does not start.
//!
//! ```
//! #[tokio::main]
//! async fn main() -> cagekit::Result<()> {
//!     let sandbox = cagekit::builder().memory("512MiB").start().await?;
//!
//!     sandbox.files().write("main.py", "print(6 * 7)").await?;
//!     assert_eq!(sandbox.run("python3 main.py").await?.stdout_text(), "42\n");
//!
//!     // A model calls tools by name, and reads the answer as text.
//!     let result = sandbox.call_tool("shell_exec", r#"{"command": "rm -rf /"}"#).await?;
//!     assert!(result.is_error);
//!
//!     sandbox.close().await
//! }
//! ```
//!
//! # The main types
//!
//! A [`Builder`] describes a sandbox. It holds a [`Policy`], which you set with its methods or read
//! from a file: limits, host folders, a network allowlist and secrets.
//!
//! [`Builder::start`] returns a [`SandboxHandle`], and [`Builder::pool`] a [`Pool`] of them. The
//! handle has every call:
//!
//! | To | Call | Which gives |
//! |---|---|---|
//! | Run a command | [`run`](SandboxHandle::run), [`spawn`](SandboxHandle::spawn) | [`Output`], [`Process`] |
//! | Run code that keeps its state | [`run_code`](SandboxHandle::run_code) | [`CodeOutput`] |
//! | Read and write files | [`files`](SandboxHandle::files) | [`Files`] |
//! | Give a model its tools | [`tool_definitions`](SandboxHandle::tool_definitions), [`call_tool`](SandboxHandle::call_tool) | [`ToolDefinition`], [`ToolResult`] |
//! | Save the workspace, and go back | [`snapshot`](SandboxHandle::snapshot), [`restore`](SandboxHandle::restore) | [`Snapshot`] |
//! | Prepare one machine for many runs | [`snapshot_with`](SandboxHandle::snapshot_with), [`Builder::snapshot`] | [`SnapshotScope`] |
//! | See which protections were applied | [`enforcement`](SandboxHandle::enforcement) | [`Enforcement`] |
//! | See what happened | [`audit_log`](SandboxHandle::audit_log) | [`audit::Record`] |
//!
//! Each call passes the policy, your [`Approver`] if you gave one, and the audit log before it
//! runs. Every failure is an [`Error`], which names its cause and its cure.
//!
//! To extend cagekit, implement [`Tool`] (see [`tools`]), [`Approver`], [`AuditSink`] or
//! [`Backend`] (see [`backend`]).
//!
//! # Cargo features
//!
//! | Feature | Default | What it adds |
//! |---|---|---|
//! | `landlock`, `docker`, `gvisor` | on | That backend. `landlock` and `gvisor` need Linux. |
//! | `kubernetes` | off | That backend |
//! | `kubernetes-any-api-version` | off | The same, for a program that chooses `k8s-openapi`'s version itself |
//! | `remote` | off | `connect`, which gives the same [`SandboxHandle`] for a sandbox on a server |
//! | `tls-interception` | on | Secrets in HTTPS requests |
//! | `sqlite` | on | Audit logs in an SQLite file |
//! | `postgres` | off | Audit logs in PostgreSQL |
//!
//! The manual is in the repository's `docs` folder. It has guides, every policy key, and the
//! security model.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod builder;
mod code;
#[cfg(feature = "remote")]
mod connect;
mod errors;
mod handle;
mod pool;
mod processes;
mod session;
mod start;
pub mod tools;

pub use async_trait::async_trait;
pub use builder::Builder;
pub use cagekit_core::audit::{AuditSink, Decision};
pub use cagekit_core::policy::{Additions, Mount, Policy, Secret};
pub use cagekit_core::tools::{Tool, ToolContext, ToolDefinition, ToolResult};
pub use cagekit_core::{
    Approver, Backend, Call, Cut, Denial, Edit, Enforcement, Error, Exit, FileError, FileInfo,
    FileKind, Files, ImageConfig, InputStream, Level, Limit, Listing, MAX_COMMAND_BYTES,
    MAX_LISTING, MAX_READ_BYTES, Match, Matches, Output, OutputStream, Phase, Process,
    ProcessControl, Program, Progress, Protection, Result, Run, Sandbox, Search, Spawn, Status,
    Usage, WriteOptions, audit, policy,
};
pub use cagekit_egress::{DenialWatch, MAX_CONNECTIONS};
pub use cagekit_snapshot::{Diff, Snapshot, SnapshotScope, SnapshotStore};
#[doc(hidden)]
pub use code::{CellEvent, Surroundings};
pub use code::{CodeError, CodeOutput, Language, Manager, MimeData, RichResult, RunCode};
#[cfg(feature = "remote")]
pub use connect::{Connect, SandboxInfo, connect};
pub use handle::SandboxHandle;
pub use pool::Pool;
pub use processes::{Job, JobOutput, Processes};
pub use serde_json::{Value, json};
pub use session::Busy;
pub use start::{Homes, Narrowing, prune, prune_homes, prune_pods};

/// Helpers for writing a [`Backend`] of your own.
///
/// A backend only has to start [the guest](backend::guest), a small static program, inside its
/// boundary, and pass the stream to that program to [`connect`](backend::connect). Commands, files
/// and the network then work as on the built-in backends.
pub mod backend {
    pub use cagekit_core::{
        Command, Connection, Datagrams, Duplex, Edit, Listener, Loopback, Query, ReadOptions,
        RunRequest,
    };
    pub use cagekit_link::{
        Boundary, BoundaryFeatures, Ending, MAX_CALLS, Options, connect, guest, layout,
    };
}

/// Returns a new [`Builder`]. With no settings, a sandbox has a private workspace and no network.
pub fn builder() -> Builder {
    Builder::default()
}

/// Does the one-time work of a process's first start, so that a short-lived program can do it on
/// another thread while it is busy with something else. This function blocks.
#[doc(hidden)]
pub fn warm_up() {
    #[cfg(all(feature = "landlock", target_os = "linux"))]
    cagekit_landlock::warm_up();
}
