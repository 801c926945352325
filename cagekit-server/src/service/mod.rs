//! The server's logic, with no transport in it: nothing here names an axum, hyper or tonic type.
//!
//! `settings` is what the server's owner chose. `app` is built from it once, and maps each token to
//! its tenant. `signing` makes the narrower tokens, which open one sandbox or one of its `ports`. At
//! start-up, `profiles` checks the policies that a request may pick, and `separation` refuses a set-up
//! in which one tenant could see another.
//!
//! A request is made by a `caller`, and reaches sandboxes, snapshots and logs only through that
//! caller's `tenant`, which enforces the caps. Each running sandbox has an `entry`, with what the
//! server adds to its handle:
//!
//! | Module | What it adds |
//! |---|---|
//! | `workspace` | The lock on a persistent workspace, and the cap on its size |
//! | `timeout` | A deadline that pauses the sandbox or closes it |
//! | `commands` | Processes that outlive their clients. `events` turns a process into a stream. |
//! | `contexts` | A notebook's list of interpreters |
//! | `watches` | The changes in a folder |
//!
//! `code` runs a cell, and `search` a search. `transfer` streams files in and out, with the help of `streams`. Errors are a
//! `failure`, which each API renders in its own format. `metrics` has the counters.

pub(crate) mod app;
pub(crate) mod caller;
pub(crate) mod code;
pub(crate) mod commands;
pub(crate) mod contexts;
pub(crate) mod entry;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod metrics;
pub(crate) mod ports;
pub(crate) mod profiles;
pub(crate) mod search;
mod separation;
pub(crate) mod settings;
pub(crate) mod signing;
pub(crate) mod streams;
pub(crate) mod tenant;
pub(crate) mod timeout;
pub(crate) mod transfer;
pub(crate) mod watches;
mod workspace;
