//! Reads a client's messages within its tenant's caps.
//!
//! tonic collects a whole message before it decodes it, and waits as long as that takes. So this module
//! follows the body's bytes on their way there. Each message starts with one byte of flags and four of
//! length.

use axum::body::{Body, Bytes};
use axum::extract::Request;
use cagekit_proto::CHUNK_BYTES;
use futures_util::{TryStreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Status, Streaming};

use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};

/// A message of a stream fits in this much. Up to this size, `max_body_bytes` does not apply to a
/// message, and the cap on calls at once bounds their memory.
pub(super) const MIN_MESSAGE_LIMIT: usize = CHUNK_BYTES + (16 << 10);

const PREFIX_BYTES: usize = 5;

/// The calls whose client may be silent between two messages for as long as it likes.
const LONG_LIVED_CALLS: [&str; 5] = [
    "/cagekit.v1.Sandboxes/Attach",
    "/cagekit.v1.Sandboxes/Spawn",
    "/cagekit.v1.Sandboxes/Tunnel",
    "/cagekit.v1.Sandboxes/Watch",
    "/ServerReflectionInfo",
];

/// The memory that a name in a list or a table is assumed to take, besides its text.
const BYTES_PER_NAME: usize = 256;

/// Makes a request's body fail if a message is too large, stalls, or exceeds the memory budget.
pub(crate) fn within_caps(request: Request, caller: &Caller) -> Request {
    let path = request.uri().path();
    let messages = Messages {
        caller: caller.clone(),
        is_long_lived: LONG_LIVED_CALLS.iter().any(|call| path.ends_with(call)),
        count: 0,
        prefix: Vec::new(),
        remaining_bytes: 0,
        later_message_memory: None,
    };
    request.map(|body| {
        let state = (body.into_data_stream(), messages);
        Body::from_stream(stream::try_unfold(state, |(mut body, mut messages)| async move {
            let bytes = messages.next_bytes(body.try_next()).await.map_err(Status::from)?;
            Ok::<_, Status>(bytes.map(|bytes| (bytes, (body, messages))))
        }))
    })
}

/// Where in its messages a request's body is.
struct Messages {
    caller: Caller,
    is_long_lived: bool,
    /// How many messages have begun.
    count: u64,
    prefix: Vec<u8>,
    remaining_bytes: usize,
    /// The first message's memory is reserved for the whole call, and a later one's until the next.
    later_message_memory: Option<OwnedSemaphorePermit>,
}

impl Messages {
    async fn next_bytes(
        &mut self,
        read: impl Future<Output = Result<Option<Bytes>, axum::Error>>,
    ) -> Result<Option<Bytes>> {
        let is_between = self.count > 0 && self.remaining_bytes == 0 && self.prefix.is_empty();
        let timeout = self.caller.tenant.limits.client_timeout;
        let read = if is_between && self.is_long_lived {
            read.await
        } else {
            tokio::time::timeout(timeout, read).await.map_err(|_| Failure::stalled(timeout))?
        };
        let bytes = read.map_err(|_| Failure::invalid("the call broke off", "make it again"))?;

        let mut rest = bytes.as_deref().unwrap_or_default();
        loop {
            let skipped = self.remaining_bytes.min(rest.len());
            self.remaining_bytes -= skipped;
            let Some((&byte, after)) = rest[skipped..].split_first() else { return Ok(bytes) };
            rest = after;
            self.prefix.push(byte);
            if let Ok([_flags, length @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                self.begin_message(u32::from_be_bytes(length) as usize)?;
            }
        }
    }

    fn begin_message(&mut self, length: usize) -> Result<()> {
        self.prefix.clear();
        self.count += 1;
        self.remaining_bytes = length;
        self.later_message_memory = None;
        if length <= MIN_MESSAGE_LIMIT {
            return Ok(());
        }

        let max_bytes = self.caller.tenant.limits.max_body_bytes;
        if length as u64 > max_bytes {
            return Err(Failure::too_large("the request", max_bytes));
        }
        if self.count == 1 {
            return self.caller.reserve_memory(length);
        }
        self.later_message_memory = Some(self.caller.tenant.reserve_memory(length)?);
        Ok(())
    }
}

/// Reads the message with which a client must begin its stream.
pub(super) async fn first<T>(requests: &mut Streaming<T>) -> Result<T> {
    let message = requests.message().await?;
    message.ok_or_else(|| Failure::invalid("the call has no request", "send one"))
}

/// Reads the next message of a transfer that has not had its last.
pub(super) async fn next_of_transfer<T>(requests: &mut Streaming<T>) -> Result<T> {
    let cut_short =
        || Failure::invalid("the upload was cut short", "set `last` in its last request");
    requests.message().await?.ok_or_else(cut_short)
}

/// Counts the names of a request's lists and tables against the memory budget. Each takes many times
/// the bytes that it was sent in.
pub(super) fn count_names(caller: &Caller, count: usize) -> Result<()> {
    caller.reserve_memory(count.saturating_mul(BYTES_PER_NAME))
}
