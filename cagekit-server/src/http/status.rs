//! Maps a [`Failure`] to an HTTP status code.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::service::failure::{Failure, FailureKind};

pub(crate) fn status_code(failure: &Failure) -> StatusCode {
    match failure.kind {
        FailureKind::InvalidArgument => StatusCode::BAD_REQUEST,
        FailureKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        FailureKind::PermissionDenied => StatusCode::FORBIDDEN,
        FailureKind::NotFound => StatusCode::NOT_FOUND,
        FailureKind::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        FailureKind::TimedOut => StatusCode::REQUEST_TIMEOUT,
        FailureKind::Conflict => StatusCode::CONFLICT,
        FailureKind::SandboxGone => StatusCode::GONE,
        FailureKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        FailureKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
        FailureKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        FailureKind::Unsupported => StatusCode::NOT_IMPLEMENTED,
        FailureKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        FailureKind::BadGateway => StatusCode::BAD_GATEWAY,
        FailureKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
    }
}

impl IntoResponse for Failure {
    /// Makes a response with no body, which carries the failure as an extension. The middleware
    /// replaces that response with one in the format of the client's API.
    fn into_response(self) -> Response {
        let mut response = status_code(&self).into_response();
        response.extensions_mut().insert(self);
        response
    }
}
