//! The server that `cagekit serve` runs. On one port it offers a REST API, gRPC, E2B's protocol, and
//! the ports of its sandboxes.
//!
//! Describe the server in [`Settings`], and create a [`Server`] from them. Each bearer token is a
//! *tenant* ([`TenantSettings`]), which sees only its own sandboxes, snapshots and logs, and has
//! its own [`Limits`]. The server refuses to start if a profile would show one tenant more of
//! another than [`Sharing`] allows.
//!
//! The server only authenticates callers, enforces the limits, and translates requests into calls
//! of the [`cagekit`] library. The library decides what a sandbox may do.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use cagekit_server::{Limits, Server, Settings, Sharing, TenantSettings};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let tenant = TenantSettings {
//!     name: "alice".to_owned(),
//!     token: std::env::var("ALICE_TOKEN")?,
//!     persistent_workspace: false,
//!     metrics: false,
//!     max_sandboxes: None,
//!     profiles: None,
//! };
//! let limits = Limits {
//!     max_sandboxes: 10,
//!     max_snapshots: 100,
//!     max_connections: 64,
//!     max_rate: 100,
//!     max_body_bytes: 8 << 20,
//!     max_upload_bytes: 1 << 30,
//!     max_disk_bytes: 100 << 30,
//!     max_workspace_bytes: 10 << 30,
//!     idle_timeout: Duration::from_secs(30 * 60),
//!     client_timeout: Duration::from_secs(30),
//!     drain_timeout: Duration::from_secs(10),
//! };
//! let settings = Settings {
//!     policy: cagekit::Policy::default(),
//!     tenants: vec![tenant],
//!     data_folder: "/var/lib/cagekit".into(),
//!     audit: None,
//!     private_files: Vec::new(),
//!     trusted_files: Vec::new(),
//!     private_values: Vec::new(),
//!     sharing: Sharing::default(),
//!     allowed_hosts: Vec::new(),
//!     port_origin: None,
//!     tls: None,
//!     max_memory_bytes: Some(64 << 30),
//!     limits,
//! };
//!
//! let server = Server::new(settings).await?;
//! let listener = cagekit_http::listen(([127, 0, 0, 1], 8700).into())?;
//! server.serve(listener, std::future::pending()).await;
//! # Ok(())
//! # }
//! ```
//!
//! # Layout
//!
//! Each layer uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `server`, `middleware` | Joins the APIs, and checks every request |
//! | `rest`, `grpc`, `e2b` | The routes and handlers of each API, which only translate |
//! | `ports` | The proxy to servers inside sandboxes |
//! | `http` | Extractors, bodies and responses that the APIs share |
//! | `service` | Tenants, profiles, caps and workspaces, with no transport in it |
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![forbid(unsafe_code)]

mod e2b;
mod grpc;
mod http;
mod middleware;
mod ports;
mod rest;
mod server;
mod service;

pub use server::Server;
pub use service::ports::PortOrigin;
pub use service::settings::{Limits, Settings, Sharing, TenantSettings};
