//! The error type of a request. Each API renders it in its own format.

use std::fmt::Display;
use std::time::Duration;

use cagekit::Error;
use cagekit::policy::Size;
use cagekit_core::text::{quoted, shorten};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// Messages are truncated to this size, because a parser's error may quote the whole request.
const MAX_MESSAGE_BYTES: usize = 2048;

/// Why a request failed.
#[derive(Debug, Clone, serde::Serialize, schemars::JsonSchema)]
pub(crate) struct Failure {
    #[serde(skip)]
    pub(crate) kind: FailureKind,
    /// A stable name for the kind of failure, such as `PolicyDenied` or `ENOENT`.
    pub(crate) code: &'static str,
    /// What went wrong, and how to fix it.
    pub(crate) message: String,
    /// The library's error, if the client may see all of it.
    #[serde(skip)]
    pub(crate) source: Option<Box<Error>>,
}

/// The broad class of a failure, from which a transport derives its status code.
#[derive(Debug, Clone, Copy)]
pub(crate) enum FailureKind {
    InvalidArgument,
    Unauthenticated,
    PermissionDenied,
    NotFound,
    WrongMethod,
    TimedOut,
    /// The request conflicts with the current state, as when a file exists or a lock is taken.
    Conflict,
    /// The sandbox closed or was lost during the request.
    SandboxGone,
    TooLarge,
    /// A cap has been reached, or the host is short of a resource.
    Exhausted,
    Internal,
    Unsupported,
    /// The backend or the audit log is down.
    Unavailable,
    /// The server inside a sandbox did not answer.
    BadGateway,
    DiskFull,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, code: &'static str, message: impl Display) -> Self {
        Self { kind, code, message: shorten(&message.to_string(), MAX_MESSAGE_BYTES), source: None }
    }

    pub(crate) fn invalid(cause: impl Display, cure: &str) -> Self {
        Error::invalid_argument(cause.to_string(), cure).into()
    }

    pub(crate) fn stalled(timeout: Duration) -> Self {
        let message = format!("no more of the body came for {timeout:?}; send it again");
        Self::new(FailureKind::TimedOut, "Stalled", message)
    }

    pub(crate) fn unread(timeout: Duration) -> Self {
        let message = format!("the answer was not read for {timeout:?}; read it sooner");
        Self::new(FailureKind::TimedOut, "Stalled", message)
    }

    /// `what` is too large, as in "the body".
    pub(crate) fn too_large(what: &str, max_bytes: u64) -> Self {
        let message =
            format!("{what} is over {}; send less at a time", Size::from_bytes(max_bytes));
        Self::new(FailureKind::TooLarge, "TooLarge", message)
    }

    pub(crate) fn not_found(message: impl Display) -> Self {
        Self::new(FailureKind::NotFound, "NotFound", message)
    }

    pub(crate) fn sandbox_not_found(id: &str) -> Self {
        let message = format!("the sandbox {} was not found; it may have expired", quoted(id));
        Self::new(FailureKind::NotFound, "SandboxNotFound", message)
    }

    /// Like [`sandbox_not_found`](Self::sandbox_not_found), for a sandbox that died of `loss`.
    pub(crate) fn sandbox_lost(id: &str, loss: Error) -> Self {
        let message = format!("the sandbox {} was not found, because {loss}", quoted(id));
        let failure = Self::new(FailureKind::NotFound, "SandboxNotFound", message);
        Self { source: Some(loss.into()), ..failure }
    }

    /// Logs `error`, and returns a failure that leaves it out. Only the server's owner may see the
    /// cause of an internal error.
    pub(crate) fn internal(error: impl Display) -> Self {
        tracing::error!(%error, "a request failed");
        let message = "the server failed; its owner can find the cause in its log";
        Self::new(FailureKind::Internal, "Internal", message)
    }

    /// Whether the sandbox never existed, has closed or was lost.
    pub(crate) fn is_sandbox_missing(&self) -> bool {
        matches!(self.code, "SandboxNotFound" | "SandboxClosed" | "SandboxLost")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Config { .. } | Error::InvalidArgument { .. } => FailureKind::InvalidArgument,
            Error::PolicyDenied { .. } => FailureKind::PermissionDenied,
            Error::Exhausted { .. } => FailureKind::Exhausted,
            Error::SandboxClosed | Error::SandboxLost { .. } => FailureKind::SandboxGone,
            Error::SandboxPaused => FailureKind::Conflict,
            Error::BackendUnavailable { .. } => FailureKind::Unavailable,
            Error::File(file_error) => match file_error.code() {
                "ENOENT" => FailureKind::NotFound,
                "EACCES" | "EPERM" | "EROFS" => FailureKind::PermissionDenied,
                "EEXIST" | "ENOTEMPTY" => FailureKind::Conflict,
                "ENOSPC" | "EDQUOT" => FailureKind::DiskFull,
                _ => FailureKind::InvalidArgument,
            },
            Error::AuditFailed { .. } => {
                tracing::error!(%error, "the audit log failed");
                let message = "the audit log is unavailable, so calls are refused; try again later";
                return Self::new(FailureKind::Unavailable, error.code(), message);
            }
            _ => return Self { code: error.code(), ..Self::internal(&error) },
        };
        let failure = Self::new(kind, error.code(), &error);
        Self { source: Some(error.into()), ..failure }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
