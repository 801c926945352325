//! Renders a failure as a gRPC status.

use std::error::Error as _;
use std::sync::Arc;

use axum::response::Response;
use cagekit_proto::convert::{attach_details, details_of};
use cagekit_proto::v1::ErrorDetails;
use tonic::{Code, Status};

use crate::service::failure::{Failure, FailureKind};

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let code = match failure.kind {
            FailureKind::InvalidArgument => Code::InvalidArgument,
            FailureKind::Unauthenticated => Code::Unauthenticated,
            FailureKind::PermissionDenied => Code::PermissionDenied,
            FailureKind::NotFound => Code::NotFound,
            FailureKind::WrongMethod | FailureKind::Unsupported => Code::Unimplemented,
            FailureKind::TimedOut => Code::DeadlineExceeded,
            FailureKind::Conflict if failure.code == "EEXIST" => Code::AlreadyExists,
            FailureKind::Conflict | FailureKind::BadGateway => Code::FailedPrecondition,
            FailureKind::SandboxGone => Code::Aborted,
            FailureKind::TooLarge | FailureKind::Exhausted | FailureKind::DiskFull => {
                Code::ResourceExhausted
            }
            FailureKind::Internal => Code::Internal,
            FailureKind::Unavailable => Code::Unavailable,
        };
        let details = match &failure.source {
            Some(error) => ErrorDetails::from(&**error),
            None => ErrorDetails {
                code: failure.code.to_owned(),
                cause: failure.message.clone(),
                ..ErrorDetails::default()
            },
        };

        let mut status = Self::new(code, &failure.message);
        attach_details(&mut status, &details);
        status.set_source(Arc::new(failure));
        status
    }
}

/// Describes why a client's next message could not be read.
impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let (kind, code) = match details_of(&status).unwrap_or_default().code.as_str() {
            "Exhausted" => (FailureKind::Exhausted, "Exhausted"),
            "Stalled" => (FailureKind::TimedOut, "Stalled"),
            "TooLarge" => (FailureKind::TooLarge, "TooLarge"),
            _ => return Self::invalid(status.message(), "send the request again"),
        };
        Self::new(kind, code, status.message())
    }
}

pub(crate) fn error_response(failure: &Failure) -> Response {
    Status::from(failure.clone()).into_http()
}

/// Returns the failure of a call that failed before its first reply.
pub(crate) fn failure_in(response: &Response) -> Option<Failure> {
    let status =
        response.extensions().get::<Status>().filter(|status| status.code() != Code::Ok)?;
    match status.source().and_then(|source| source.downcast_ref::<Failure>()) {
        Some(failure) => Some(failure.clone()),
        // A health check answers for an unknown service with this code, as its protocol demands.
        None if status.code() == Code::NotFound => None,
        None => Some(status.clone().into()),
    }
}
