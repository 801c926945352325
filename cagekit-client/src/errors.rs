//! Turns a failed gRPC call into cagekit's error.

use std::error::Error as _;

use cagekit_core::Error;
use cagekit_proto::convert::details_of;
use tonic::{Code, ConnectError, Status};

const MAY_HAVE_RUN: &str =
    "the call may or may not have run, so look at the sandbox before you repeat it";

/// Returns the error that the server sent, or else says what went wrong on the way.
pub(crate) fn from_status(status: &Status) -> Error {
    if let Some(details) = details_of(status) {
        return details.into();
    }
    if sources(status).any(|source| source.is::<ConnectError>()) {
        let cause = format!("cannot reach the server ({})", innermost_cause(status));
        return Error::connection_lost(cause, "nothing was sent, so try again once it is back");
    }
    if status.source().is_none() && status.code() == Code::Unimplemented {
        let message = "the server does not have this call; check the URL, or upgrade the server";
        return Error::server("NotFound", message);
    }
    let cause = format!("the connection to the server was lost ({})", innermost_cause(status));
    Error::connection_lost(cause, MAY_HAVE_RUN)
}

/// The error for a stream that ended well, but before its last message.
pub(crate) fn cut_short() -> Error {
    Error::connection_lost("the server's answer was cut short", MAY_HAVE_RUN)
}

/// Returns the message of the error that lies at the bottom of `error`. Those above say only that a
/// transport has failed.
pub(crate) fn innermost_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = sources(error).last().unwrap_or(error);
    match innermost.downcast_ref::<Status>() {
        Some(status) => status.message().to_owned(),
        None => innermost.to_string(),
    }
}

fn sources<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
