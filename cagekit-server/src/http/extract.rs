//! The parts of a request that handlers take. Each fails with a [`Failure`].

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::Extensions;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use crate::http::body::{self, Pieces};
use crate::middleware::Caller;
use crate::service::failure::{Failure, Result};
use crate::service::tenant::Entry;

/// The caller's sandbox that the path's `{id}` names.
pub(crate) struct Sandbox(pub(crate) Arc<Entry>);

pub(crate) struct Query<T>(pub(crate) T);

pub(crate) struct Json<T>(pub(crate) T);

/// A body of files, which is never held whole.
pub(crate) struct Upload(pub(crate) Pieces);

pub(crate) fn caller(extensions: &Extensions) -> Result<Caller> {
    extensions.get().cloned().ok_or_else(|| Failure::internal("a route is outside the gate"))
}

/// One part of the path, decoded.
pub(crate) async fn segment(parts: &mut Parts, name: &str) -> Result<String> {
    let all = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    let all = all.map_err(|_| Failure::invalid("the path is not UTF-8", "encode it as that"));
    all?.0.remove(name).ok_or_else(|| Failure::internal(format!("a route has no {name}")))
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        caller(&parts.extensions)
    }
}

impl<S: Sync> FromRequestParts<S> for Sandbox {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let id = segment(parts, "id").await?;
        caller(&parts.extensions)?.tenant.find(&id).map(Self)
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|why| Failure::invalid(why, "correct that"))
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let caller = caller(request.extensions())?;
        body::parse(&body::whole(request.into_body(), &caller).await?, &caller).map(Self)
    }
}

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let caller = caller(request.extensions())?;
        body::pieces(request.into_body(), &caller, caller.tenant.limits.upload).map(Self)
    }
}
