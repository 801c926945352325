//! Checks the tokens that give access to one sandbox, and the signatures of URLs.
//!
//! Each is checked against [`SANDBOX_ID_HEADER`]. So every route that is not of the kind `Control` must
//! take its sandbox from that header.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use axum::extract::{Query, Request};
use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{RequestKind, SANDBOX_ID_HEADER, TRAFFIC_TOKEN_HEADER};
use crate::http::headers::{single_header, tenant_token};
use crate::service::app::App;
use crate::service::failure::{Failure, FailureKind, Result};
use crate::service::signing::{Access, are_equal};
use crate::service::tenant::Tenant;

pub(crate) const SANDBOX_TOKEN_HEADER: &str = "x-access-token";

/// A signature is tried against every sandbox, so the text that it covers must be short.
const MAX_SIGNED_BYTES: usize = 4400;

/// Finds the tenant on whose behalf a request of E2B's protocol comes.
pub(crate) fn authenticate<'a>(
    app: &'a App,
    request: &mut Request,
    kind: RequestKind,
) -> Result<Option<&'a Arc<Tenant>>> {
    let headers = request.headers();
    let path = request.uri().path();
    let signed = |token, access| {
        app.tenant_for_signed_token(token, single_header(headers, SANDBOX_ID_HEADER)?, access)
    };

    if kind != RequestKind::Control
        && let Some(token) = single_header(headers, SANDBOX_TOKEN_HEADER)
    {
        return Ok(signed(token, Access::CommandsAndFiles));
    }
    // The code interpreter's SDKs send only this token with their calls on contexts.
    let takes_traffic_token = kind == RequestKind::UnknownInSandbox
        || kind == RequestKind::SandboxHttp && path.starts_with("/contexts");
    if takes_traffic_token && let Some(token) = single_header(headers, TRAFFIC_TOKEN_HEADER) {
        return Ok(signed(token, Access::AllPorts));
    }
    if let Some(token) = tenant_token(headers) {
        return Ok(app.tenant_for_token(token));
    }
    if path == "/files" { check_signed_url(app, request) } else { Ok(None) }
}

#[derive(Deserialize)]
struct SignedQuery {
    #[serde(default)]
    path: String,
    #[serde(default)]
    username: String,
    signature: String,
    signature_expiration: Option<i64>,
}

impl SignedQuery {
    /// Returns the signature that the SDKs make with a sandbox's token.
    fn signature_with(&self, operation: &str, token: &str) -> String {
        let mut text = format!("{}:{operation}:{}:{token}", self.path, self.username);
        if let Some(expiration) = self.signature_expiration {
            text += &format!(":{expiration}");
        }
        format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(text)))
    }
}

/// Finds the sandbox whose token has signed a URL, and names it in the request's headers. The SDKs
/// leave the sandbox out of a URL when they have `E2B_SANDBOX_URL`.
fn check_signed_url<'a>(app: &'a App, request: &mut Request) -> Result<Option<&'a Arc<Tenant>>> {
    let Ok(Query(query)) = Query::<SignedQuery>::try_from_uri(request.uri()) else {
        return Ok(None);
    };
    if query.path.len() + query.username.len() > MAX_SIGNED_BYTES {
        return Ok(None);
    }
    let operation = if request.method() == Method::POST { "write" } else { "read" };

    for tenant in &app.tenants {
        for entry in tenant.list_sandboxes() {
            let id = entry.handle.id();
            let token = tenant.sign(id, Access::CommandsAndFiles);
            if !are_equal(&query.signature, &query.signature_with(operation, &token)) {
                continue;
            }

            let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
            if query.signature_expiration.is_some_and(|expiration| expiration < now) {
                let message = "signature is already expired";
                return Err(Failure::new(FailureKind::Unauthenticated, "Unauthorized", message));
            }
            let headers = request.headers_mut();
            headers.insert(SANDBOX_ID_HEADER, id.parse().map_err(Failure::internal)?);
            // This header could name a user, and the signature does not cover it.
            headers.remove(AUTHORIZATION);
            return Ok(Some(tenant));
        }
    }
    let message = "the URL's signature is wrong, or its sandbox has closed; ask for a new URL";
    Err(Failure::new(FailureKind::Unauthenticated, "Unauthorized", message))
}
