//! Reads a request's body, within its tenant's caps.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use cagekit::policy::Size;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::middleware::Caller;
use crate::service::failure::{Failure, Result};

const MAX_VALUES: usize = 20_000;
const VALUE_BYTES: usize = 1024;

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
        caller.take_room(piece.len())?;
        whole.extend_from_slice(&piece);
    }
    Ok(whole)
}

/// About how much memory some JSON will take besides its text, which can be hundreds of times that.
pub(crate) fn weight(json: &[u8]) -> Result<usize> {
    let (mut values, mut is_in_text, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match (is_in_text, byte) {
            (_, b'"') => is_in_text = !is_in_text,
            (true, b'\\') => drop(bytes.next()),
            (false, b'{' | b'[' | b',') => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES {
        let message = format!("the JSON has over {MAX_VALUES} values; send large data as a file");
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", message));
    }
    Ok(values * VALUE_BYTES)
}

/// An empty body is an empty object.
pub(crate) fn parse<T: DeserializeOwned>(body: &[u8], caller: &Caller) -> Result<T> {
    caller.take_room(weight(body)?)?;
    let members = if body.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(body) };
    from_members(members.map_err(|error| {
        Failure::invalid(format!("the body cannot be read ({error})"), "send one JSON object")
    })?)
}

pub(crate) fn from_members<T: DeserializeOwned>(members: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(members))
        .map_err(|error| Failure::invalid(format!("in the body, {error}"), "correct that"))
}
