//! The gRPC client with which cagekit uses a sandbox on a server.
//!
//! Programs use `cagekit::connect`, which needs that crate's feature `remote`.
//!
//! A [`Server`] is a connection. It starts or finds a [`RemoteSandbox`], which implements the same
//! [`Sandbox`](cagekit_core::Sandbox) trait as a local one. The client decides nothing: the server
//! applies the policy, and keeps the audit log.
//!
//! ```no_run
//! use cagekit_client::Server;
//! use cagekit_core::{Command, RunRequest, Sandbox};
//!
//! # async fn example(token: &str) -> cagekit_core::Result<()> {
//! let server = Server::connect("http://localhost:8700", token, None).await?;
//! let sandbox = server.create(Default::default()).await?;
//! let output = sandbox.run(RunRequest::new(Command::new("uname"))).await?;
//! assert!(output.success());
//! sandbox.close().await
//! # }
//! ```
//!
//! # Layout
//!
//! Each module uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `sandbox` | The [`RemoteSandbox`], which passes each call to one of the next four |
//! | `run`, `process`, `files`, `tunnel` | Commands, spawned processes, files and ports |
//! | `session` | Follows the sandbox's state, so that a handle can tell it without a call |
//! | `snapshots`, `logs` | What outlives a sandbox |
//! | `server`, `errors` | The connection, and what becomes of a failed call |
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![forbid(unsafe_code)]

mod errors;
mod files;
mod logs;
mod process;
mod run;
mod sandbox;
mod server;
mod session;
mod snapshots;
mod tunnel;

pub use sandbox::RemoteSandbox;
pub use server::{Client, Server};
pub use session::BusyGuard;

/// Makes the gRPC call `$method` through `$target`, which is a [`Server`] or a [`RemoteSandbox`].
#[macro_export]
macro_rules! call {
    ($target:expr, $method:ident, $request:expr) => {
        $target
            .call($request, |mut client: $crate::Client, request| async move {
                client.$method(request).await
            })
            .await
    };
}
