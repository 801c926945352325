//! Reads a request's body, within its tenant's caps.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use cagekit::Error;
use cagekit::policy::Size;
use cagekit_core::sync::lock;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::failure::{Failure, Result};
use crate::gate::Caller;

pub(crate) type Pieces = BoxStream<'static, Result<Bytes>>;

/// The body as it arrives. It fails if it is over `most` bytes, stalls, or is cut short.
pub(crate) fn pieces(body: Body, caller: &Caller, most: u64) -> Result<Pieces> {
    let too_large = move || {
        let message = format!("the body is over {}; send less at a time", Size::from_bytes(most));
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", message)
    };
    if body.size_hint().lower() > most {
        return Err(too_large());
    }
    let patience = caller.tenant.limits.client_timeout;
    let stalled = move |_| {
        let message = format!("no more of the body came for {patience:?}; send it again");
        Failure::new(StatusCode::REQUEST_TIMEOUT, "Stalled", message)
    };
    let pieces =
        stream::try_unfold((body.into_data_stream(), most), move |(mut body, room)| async move {
            let next = tokio::time::timeout(patience, body.try_next()).await.map_err(stalled)?;
            let cut = |_| Failure::invalid("the body was cut short", "send it again");
            let Some(piece) = next.map_err(cut)? else { return Ok(None) };
            let room = room.checked_sub(piece.len() as u64).ok_or_else(too_large)?;
            Ok(Some((piece, (body, room))))
        });
    Ok(pieces.boxed())
}

pub(crate) async fn whole(body: Body, caller: &Caller) -> Result<Vec<u8>> {
    let (mut pieces, mut whole) = (pieces(body, caller, caller.tenant.limits.body)?, Vec::new());
    while let Some(piece) = pieces.try_next().await? {
        let bytes = u32::try_from(piece.len()).unwrap_or(u32::MAX);
        let room =
            Arc::clone(&caller.tenant.body_bytes).try_acquire_many_owned(bytes).map_err(|_| {
                Error::exhausted("this token has too many large requests under way", "wait for one")
            })?;
        match &mut *lock(&caller.room) {
            Some(taken) => taken.merge(room),
            none => *none = Some(room),
        }
        whole.extend_from_slice(&piece);
    }
    Ok(whole)
}

/// An empty body is an empty object.
pub(crate) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let members = if body.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(body) };
    from_members(members.map_err(|error| {
        Failure::invalid(format!("the body cannot be read ({error})"), "send one JSON object")
    })?)
}

pub(crate) fn from_members<T: DeserializeOwned>(members: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(members))
        .map_err(|error| Failure::invalid(format!("in the body, {error}"), "correct that"))
}
