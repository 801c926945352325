//! The server's logic, with no transport in it: nothing here names an axum, hyper or `http` type.
//!
//! `settings` is what the server's owner chose. `app` is built from it once, and maps each token to
//! its tenant. At start-up, `profiles` checks the policies that a request may pick, and
//! `separation` refuses a set-up in which one tenant could see another.
//!
//! A request is made by a `caller`, and reaches sandboxes and snapshots only through that caller's
//! `tenant`, which enforces the caps. `workspace` locks a tenant's persistent workspace. `events`
//! turns a process into a stream, and `commands` keeps the processes that outlive their clients.
//!
//! Errors are a `failure`, which each API renders in its own format. `metrics` has the counters.

pub(crate) mod app;
pub(crate) mod caller;
pub(crate) mod commands;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod metrics;
pub(crate) mod profiles;
mod separation;
pub(crate) mod settings;
pub(crate) mod tenant;
mod workspace;
