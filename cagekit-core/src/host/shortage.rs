//! Recognises a shortage: the host has run out of file descriptors or memory. A shortage is
//! temporary, and is not a mistake in the configuration.

use std::io;

use rustix::process::{Resource, getrlimit};

use crate::Error;

/// The C libraries' messages for `EMFILE`, `ENFILE` and `ETOOMANYREFS`. The last means that the
/// file descriptors in transit through sockets have reached the same limit.
const OUT_OF_DESCRIPTORS_MESSAGES: [&str; 3] =
    ["too many open files", "no file descriptors available", "too many references"];

/// Whether the process or the machine has run out of file descriptors or memory. That is temporary,
/// so it must never be taken to mean that a file is absent or that a protection is unavailable.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Returns a [shortage](is_shortage) as the outer error, so that a caller can propagate it with `?`
/// and still handle any other error itself.
pub fn propagate_shortage<T>(result: io::Result<T>) -> io::Result<io::Result<T>> {
    match result {
        Err(error) if is_shortage(&error) => Err(error),
        other => Ok(other),
    }
}

/// Turns an error that was caused by a lack of file descriptors into [`Error::Exhausted`], with the
/// current limit in its cure. Any other error is returned unchanged.
///
/// Any step can run out of descriptors, and its own cure, such as checking a permission, would then
/// mislead. The error is recognised by its text, because it may come from another process or from a
/// library that passes on only text.
pub fn reclassify_shortage(error: Error) -> Error {
    let cause = match &error {
        Error::Config { cause, .. }
        | Error::BackendUnavailable { cause, .. }
        | Error::Exhausted { cause, .. }
        | Error::AuditFailed { cause, .. }
        | Error::SnapshotFailed { cause, .. }
        | Error::SandboxLost { cause } => cause,
        _ => return error,
    };
    let lowercase = cause.to_lowercase();
    if !OUT_OF_DESCRIPTORS_MESSAGES.iter().any(|message| lowercase.contains(message)) {
        return error;
    }

    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let cure = format!("close some sandboxes or files, or raise `ulimit -n`, which is {limit}");
    Error::exhausted(cause, cure)
}
