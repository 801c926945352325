//! Reads and writes a sandbox's files.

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

/// The route's `{path}`. This is a path inside the sandbox, which the host never opens.
pub(super) struct FilePath(String);

impl<S: Sync> FromRequestParts<S> for FilePath {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        extract::path_parameter(parts, "path").await.map(Self)
    }
}

impl Describe for FilePath {
    fn describe(api: &mut Api) {
        api.add_path_parameter(
            "path",
            "A path in the sandbox. A relative path starts at the workspace.",
        );
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteQuery {
    /// The file's permission bits in octal, such as `755`.
    #[schemars(pattern("^0?[0-7]{3}$"))]
    mode: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Written {
    /// The file's size in bytes.
    bytes: u64,
}

pub(super) async fn read_file(
    Sandbox(entry): Sandbox,
    FilePath(path): FilePath,
) -> Result<Download> {
    transfer::download(&entry.handle, path).await
}

pub(super) async fn write_file(
    Sandbox(entry): Sandbox,
    FilePath(path): FilePath,
    Query(WriteQuery { mode }): Query<WriteQuery>,
    Upload(body): Upload,
) -> Result<Reply<Written>> {
    let mut options = WriteOptions::default();
    options.mode = mode.as_deref().map(parse_mode).transpose()?;

    let bytes = transfer::upload(&entry.handle, &path, options, body).await?;
    Ok(Reply(Written { bytes }))
}

/// Parses permission bits that are written exactly as `755` or `0755` is.
fn parse_mode(text: &str) -> Result<u32> {
    if let Ok(mode) = u32::from_str_radix(text, 8)
        && mode <= 0o777
        && (text == format!("{mode:03o}") || text == format!("{mode:04o}"))
    {
        return Ok(mode);
    }
    Err(Failure::invalid("`mode` is not three octal digits", "write it as `755`"))
}
