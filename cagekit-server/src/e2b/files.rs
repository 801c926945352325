//! Reading and writing files.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use cagekit::{SandboxHandle, WriteOptions};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::inside::{Inside, check_user, named, split};
use super::unsupported;
use crate::body::Pieces;
use crate::extract::{Query, Upload};
use crate::failure::{Failure, Result};
use crate::gate::header;
use crate::transfer::{self, Download};

/// The parser of forms keeps all that is not a file's content, however long it goes on.
const MAX_UNPARSED_BYTES: usize = 4 << 20;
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
    let boundary =
        multer::parse_boundary(header(&headers, CONTENT_TYPE.as_str()).unwrap_or_default());
    Ok(axum::Json(match boundary {
        Err(multer::Error::NoBoundary) => return Err(unreadable(multer::Error::NoBoundary)),
        Err(_) => vec![write_one(sandbox, path, pieces).await?],
        Ok(boundary) => write_form(sandbox, path, pieces, boundary).await?,
    }))
}

async fn write_one(sandbox: &SandboxHandle, path: Option<&str>, pieces: Pieces) -> Result<Value> {
    let path = named(sandbox, path.unwrap_or_default())?;
    transfer::write(sandbox, &path, WriteOptions::default(), pieces).await?;
    Ok(json!({ "name": split(&path).1, "type": "file", "path": path }))
}

async fn write_form(
    sandbox: &SandboxHandle,
    path: Option<&str>,
    pieces: Pieces,
    boundary: String,
) -> Result<Vec<Value>> {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&unparsed);
    let pieces = pieces.and_then(move |piece| {
        let is_too_much = count.fetch_add(piece.len(), Ordering::Relaxed) > MAX_UNPARSED_BYTES;
        async move {
            // The parser takes all that is ready, and parses only once it has had to wait.
            tokio::task::yield_now().await;
            match is_too_much {
                true => Err(Failure::invalid("a part's head is too long", "send a plain form")),
                false => Ok(piece),
            }
        }
    });
    let (mut form, mut written) = (multer::Multipart::new(pieces, boundary), Vec::new());
    while let Some(part) = form.next_field().await.map_err(unreadable)? {
        if written.len() == MAX_FILES {
            return Err(Failure::invalid(
                format!("the form has over {MAX_FILES} files"),
                "send fewer",
            ));
        }
        let (name, unparsed) = (part.file_name().map(unescaped), Arc::clone(&unparsed));
        let content = part.map_err(unreadable).inspect_ok(move |piece| {
            let less = |bytes: usize| Some(bytes.saturating_sub(piece.len()));
            let _ = unparsed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
        });
        written.push(write_one(sandbox, path.or(name.as_deref()), content.boxed()).await?);
    }
    Ok(written)
}

/// As browsers and the SDKs escape a file's name in a form.
fn unescaped(name: &str) -> String {
    name.replace("%22", "\"").replace("%0A", "\n").replace("%0D", "\r")
}

fn unreadable(error: multer::Error) -> Failure {
    let own = match &error {
        multer::Error::StreamReadFailed(cause) => cause.downcast_ref::<Failure>().cloned(),
        _ => None,
    };
    own.unwrap_or_else(|| {
        Failure::invalid(format!("the form cannot be read ({error})"), "send it again")
    })
}
