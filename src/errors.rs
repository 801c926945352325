//! Adjusts the errors of other crates to the call that met them.

use cagekit_core::Error;

/// Turns a configuration error into an argument error.
///
/// Sizes and durations are parsed by the policy's code, which reports [`Error::Config`]. A bad value
/// that was passed to one call is no fault of the policy.
pub(crate) fn as_argument_error(error: Error) -> Error {
    match error {
        Error::Config { cause, cure, .. } => Error::invalid_argument(cause, cure),
        other => other,
    }
}
