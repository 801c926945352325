//! The sandbox that a command or a file call is for.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::SandboxHandle;
use cagekit::backend::layout;
use cagekit_core::text::quoted;

use super::{SANDBOX_ID, unsupported};
use crate::http::extract;
use crate::middleware::header;
use crate::service::failure::{Failure, Result};
use crate::service::tenant::Entry;

/// Where E2B's own guest listens.
const GUEST_PORT: &str = "49983";

pub(super) struct Inside(pub(super) Arc<Entry>);

impl<S: Sync> FromRequestParts<S> for Inside {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let header = |name| header(&parts.headers, name);
        if header("e2b-sandbox-port").is_some_and(|port| port != GUEST_PORT) {
            return Err(unsupported("requests to a sandbox's own ports"));
        }
        if let Some(login) = header(AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix("Basic "))
        {
            let login = BASE64_STANDARD.decode(login).unwrap_or_default();
            check_user(String::from_utf8_lossy(&login).split(':').next())?;
        }
        let missing = || Failure::invalid("no sandbox is named", "send `E2b-Sandbox-Id`");
        let id = header(SANDBOX_ID).ok_or_else(missing)?;
        extract::caller(&parts.extensions)?.tenant.find(id).map(Self)
    }
}

/// A sandbox has one user, which E2B calls `user`.
pub(super) fn check_user(name: Option<&str>) -> Result<()> {
    match name {
        None | Some("user" | layout::USER) => Ok(()),
        Some(other) => Err(unsupported(format!("acting as the user {}", quoted(other)))),
    }
}

/// The absolute form of a path inside, which the SDKs expect to get back.
pub(super) fn absolute(sandbox: &SandboxHandle, path: &str) -> String {
    let path = cagekit_core::expand_home(path, sandbox.policy().home_inside());
    let whole = if path.starts_with('/') { path } else { format!("{}/{path}", sandbox.workdir()) };
    let parts = Vec::from_iter(whole.split('/').filter(|part| !["", "."].contains(part)));
    format!("/{}", parts.join("/"))
}

/// For a call that changes something, where an empty path would mean the whole workspace.
pub(super) fn named(sandbox: &SandboxHandle, path: &str) -> Result<String> {
    cagekit_core::check_path(path)?;
    Ok(absolute(sandbox, path))
}

/// An absolute path's folder and name.
pub(super) fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        parts => parts.unwrap_or(("/", path)),
    }
}
