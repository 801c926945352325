//! Finds the sandbox that a command or a file call is for.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::backend::layout;
use cagekit_core::text::quoted;

use super::{SANDBOX_ID_HEADER, unsupported};
use crate::http::extract;
use crate::http::headers::single_header;
use crate::service::failure::{Failure, Result};
use crate::service::tenant::SandboxEntry;

/// The port on which envd, E2B's own daemon, listens in a sandbox.
const ENVD_PORT: &str = "49983";

/// Extracts the caller's sandbox that [`SANDBOX_ID_HEADER`] names.
///
/// Refuses a request for any port but envd's, or for any user but the sandbox's own.
pub(super) struct TargetSandbox(pub(super) Arc<SandboxEntry>);

impl<S: Sync> FromRequestParts<S> for TargetSandbox {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let headers = &parts.headers;
        if single_header(headers, "e2b-sandbox-port").is_some_and(|port| port != ENVD_PORT) {
            return Err(unsupported("requests to a sandbox's own ports"));
        }

        // The protocol uses basic authentication to name the user to act as.
        if let Some(authorization) = single_header(headers, AUTHORIZATION.as_str())
            && let Some(encoded) = authorization.strip_prefix("Basic ")
        {
            let credentials = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            check_user(String::from_utf8_lossy(&credentials).split(':').next())?;
        }

        let Some(id) = single_header(headers, SANDBOX_ID_HEADER) else {
            return Err(Failure::invalid("no sandbox is named", "send `E2b-Sandbox-Id`"));
        };
        extract::caller(&parts.extensions)?.tenant.find_sandbox(id).map(Self)
    }
}

/// Refuses to act as another user. A sandbox has only one user, which E2B calls `user`.
pub(super) fn check_user(name: Option<&str>) -> Result<()> {
    match name {
        None | Some("user" | layout::USER) => Ok(()),
        Some(other) => Err(unsupported(format!("acting as the user {}", quoted(other)))),
    }
}
