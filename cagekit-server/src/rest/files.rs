//! Reads and writes a sandbox's files.

use cagekit::WriteOptions;
use cagekit::backend::ReadOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reply;
use super::parameters::FilePath;
use crate::http::download::Download;
use crate::http::extract::{Query, Sandbox, Upload};
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};
use crate::service::transfer::{self, UploadBudget};

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadQuery {
    /// The byte at which to start.
    offset: Option<u64>,
    /// How many bytes to read. The default is all the rest.
    length: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteQuery {
    /// The file's permission bits in octal, such as `755`.
    #[schemars(pattern("^0?[0-7]{3}$"))]
    mode: Option<String>,
    /// Whether to add to the file, instead of replacing its content.
    append: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Written {
    /// The file's size in bytes.
    bytes: u64,
}

pub(super) async fn read_file(
    Sandbox(entry): Sandbox,
    FilePath(path): FilePath,
    Query(query): Query<ReadQuery>,
) -> Result<Download> {
    let mut options = ReadOptions::default();
    options.offset = query.offset.unwrap_or(0);
    options.length = query.length;
    Download::begin(transfer::read_file(&entry, path, options)).await
}

pub(super) async fn write_file(
    caller: Caller,
    Sandbox(entry): Sandbox,
    FilePath(path): FilePath,
    Query(WriteQuery { mode, append }): Query<WriteQuery>,
    Upload(body): Upload,
) -> Result<Reply<Written>> {
    let mut options = WriteOptions::default();
    options.mode = mode.as_deref().map(parse_mode).transpose()?;
    options.append = append.unwrap_or(false);

    let mut budget = UploadBudget::new(&caller.tenant, &entry);
    let bytes = transfer::write_file(&entry, &path, options, &mut budget, body).await?;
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
