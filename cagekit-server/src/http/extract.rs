//! The axum extractors that handlers take. Unlike axum's own, each rejects with a [`Failure`].

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::Extensions;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::body::{self, BodyStream};
use crate::service::caller::Caller;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, Result};

/// The caller's sandbox whose id is the path's `{id}`.
pub(crate) struct Sandbox(pub(crate) Arc<SandboxEntry>);

/// The value of the one parameter that a route's path has.
pub(crate) struct OnlyParameter(pub(crate) String);

/// The parsed query string.
pub(crate) struct Query<T>(pub(crate) T);

/// A JSON body, read within the tenant's caps.
pub(crate) struct Json<T>(pub(crate) T);

/// A body with the content of files. It is streamed, and never held in memory whole.
pub(crate) struct Upload(pub(crate) BodyStream);

/// Returns the caller that the middleware has authenticated.
pub(crate) fn caller(extensions: &Extensions) -> Result<Caller> {
    extensions
        .get()
        .cloned()
        .ok_or_else(|| Failure::internal("a route has no authenticated caller"))
}

/// Returns the percent-decoded value of a parameter in the route's path.
pub(crate) async fn path_parameter(parts: &mut Parts, name: &str) -> Result<String> {
    let Path(mut parameters) =
        Path::<HashMap<String, String>>::from_request_parts(parts, &()).await.map_err(not_utf8)?;
    parameters.remove(name).ok_or_else(|| Failure::internal(format!("a route has no {name}")))
}

fn not_utf8(_: PathRejection) -> Failure {
    Failure::invalid("the path is not UTF-8", "encode it as that")
}

impl<S: Sync> FromRequestParts<S> for OnlyParameter {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Path(value) = Path::from_request_parts(parts, &()).await.map_err(not_utf8)?;
        Ok(Self(value))
    }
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
        let id = path_parameter(parts, "id").await?;
        caller(&parts.extensions)?.tenant.find_sandbox(&id).map(Self)
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match axum::extract::Query::try_from_uri(&parts.uri) {
            Ok(query) => Ok(Self(query.0)),
            Err(error) => Err(Failure::invalid(error, "correct that")),
        }
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let caller = caller(request.extensions())?;
        let bytes = body::read_to_end(request.into_body(), &caller).await?;
        body::parse_json(&bytes, &caller).map(Self)
    }
}

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let caller = caller(request.extensions())?;
        body::stream(request.into_body(), &caller, caller.tenant.limits.max_upload_bytes).map(Self)
    }
}
