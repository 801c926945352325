//! Finds the sandbox that a command or a file call is for, and the user that it acts as.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::users::ActingUser;
use super::{SANDBOX_ID_HEADER, unsupported};
use crate::http::extract;
use crate::http::headers::single_header;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, Result};

/// The ports on which E2B's own daemon and its code interpreter listen in a sandbox.
const OWN_PORTS: [&str; 2] = ["49983", "49999"];

/// Extracts the caller's sandbox that [`SANDBOX_ID_HEADER`] names.
///
/// Refuses a request for any of the sandbox's other ports, whose pages must not have the API's origin.
pub(super) struct NamedSandbox(pub(super) Arc<SandboxEntry>);

impl<S: Sync> FromRequestParts<S> for NamedSandbox {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let headers = &parts.headers;
        refuse_other_port(headers)?;
        let Some(id) = single_header(headers, SANDBOX_ID_HEADER) else {
            return Err(Failure::invalid("no sandbox is named", "send `E2b-Sandbox-Id`"));
        };
        extract::caller(&parts.extensions)?.sandbox(id).map(Self)
    }
}

pub(super) fn refuse_other_port(headers: &HeaderMap) -> Result<()> {
    if single_header(headers, "e2b-sandbox-port").is_some_and(|port| !OWN_PORTS.contains(&port)) {
        return Err(unsupported("requests to a sandbox's own ports except at `get_host`'s name"));
    }
    Ok(())
}

/// Extracts the sandbox as [`NamedSandbox`] does, and wakes it if it is to resume when it is used.
pub(super) struct TargetSandbox(pub(super) Arc<SandboxEntry>);

impl<S: Sync> FromRequestParts<S> for TargetSandbox {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let NamedSandbox(entry) = NamedSandbox::from_request_parts(parts, state).await?;
        entry.timeout.wake_for_use().await?;
        Ok(Self(entry))
    }
}

/// Extracts the sandbox as [`TargetSandbox`] does, and the user that the call names. The `/files`
/// route names it in the query, and the others with basic authentication.
pub(super) struct TargetAndUser(pub(super) Arc<SandboxEntry>, pub(super) ActingUser);

impl<S: Sync> FromRequestParts<S> for TargetAndUser {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let TargetSandbox(entry) = TargetSandbox::from_request_parts(parts, state).await?;
        let query = parts.uri.query().unwrap_or_default();
        let name = match form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "username")
        {
            Some((_, name)) => Some(name.into_owned()),
            None => basic_user_name(&parts.headers),
        };
        let user = ActingUser::find(&entry.handle, name.as_deref()).await?;
        Ok(Self(entry, user))
    }
}

fn basic_user_name(headers: &HeaderMap) -> Option<String> {
    let encoded = single_header(headers, AUTHORIZATION.as_str())?.strip_prefix("Basic ")?;
    let credentials = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    String::from_utf8_lossy(&credentials).split(':').next().map(str::to_owned)
}
