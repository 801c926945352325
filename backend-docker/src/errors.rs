//! Turns the daemon's errors into cagekit's, each with a cause and a cure.

use std::path::Path;

use bollard::errors::Error as ApiError;
use cagekit_core::host::propagate_shortage;
use cagekit_core::text::{inert, shorten, shown};
use cagekit_core::{Error, Result};

use crate::NAME;

const MAX_MESSAGE_BYTES: usize = 2000;

pub(crate) fn unavailable(cause: impl Into<String>, cure: impl Into<String>) -> Error {
    Error::backend_unavailable(NAME, cause, cure)
}

/// Reads a host file. A file that is missing or unreadable counts as empty, but running out of file
/// descriptors or memory is an error.
pub(crate) fn read_or_empty(file: &Path) -> Result<Vec<u8>> {
    match propagate_shortage(std::fs::read(file)) {
        Ok(result) => Ok(result.unwrap_or_default()),
        Err(error) => {
            Err(unavailable(format!("reading {} failed: {error}", shown(file)), "close some files"))
        }
    }
}

/// Converts the error of a request that no policy should be able to make fail, and so blames the
/// daemon. `action` completes the message "... failed".
pub(crate) fn request_failed(action: &str) -> impl Fn(ApiError) -> Error {
    move |error| {
        let cure = match status(&error) {
            Some(_) => "see the Docker daemon's log, and check that its disk has room",
            None => "check that the Docker daemon is still running",
        };
        unavailable(format!("{action} failed: {}", error_message(&error)), cure)
    }
}

/// The HTTP status, if the daemon answered at all.
pub(crate) fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The daemon's own message, or else that of the innermost cause. The outer causes only name
/// libraries.
pub(crate) fn error_message(error: &ApiError) -> String {
    match error {
        ApiError::DockerResponseServerError { message, .. }
        | ApiError::DockerStreamError { error: message } => sanitise(message),
        _ => {
            let outermost: &dyn std::error::Error = error;
            let causes = std::iter::successors(Some(outermost), |error| error.source());
            sanitise(&causes.last().unwrap_or(outermost).to_string())
        }
    }
}

/// Shortens text from a daemon and makes it safe to print, for use in a message.
pub(crate) fn sanitise(text: &str) -> String {
    inert(&shorten(text.trim(), MAX_MESSAGE_BYTES))
}
