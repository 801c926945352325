//! The host never trusts what a sandbox could have written.
//!
//! Most of these tests need two sandboxes in a row, or an action on the host after a sandbox has
//! run. `support/project.rs` has the helpers for that.

mod clients;
mod credentials;
mod hidden_in_git;
mod own_files;
mod protect;
mod repositories;
mod transfers;

use cagekit::{Builder, Level, Protection};

use crate::support::*;

/// The errors for writing to a guarded file. The file is mounted read-only and may lack write
/// permission too, and either check can come first.
const READ_ONLY_ERRORS: &[&str] = &["Read-only file system", "Permission denied"];
/// The error for moving, replacing or removing a mount point.
const BUSY_ERRORS: &[&str] = &["Device or resource busy"];

/// Asserts that a sandbox starts, and that its enforcement report rates `filesystem` as
/// approximate, with `expected_text` in the detail.
async fn assert_gap_is_reported(builder: Builder, expected_text: &str) {
    let sandbox = start(builder).await;
    let status = sandbox.enforcement().get(Protection::Filesystem);
    assert!(
        status.level == Level::Approximate && status.detail.contains(expected_text),
        "{status:?}"
    );
    sandbox.close().await.unwrap();
}

/// Starts a sandbox, asserts that a script fails there for one of `reasons`, and closes the
/// sandbox.
async fn assert_fails_in_new_sandbox(builder: Builder, script: &str, reasons: &[&str]) {
    let sandbox = start(builder).await;
    assert_fails_with_one_of(&sandbox, script, reasons).await;
    sandbox.close().await.unwrap();
}
