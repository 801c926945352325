//! The calls of `filesystem.Filesystem`.

use cagekit::backend::layout;
use cagekit::{Error, FileError, FileInfo, FileKind, SandboxHandle};
use cagekit_core::text::quoted;
use serde::Deserialize;
use serde_json::{Value, json};

use super::inside::{Inside, absolute, named, split};
use crate::http::extract::Json;
use crate::http::large_reply::{Bulky, bulky};
use crate::middleware::Caller;
use crate::rest::timestamp;
use crate::service::failure::{Failure, Result};

const EEXIST: i32 = 17;

type Answer = Result<axum::Json<Value>>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    path: String,
    depth: usize,
}

#[derive(Deserialize)]
pub(super) struct Move {
    source: String,
    destination: String,
}

fn describe(path: &str, file: &FileInfo) -> Value {
    let (kind, letter) = match file.kind {
        FileKind::Directory => ("FILE_TYPE_DIRECTORY", 'd'),
        FileKind::Symlink => ("FILE_TYPE_SYMLINK", 'L'),
        _ => ("FILE_TYPE_FILE", '-'),
    };
    let right = |(place, letter)| if file.mode & (0o400_u32 >> place) == 0 { '-' } else { letter };
    let rights = "rwxrwxrwx".chars().enumerate().map(right);
    json!({
        "name": split(path).1, "path": path, "type": kind, "size": file.size.min(i64::MAX as u64).to_string(),
        "mode": file.mode & 0o777, "permissions": String::from_iter([letter].into_iter().chain(rights)),
        "owner": layout::USER, "group": layout::USER, "modifiedTime": timestamp(file.modified),
    })
}

async fn entry(sandbox: &SandboxHandle, path: &str) -> Answer {
    Ok(axum::Json(json!({ "entry": describe(path, &sandbox.files().lstat(path).await?) })))
}

/// The library has no such file call, and a command is confined and recorded just the same.
async fn run(sandbox: &SandboxHandle, argv: &[&str]) -> Result<()> {
    if argv.iter().any(|path| path.contains('\0')) {
        let cause = "a name that is not UTF-8 cannot be renamed, or made as a folder";
        return Err(Failure::invalid(cause, "use a command for it"));
    }
    let output = sandbox.run(argv).await?;
    let cause = format!("`{}` failed with {}", argv[0], quoted(output.stderr_text().trim()));
    output.success().then_some(()).ok_or_else(|| Failure::invalid(cause, "check the paths"))
}

pub(super) async fn stat(Inside(it): Inside, Json(place): Json<Place>) -> Answer {
    entry(&it.handle, &absolute(&it.handle, &place.path)).await
}

pub(super) async fn list(
    caller: Caller,
    Inside(it): Inside,
    Json(place): Json<Place>,
) -> Result<Bulky<Value>> {
    bulky(&caller.tenant, entries(&it.handle, place)).await
}

async fn entries(sandbox: &SandboxHandle, place: Place) -> Result<Value> {
    let (files, folder) = (sandbox.files(), absolute(sandbox, &place.path));
    let (depth, depth_of) = (place.depth.max(1), |file: &FileInfo| file.path.split('/').count());
    let listing = match depth {
        1 => files.list(&folder).await?,
        _ => files.list_recursive(&folder).await?,
    };
    if let Some(unlisted) = listing.unlisted.first()
        && unlisted.split_terminator('/').count() < depth
    {
        let path = quoted(&format!("{}/{unlisted}", folder.trim_end_matches('/')));
        let cause = format!("the folder {path} cannot be read, or has too long a path in it");
        return Err(Failure::invalid(cause, "change that, or list less deeply"));
    }
    // The deepest entries are the missing ones.
    let is_full = listing.truncated && listing.len() == cagekit::MAX_LISTING;
    if is_full && listing.iter().all(|file| depth_of(file) <= depth) {
        let cause = format!("the folder has more than {} entries", cagekit::MAX_LISTING);
        return Err(Failure::invalid(cause, "list a smaller one, or less deeply"));
    }
    let entries = listing.iter().filter(|file| depth_of(file) <= depth);
    let entries = entries
        .map(|file| describe(&format!("{}/{}", folder.trim_end_matches('/'), file.path), file));
    Ok(Value::from_iter([("entries", Value::from_iter(entries))]))
}

pub(super) async fn make_folder(Inside(it): Inside, Json(place): Json<Place>) -> Answer {
    let path = named(&it.handle, &place.path)?;
    if it.handle.files().stat(&path).await.is_ok_and(|found| found.kind == FileKind::Directory) {
        return Err(Error::from(FileError::from_errno(EEXIST, &path)).into());
    }
    run(&it.handle, &["mkdir", "-p", &path]).await?;
    entry(&it.handle, &path).await
}

pub(super) async fn rename(Inside(it): Inside, Json(paths): Json<Move>) -> Answer {
    let sandbox = &it.handle;
    let (from, to) = (named(sandbox, &paths.source)?, named(sandbox, &paths.destination)?);
    sandbox.files().lstat(&from).await?;
    if from != to {
        run(sandbox, &["mkdir", "-p", split(&to).0]).await?;
        run(sandbox, &["mv", "-fT", &from, &to]).await?;
    }
    entry(sandbox, &to).await
}

/// What is not there counts as removed.
pub(super) async fn remove(Inside(it): Inside, Json(place): Json<Place>) -> Answer {
    match it.handle.files().remove_recursive(&named(&it.handle, &place.path)?).await {
        Err(error) if error.code() != "ENOENT" => Err(error.into()),
        _ => Ok(axum::Json(json!({}))),
    }
}
