//! The Connect RPC protocol, with JSON messages.
//!
//! A unary call is plain JSON. In a stream, each message is in a frame: one byte of flags, the
//! message's length as four big-endian bytes, and the message.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::http::status::status_code;
use crate::http::{body, extract};
use crate::service::failure::{Failure, Result};

pub(super) const STREAM_CONTENT_TYPE: &str = "application/connect+json";

/// A quiet stream sends a `keepalive` event this often.
pub(super) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// The flags of an ordinary, uncompressed message.
const NO_FLAGS: u8 = 0;
const END_OF_STREAM_FLAG: u8 = 2;

/// The result of a unary call.
pub(super) type UnaryResult = Result<axum::Json<Value>>;

/// Extracts the single framed message with which a client opens a stream.
pub(super) struct StreamRequest<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for StreamRequest<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let caller = extract::caller(request.extensions())?;
        let bytes = body::read_to_end(request.into_body(), &caller).await?;
        let Some(message) = decode_single_frame(&bytes) else {
            return Err(Failure::invalid("the body is not one frame", "send JSON, uncompressed"));
        };
        body::parse_json(message, &caller).map(Self)
    }
}

/// Returns the message in `bytes`, if they are exactly one uncompressed frame.
fn decode_single_frame(bytes: &[u8]) -> Option<&[u8]> {
    let (&flags, rest) = bytes.split_first()?;
    let (&length, message) = rest.split_first_chunk()?;
    let is_exact = message.len() as u64 == u64::from(u32::from_be_bytes(length));
    if flags == NO_FLAGS && is_exact { Some(message) } else { None }
}

pub(super) fn message_frame(message: &Value) -> Bytes {
    encode_frame(NO_FLAGS, message)
}

/// Makes the frame that ends a stream, with the stream's error if it has one.
pub(super) fn end_frame(failure: Option<&Failure>) -> Bytes {
    let message = match failure {
        Some(failure) => json!({ "error": error_json(failure) }),
        None => json!({}),
    };
    encode_frame(END_OF_STREAM_FLAG, &message)
}

fn encode_frame(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let length = (text.len() as u32).to_be_bytes();
    [&[flags][..], &length, text.as_bytes()].concat().into()
}

/// The response of a unary call that succeeded and has nothing to return.
pub(super) fn empty_response() -> axum::Json<Value> {
    axum::Json(json!({}))
}

pub(super) fn stream_response(frames: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = Body::from_stream(frames.map(Ok::<_, Infallible>));
    ([(CONTENT_TYPE, STREAM_CONTENT_TYPE)], body).into_response()
}

pub(super) fn unary_error_response(failure: &Failure) -> Response {
    (error_status(failure), axum::Json(error_json(failure))).into_response()
}

/// Reports a streaming call's error as the protocol demands: in the last frame, with status 200.
///
/// A request that was not authenticated gets an error status instead, as it does on every route.
pub(super) fn streaming_error_response(failure: &Failure) -> Response {
    if matches!(failure.code, "Unauthorized" | "WrongHost" | "WrongOrigin") {
        return unary_error_response(failure);
    }
    ([(CONTENT_TYPE, STREAM_CONTENT_TYPE)], end_frame(Some(failure))).into_response()
}

fn error_status(failure: &Failure) -> StatusCode {
    if failure.is_sandbox_missing() { StatusCode::BAD_GATEWAY } else { status_code(failure) }
}

/// Makes Connect's error object, whose code follows from the HTTP status.
fn error_json(failure: &Failure) -> Value {
    let code = match error_status(failure).as_u16() {
        400 | 405 | 413 => "invalid_argument",
        401 => "unauthenticated",
        403 => "permission_denied",
        404 => "not_found",
        408 => "deadline_exceeded",
        409 if failure.code == "SandboxPaused" => "failed_precondition",
        409 => "already_exists",
        429 | 507 => "resource_exhausted",
        501 => "unimplemented",
        502 | 503 => "unavailable",
        _ => "internal",
    };
    json!({ "code": code, "message": super::error_message(failure) })
}
