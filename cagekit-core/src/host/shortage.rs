//! Running out of descriptors or memory, which passes and is nobody's misconfiguration.

use std::io;

use rustix::process::{Resource, getrlimit};

use crate::Error;

/// How the C library words `EMFILE` and `ENFILE`, and `ETOOMANYREFS`, which means that the
/// descriptors on their way through sockets have met the same limit.
const OUT_OF_DESCRIPTORS: [&str; 3] =
    ["too many open files", "no file descriptors available", "too many references"];

/// Whether the process or the machine has run out of descriptors or memory. That passes, so it must
/// never be taken to mean that a file is absent or a protection unavailable.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Sets a [shortage](is_shortage) apart, as the outer error.
pub fn unless_short<T>(result: io::Result<T>) -> io::Result<io::Result<T>> {
    match result {
        Err(error) if is_shortage(&error) => Err(error),
        other => Ok(other),
    }
}

/// Turns an error that came from a lack of descriptors into `Exhausted`, with the limit in its cure.
///
/// Any step can meet that lack, also in another process or in a library that passes on only text.
/// The step's own cure, such as checking a permission, would then mislead.
pub fn blame_shortage(error: Error) -> Error {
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
    if !OUT_OF_DESCRIPTORS.iter().any(|words| lowercase.contains(words)) {
        return error;
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let cure = format!("close some sandboxes or files, or raise `ulimit -n`, which is {limit}");
    Error::exhausted(cause, cure)
}
