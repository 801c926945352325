//! The HTTP front of cagekit, which `cagekit serve` runs: a REST API, and E2B's protocol.
//!
//! It finds out who is calling, keeps count, and translates. What a sandbox may do is the library's
//! to decide. Every request passes `gate`, and reaches sandboxes only through its own `Tenant`.
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![forbid(unsafe_code)]

mod e2b;
mod http;
mod middleware;
mod rest;
mod server;
mod service;

pub use server::Server;
pub use service::settings::{Limits, Settings, Shared, TenantSettings};
