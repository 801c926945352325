//! Reading and writing files.

use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use cagekit::{SandboxHandle, WriteOptions};
use futures_util::{Stream, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::form::Form;
use super::inside::{Inside, check_user, named, split};
use super::unsupported;
use crate::http::extract::{Query, Upload};
use crate::http::transfer::{self, Download};
use crate::middleware::header;
use crate::service::failure::{Failure, Result};

const MAX_FILES: usize = 10_000;

#[derive(Deserialize)]
pub(super) struct Target {
    path: Option<String>,
    username: Option<String>,
}

pub(super) async fn read(Inside(entry): Inside, Query(target): Query<Target>) -> Result<Download> {
    check_user(target.username.as_deref())?;
    transfer::read(&entry.handle, named(&entry.handle, &target.path.unwrap_or_default())?).await
}

pub(super) async fn write(
    Inside(entry): Inside,
    Query(target): Query<Target>,
    headers: HeaderMap,
    Upload(pieces): Upload,
) -> Result<axum::Json<Vec<Value>>> {
    check_user(target.username.as_deref())?;
    if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(unsupported("compressed uploads"));
    }
    let (sandbox, path) = (&entry.handle, target.path.as_deref());
    let content_type = header(&headers, CONTENT_TYPE.as_str()).unwrap_or_default();
    if !content_type.to_ascii_lowercase().starts_with("multipart/") {
        return Ok(axum::Json(vec![write_one(sandbox, path, pieces).await?]));
    }
    let (mut form, mut written) = (Form::new(content_type, pieces)?, Vec::new());
    while let Some(part) = form.next_part().await? {
        if written.len() == MAX_FILES {
            let cause = format!("the form has over {MAX_FILES} files");
            return Err(Failure::invalid(cause, "send the rest in another"));
        }
        let content = stream::try_unfold(&mut form, |form| async move {
            Ok(form.content().await?.map(|piece| (piece, form)))
        });
        written.push(write_one(sandbox, path.or(part.file_name.as_deref()), content).await?);
    }
    Ok(axum::Json(written))
}

async fn write_one(
    sandbox: &SandboxHandle,
    path: Option<&str>,
    pieces: impl Stream<Item = Result<Bytes>> + Send,
) -> Result<Value> {
    let path = named(sandbox, path.unwrap_or_default())?;
    transfer::write(sandbox, &path, WriteOptions::default(), pieces).await?;
    Ok(json!({ "name": split(&path).1, "type": "file", "path": path }))
}
