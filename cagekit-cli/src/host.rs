//! Small helpers for this process's own dealings with the operating system.

use std::fmt::Display;
use std::path::PathBuf;

use cagekit::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

/// Returns a function for `map_err` that turns an error on the host into cagekit's [`Error`].
///
/// `action` completes the message "... failed", as `"reading the file"` does.
pub(crate) fn host_error<E: Display>(action: &str) -> impl Fn(E) -> Error {
    move |error| {
        let cause = format!("{action} failed: {error}");
        cagekit_core::host::reclassify_shortage(Error::config(
            cause,
            "remove that cause, and try again",
        ))
    }
}

pub(crate) fn current_folder() -> Result<PathBuf> {
    std::env::current_dir().map_err(host_error("finding the current folder"))
}

/// Starts to listen for SIGINT and SIGTERM at once. The future completes when either arrives.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(host_error("listening for signals"));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;

    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
