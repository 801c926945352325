//! The host never trusts what a sandbox could have written.
//!
//! Most of these tests need two sandboxes in a row, or an act of the host's afterwards.
//! `support/afterwards.rs` has that pattern.

mod clients;
mod credentials;
mod hidden_in_git;
mod own_files;
mod protect;
mod repositories;
mod transfers;

use cagekit::{Builder, Level, Protection};

use crate::support::*;

/// A guarded file is mounted read-only and may lack write permission too. Either can come first.
const READ_ONLY: &[&str] = &["Read-only file system", "Permission denied"];
/// A mount point can be neither moved nor replaced.
const BUSY: &[&str] = &["Device or resource busy"];

/// Asserts that a sandbox starts, and says that `filesystem` falls short in these words.
async fn assert_declared(builder: Builder, words: &str) {
    let sandbox = start(builder).await;
    let status = sandbox.enforcement().get(Protection::Filesystem);
    assert!(status.level == Level::Approximate && status.detail.contains(words), "{status:?}");
    sandbox.close().await.unwrap();
}

/// Asserts that a script fails in a sandbox of its own, for one of these reasons.
async fn assert_cannot(builder: Builder, script: &str, reasons: &[&str]) {
    let sandbox = start(builder).await;
    assert_fails_with_one_of(&sandbox, script, reasons).await;
    sandbox.close().await.unwrap();
}
