//! The Connect protocol, with JSON messages.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::http::{body, extract};
use crate::service::failure::{Failure, Result};

pub(super) const STREAM: &str = "application/connect+json";

const PLAIN: u8 = 0;
const LAST: u8 = 2;

/// The one message with which a client opens a stream.
pub(super) struct Opening<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Opening<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let caller = extract::caller(request.extensions())?;
        match body::whole(request.into_body(), &caller).await?.split_first_chunk() {
            Some((&[PLAIN, a, b, c, d], message))
                if message.len() as u64 == u64::from(u32::from_be_bytes([a, b, c, d])) =>
            {
                body::parse(message, &caller).map(Self)
            }
            _ => Err(Failure::invalid("the body is not one frame", "send JSON, uncompressed")),
        }
    }
}

pub(super) fn frame(message: &Value) -> Bytes {
    envelope(PLAIN, message)
}

pub(super) fn last_frame(failure: Option<&Failure>) -> Bytes {
    envelope(LAST, &failure.map_or(json!({}), |failure| json!({ "error": describe(failure).1 })))
}

fn envelope(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    [&[flags][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat().into()
}

pub(super) fn stream(frames: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    ([(CONTENT_TYPE, STREAM)], Body::from_stream(frames.map(Ok::<_, Infallible>))).into_response()
}

/// A stream's error belongs in its last frame, but a stranger gets a plain refusal on every route.
pub(super) fn refusal(failure: &Failure, is_stream: bool) -> Response {
    if is_stream && !matches!(failure.code, "Unauthorized" | "WrongHost" | "WrongOrigin") {
        return ([(CONTENT_TYPE, STREAM)], last_frame(Some(failure))).into_response();
    }
    let (status, error) = describe(failure);
    (status, axum::Json(error)).into_response()
}

fn describe(failure: &Failure) -> (StatusCode, Value) {
    let status = match failure.is_about_a_missing_sandbox() {
        true => StatusCode::BAD_GATEWAY,
        false => failure.status,
    };
    let code = match status.as_u16() {
        400 | 405 | 413 => "invalid_argument",
        401 => "unauthenticated",
        403 => "permission_denied",
        404 => "not_found",
        408 => "deadline_exceeded",
        409 => "already_exists",
        429 | 507 => "resource_exhausted",
        501 => "unimplemented",
        502 | 503 => "unavailable",
        _ => "internal",
    };
    (status, json!({ "code": code, "message": super::message(failure) }))
}
