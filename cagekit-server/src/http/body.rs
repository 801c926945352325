//! Reads and parses a request's body, within its tenant's caps.

use axum::body::{Body, Bytes, HttpBody};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::service::caller::Caller;
use crate::service::failure::{Failure, FailureKind, Result};

const MAX_JSON_VALUES: usize = 20_000;
/// The memory that one parsed JSON value is assumed to take.
const BYTES_PER_JSON_VALUE: usize = 1024;

pub(crate) type BodyStream = BoxStream<'static, Result<Bytes>>;

/// Streams a body as it arrives. Fails if the body is over `max_bytes`, stalls, or is cut short.
pub(crate) fn stream(body: Body, caller: &Caller, max_bytes: u64) -> Result<BodyStream> {
    let too_large = move || Failure::too_large("the body", max_bytes);
    if body.size_hint().lower() > max_bytes {
        return Err(too_large());
    }

    let timeout = caller.tenant.limits.client_timeout;
    let stalled = move |_| Failure::stalled(timeout);
    let cut_short = |_| Failure::invalid("the body was cut short", "send it again");

    let initial_state = (body.into_data_stream(), max_bytes);
    let chunks = stream::try_unfold(initial_state, move |(mut body, remaining)| async move {
        let next = tokio::time::timeout(timeout, body.try_next()).await.map_err(stalled)?;
        let Some(chunk) = next.map_err(cut_short)? else { return Ok(None) };
        let remaining = remaining.checked_sub(chunk.len() as u64).ok_or_else(too_large)?;
        Ok(Some((chunk, (body, remaining))))
    });
    Ok(chunks.boxed())
}

/// Reads a whole body into memory, and counts it against the tenant's memory budget.
pub(crate) async fn read_to_end(body: Body, caller: &Caller) -> Result<Vec<u8>> {
    let mut chunks = stream(body, caller, caller.tenant.limits.max_body_bytes)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        caller.reserve_memory(chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Estimates how much memory some JSON takes once it is parsed, in addition to its text. Fails if
/// the JSON has too many values.
///
/// Limiting the text's size is not enough: many tiny values can take hundreds of times as much
/// memory as their text.
pub(crate) fn estimate_parsed_size(json: &[u8]) -> Result<usize> {
    let mut values = 0;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => {
                // Skip the escaped character, which may be a quote.
                bytes.next();
            }
            b'{' | b'[' | b',' if !is_in_string => values += 1,
            _ => {}
        }
    }

    if values > MAX_JSON_VALUES {
        let message =
            format!("the JSON has over {MAX_JSON_VALUES} values; send large data as a file");
        return Err(Failure::new(FailureKind::TooLarge, "TooLarge", message));
    }
    Ok(values * BYTES_PER_JSON_VALUE)
}

/// Parses a body that is one JSON object. An empty body counts as an empty object.
pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8], caller: &Caller) -> Result<T> {
    caller.reserve_memory(estimate_parsed_size(body)?)?;

    let object = if body.is_empty() {
        Map::new()
    } else {
        serde_json::from_slice(body).map_err(|error| {
            Failure::invalid(format!("the body cannot be read ({error})"), "send one JSON object")
        })?
    };
    from_json_object(object)
}

/// Deserialises a JSON object. An error names the field that is wrong.
pub(crate) fn from_json_object<T: DeserializeOwned>(object: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(object))
        .map_err(|error| Failure::invalid(format!("in the body, {error}"), "correct that"))
}
