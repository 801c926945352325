//! Why a request failed. The gate puts it in the words of the client's protocol.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cagekit::Error;
use cagekit_core::text::{quoted, shorten};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// A parser's message may quote any amount of the request.
const MAX_MESSAGE_BYTES: usize = 2048;

/// A request that failed.
#[derive(Debug, Clone, serde::Serialize, schemars::JsonSchema)]
pub(crate) struct Failure {
    #[serde(skip)]
    pub(crate) status: StatusCode,
    /// A stable name for the kind of failure, such as `PolicyDenied` or `ENOENT`.
    pub(crate) code: &'static str,
    /// The cause and the cure.
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: shorten(&message.to_string(), MAX_MESSAGE_BYTES) }
    }

    pub(crate) fn invalid(cause: impl Display, cure: &str) -> Self {
        Error::invalid_argument(cause.to_string(), cure).into()
    }

    pub(crate) fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", message)
    }

    pub(crate) fn no_sandbox(id: &str) -> Self {
        let message = format!("the sandbox {} was not found; it may have expired", quoted(id));
        Self::new(StatusCode::NOT_FOUND, "SandboxNotFound", message)
    }

    pub(crate) fn is_about_a_missing_sandbox(&self) -> bool {
        matches!(self.code, "SandboxNotFound" | "SandboxClosed" | "SandboxLost")
    }

    /// The cause is the owner's business, and only the log has it.
    pub(crate) fn internal(error: impl Display) -> Self {
        tracing::error!(%error, "a request failed");
        let message = "the server failed; its owner can find the cause in its log";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "Internal", message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Config { .. } | Error::InvalidArgument { .. } => StatusCode::BAD_REQUEST,
            Error::PolicyDenied { .. } => StatusCode::FORBIDDEN,
            Error::Exhausted { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::SandboxClosed | Error::SandboxLost { .. } => StatusCode::GONE,
            Error::BackendUnavailable { .. } => StatusCode::SERVICE_UNAVAILABLE,
            Error::File(file) => match file.code() {
                "ENOENT" => StatusCode::NOT_FOUND,
                "EACCES" | "EPERM" | "EROFS" => StatusCode::FORBIDDEN,
                "EEXIST" | "ENOTEMPTY" => StatusCode::CONFLICT,
                "ENOSPC" | "EDQUOT" => StatusCode::INSUFFICIENT_STORAGE,
                _ => StatusCode::BAD_REQUEST,
            },
            Error::AuditFailed { .. } => {
                tracing::error!(%error, "the audit log failed");
                let message = "the audit log is unavailable, so calls are refused; try again later";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, error.code(), message);
            }
            _ => return Self { code: error.code(), ..Self::internal(&error) },
        };
        Self::new(status, error.code(), &error)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}
