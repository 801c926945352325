//! A sandbox's files.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use cagekit::WriteOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reply;
use super::openapi::{Api, Describe};
use crate::http::extract::{self, Query, Sandbox, Upload};
use crate::http::transfer::{self, Download};
use crate::service::failure::{Failure, Result};

/// A path inside the sandbox. The host never opens it.
pub(super) struct FilePath(String);

impl<S: Sync> FromRequestParts<S> for FilePath {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        extract::segment(parts, "path").await.map(Self)
    }
}

impl Describe for FilePath {
    fn describe(api: &mut Api) {
        api.segment("path", "A path in the sandbox, from the workspace unless it starts with `/`.");
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Writing {
    /// Its permission bits in octal, such as `755`.
    #[schemars(pattern("^0?[0-7]{3}$"))]
    mode: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Written {
    /// The file's size.
    bytes: u64,
}

pub(super) async fn read_file(
    Sandbox(entry): Sandbox,
    FilePath(path): FilePath,
) -> Result<Download> {
    transfer::read(&entry.handle, path).await
}

pub(super) async fn write_file(
    Sandbox(entry): Sandbox,
    FilePath(path): FilePath,
    Query(Writing { mode }): Query<Writing>,
    Upload(pieces): Upload,
) -> Result<Reply<Written>> {
    let mut options = WriteOptions::default();
    options.mode = mode.as_deref().map(permission_bits).transpose()?;
    Ok(Reply(Written { bytes: transfer::write(&entry.handle, &path, options, pieces).await? }))
}

fn permission_bits(text: &str) -> Result<u32> {
    let bits = u32::from_str_radix(text, 8).ok().filter(|&bits| bits <= 0o777);
    bits.filter(|bits| [format!("{bits:03o}"), format!("{bits:04o}")].contains(&text.to_owned()))
        .ok_or_else(|| Failure::invalid("`mode` is not three octal digits", "write it as `755`"))
}
