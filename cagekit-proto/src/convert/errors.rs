//! Errors, which keep their codes and their messages on the way to a client.

use cagekit_core::text::shorten;
use cagekit_core::{Error, FileError};
use prost::Message;
use tonic::Status;
use tonic::metadata::MetadataValue;

use crate::v1::ErrorDetails;

/// The metadata that has an error's code, for clients that do not decode the details.
pub const CODE_KEY: &str = "cagekit-code";
const DETAILS_KEY: &str = "cagekit-error-bin";

/// The details travel as a header, and gRPC's clients take 8 KiB of those.
const MAX_TEXT_BYTES: usize = 1500;
const MAX_PATH_BYTES: usize = 2048;

/// The codes that only a server has.
const SERVER_CODES: [&str; 12] = [
    "Internal",
    "NotFound",
    "RateLimited",
    "SandboxNotFound",
    "Stalled",
    "TooLarge",
    "TooManyConnections",
    "Unauthorized",
    "WorkspaceFull",
    "WorkspaceInUse",
    "WrongHost",
    "WrongOrigin",
];

/// Adds an error's code and details to its status.
pub fn attach_details(status: &mut Status, details: &ErrorDetails) {
    let metadata = status.metadata_mut();
    if let Ok(code) = details.code.parse() {
        metadata.insert(CODE_KEY, code);
    }
    metadata.insert_bin(DETAILS_KEY, MetadataValue::from_bytes(&details.encode_to_vec()));
}

/// Returns the details of a status, if cagekit's server made it.
pub fn details_of(status: &Status) -> Option<ErrorDetails> {
    ErrorDetails::decode(status.metadata().get_bin(DETAILS_KEY)?.to_bytes().ok()?).ok()
}

impl From<&Error> for ErrorDetails {
    fn from(error: &Error) -> Self {
        let mut details = Self { code: error.code().to_owned(), ..Self::default() };
        let whole_message = error.to_string();
        let (cause, cure): (&str, &str) = match error {
            Error::Config { cause, cure, .. }
            | Error::InvalidArgument { cause, cure, .. }
            | Error::PolicyDenied { cause, cure, .. }
            | Error::Exhausted { cause, cure, .. } => (cause, cure),
            Error::BackendUnavailable { backend, cause, cure, .. } => {
                details.backend.clone_from(backend);
                (cause, cure)
            }
            Error::SandboxLost { cause, .. } => (cause, ""),
            Error::File(error) => {
                details.errno = Some(error.errno());
                details.path = shorten(error.path(), MAX_PATH_BYTES);
                (error.message(), "")
            }
            _ => (&whole_message, ""),
        };
        details.cause = shorten(cause, MAX_TEXT_BYTES);
        details.cure = shorten(cure, MAX_TEXT_BYTES);
        details
    }
}

impl From<ErrorDetails> for Error {
    fn from(details: ErrorDetails) -> Self {
        let ErrorDetails { code, cause: message, cure, backend, errno, path } = details;
        if let Some(errno) = errno {
            return FileError::from_errno(errno, &path).with_message(message).into();
        }
        let (cause, cure) = match message.rsplit_once("; ") {
            Some(both) if cure.is_empty() => both,
            _ => (message.as_str(), cure.as_str()),
        };
        match code.as_str() {
            "ConfigError" => Self::config(cause, cure),
            "InvalidArgument" => Self::invalid_argument(cause, cure),
            "BackendUnavailable" => Self::backend_unavailable(backend, cause, cure),
            "PolicyDenied" => Self::policy_denied(cause, cure),
            "Exhausted" => Self::exhausted(cause, cure),
            "ToolFailed" => Self::tool_failed(message),
            "AuditFailed" => Self::audit_failed(cause, cure),
            // A local store has one code for these three.
            "SnapshotFailed" | "SnapshotNotFound" | "SnapshotDamaged" => {
                Self::snapshot_failed(cause, cure)
            }
            "SandboxClosed" => Self::SandboxClosed,
            "SandboxLost" => Self::sandbox_lost(message),
            "SandboxPaused" => Self::SandboxPaused,
            other => {
                let known = SERVER_CODES.into_iter().find(|known| *known == other);
                Self::server(known.unwrap_or("ServerError"), message)
            }
        }
    }
}
