//! Turns what the daemon answered into a cause and a cure.

use std::path::Path;

use bollard::errors::Error as ApiError;
use cagekit_core::host::unless_short;
use cagekit_core::text::{inert, shorten, shown};
use cagekit_core::{Error, Result};

use crate::NAME;

pub(crate) fn unavailable(cause: impl Into<String>, cure: impl Into<String>) -> Error {
    Error::backend_unavailable(NAME, cause, cure)
}

/// A file of the host's. One that is missing or closed to this user reads as empty.
pub(crate) fn read_if_there(file: &Path) -> Result<Vec<u8>> {
    unless_short(std::fs::read(file)).map(|read| read.unwrap_or_default()).map_err(|error| {
        unavailable(format!("reading {} failed: {error}", shown(file)), "close some files")
    })
}

/// A request that no policy should be able to fail.
pub(crate) fn failed(doing: &str) -> impl Fn(ApiError) -> Error {
    move |error| {
        let cure = match status(&error) {
            Some(_) => "see the Docker daemon's log, and check that its disk has room",
            None => "check that the Docker daemon is still running",
        };
        unavailable(format!("{doing} failed: {}", words(&error)), cure)
    }
}

/// The HTTP status, if the daemon answered at all.
pub(crate) fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The daemon's own words, or else the innermost cause: the outer ones only name libraries.
pub(crate) fn words(error: &ApiError) -> String {
    match error {
        ApiError::DockerResponseServerError { message, .. }
        | ApiError::DockerStreamError { error: message } => tame(message),
        _ => {
            let outermost: &dyn std::error::Error = error;
            let causes = std::iter::successors(Some(outermost), |error| error.source());
            tame(&causes.last().unwrap_or(outermost).to_string())
        }
    }
}

/// Makes text from a daemon fit for a message.
pub(crate) fn tame(text: &str) -> String {
    inert(&shorten(text.trim(), 2000))
}
