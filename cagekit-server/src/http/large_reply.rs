//! JSON replies that can be large, such as lists, logs and diffs.

use std::marker::PhantomData;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use crate::service::failure::{Failure, Result};
use crate::service::tenant::{MAX_RESERVED_BY_REPLY, Tenant};

/// A `T` serialised as JSON, which counts against its tenant's memory budget until it is sent.
pub(crate) struct LargeReply<T> {
    json: Bytes,
    /// Lets the OpenAPI document describe the reply.
    _schema: PhantomData<T>,
}

/// Owns a reply's bytes, and releases their share of the memory budget when they are dropped.
struct ReservedBuffer {
    bytes: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

impl<T: Serialize> LargeReply<T> {
    /// Awaits `query` and serialises its result. A tenant builds only a few replies at once, so
    /// this may wait first.
    ///
    /// `query` must have no side effects, because the request fails afterwards if the budget is
    /// used up.
    pub(crate) async fn build(
        tenant: &Tenant,
        query: impl Future<Output = Result<T>>,
    ) -> Result<Self> {
        let _build_permit = tenant.large_reply_permits.acquire().await;
        let bytes = serde_json::to_vec(&query.await?).map_err(Failure::internal)?;

        let permit = tenant.reserve_memory(bytes.len().min(MAX_RESERVED_BY_REPLY))?;
        let json = Bytes::from_owner(ReservedBuffer { bytes, _permit: permit });
        Ok(Self { json, _schema: PhantomData })
    }
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<T> IntoResponse for LargeReply<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.json).into_response()
    }
}
