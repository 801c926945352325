//! JSON answers that can be large. A tenant makes few at once, and each takes room until it is sent.

use std::marker::PhantomData;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use crate::service::failure::{Failure, Result};
use crate::service::tenant::{LEAST_ROOM, Tenant};

pub(crate) struct Bulky<T>(Bytes, PhantomData<T>);

struct Unsent {
    text: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

/// The work must change nothing, since its answer may be refused.
pub(crate) async fn bulky<T: Serialize>(
    tenant: &Tenant,
    work: impl Future<Output = Result<T>>,
) -> Result<Bulky<T>> {
    let _turn = tenant.bulky_turns.acquire().await;
    let text = serde_json::to_vec(&work.await?).map_err(Failure::internal)?;
    // Even the largest must fit by itself.
    let _room = tenant.take_room(text.len().min(LEAST_ROOM / 2))?;
    Ok(Bulky(Bytes::from_owner(Unsent { text, _room }), PhantomData))
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl<T> IntoResponse for Bulky<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}
