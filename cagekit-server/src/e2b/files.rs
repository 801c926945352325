//! The `/files` route, which reads and writes the content of files.

use std::io;

use async_compression::tokio::bufread::GzipDecoder;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use cagekit::WriteOptions;
use cagekit::backend::ReadOptions;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::{ReaderStream, StreamReader};

use super::multipart::MultipartReader;
use super::target::TargetAndUser;
use super::users::ActingUser;
use super::{paths, unsupported};
use crate::http::body::BodyStream;
use crate::http::download::Download;
use crate::http::extract::{Query, Upload};
use crate::http::headers::single_header;
use crate::service::caller::Caller;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, Result};
use crate::service::transfer::{self, UploadBudget};

const CHUNK_BYTES: usize = 128 << 10;
const MAX_FILES_PER_FORM: usize = 10_000;

#[derive(Deserialize)]
pub(super) struct FileQuery {
    path: Option<String>,
}

pub(super) async fn read(
    TargetAndUser(entry, user): TargetAndUser,
    Query(query): Query<FileQuery>,
) -> Result<Download> {
    let path = paths::checked_absolute(&entry.handle, &user, &query.path.unwrap_or_default())?;
    Download::begin(transfer::read_file(&entry, path, ReadOptions::default())).await
}

/// Writes one file from a plain body, or several from a multipart form.
pub(super) async fn write(
    caller: Caller,
    TargetAndUser(entry, user): TargetAndUser,
    Query(query): Query<FileQuery>,
    headers: HeaderMap,
    Upload(body): Upload,
) -> Result<axum::Json<Vec<Value>>> {
    if headers.keys().any(|name| name.as_str().starts_with("x-metadata-")) {
        return Err(unsupported("metadata on files"));
    }
    let body = match headers.get(CONTENT_ENCODING).map(|encoding| encoding.as_bytes()) {
        None | Some(b"identity") => body,
        Some(b"gzip") => decompress(body, caller.tenant.limits.max_upload_bytes),
        Some(_) => return Err(unsupported("any compression but gzip")),
    };

    let budget = UploadBudget::new(&caller.tenant, &entry);
    let mut writer = FileWriter { entry: &entry, user: &user, budget };
    let path = query.path.as_deref();
    let content_type = single_header(&headers, CONTENT_TYPE.as_str()).unwrap_or_default();
    let written = if content_type.to_ascii_lowercase().starts_with("multipart/") {
        writer.write_form(path, MultipartReader::new(content_type, body)?).await?
    } else {
        vec![writer.write_file(path, body).await?]
    };
    Ok(axum::Json(written))
}

/// Decompresses a body. The cap on an upload applies to the result too.
fn decompress(body: BodyStream, max_bytes: u64) -> BodyStream {
    let mut decoder = GzipDecoder::new(StreamReader::new(body.map_err(io::Error::other)));
    decoder.multiple_members(true);
    let mut total_bytes = 0;
    let chunks = ReaderStream::with_capacity(decoder, CHUNK_BYTES).map(move |chunk| {
        let not_gzip =
            |error| Failure::invalid(format!("the body is not gzip ({error})"), "send it again");
        let chunk = chunk.map_err(|error| error.downcast().unwrap_or_else(not_gzip))?;
        total_bytes += chunk.len() as u64;
        if total_bytes > max_bytes {
            return Err(Failure::too_large("the decompressed body", max_bytes));
        }
        Ok(chunk)
    });
    chunks.boxed()
}

/// Writes the files of one request.
struct FileWriter<'a> {
    entry: &'a SandboxEntry,
    user: &'a ActingUser,
    budget: UploadBudget,
}

impl FileWriter<'_> {
    /// Writes each part of a form: to `path` if there is one, and otherwise to the part's file name.
    async fn write_form(
        &mut self,
        path: Option<&str>,
        mut form: MultipartReader,
    ) -> Result<Vec<Value>> {
        let mut written = Vec::new();
        while let Some(part) = form.next_part().await? {
            if written.len() == MAX_FILES_PER_FORM {
                let cause = format!("the form has over {MAX_FILES_PER_FORM} files");
                return Err(Failure::invalid(cause, "send the rest in another"));
            }

            let content = stream::try_unfold(&mut form, |form| async move {
                let chunk = form.next_chunk().await?;
                Ok(chunk.map(|chunk| (chunk, form)))
            });
            written.push(self.write_file(path.or(part.file_name.as_deref()), content).await?);
        }
        Ok(written)
    }

    /// Writes one file, and returns its entry for the response.
    async fn write_file(
        &mut self,
        path: Option<&str>,
        content: impl Stream<Item = Result<Bytes>> + Send,
    ) -> Result<Value> {
        let sandbox = &self.entry.handle;
        let path = paths::checked_absolute(sandbox, self.user, path.unwrap_or_default())?;
        let created = self.user.missing_paths(sandbox, &path).await;
        let options = WriteOptions::default();
        transfer::write_file(self.entry, &path, options, &mut self.budget, content).await?;
        self.user.take_over(sandbox, &created).await?;
        Ok(json!({ "name": paths::file_name(&path), "type": "file", "path": path }))
    }
}
