//! Lists, describes, moves, removes, edits and searches a sandbox's files.

use axum::response::NoContent;
use cagekit::{Edit, FileKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reply;
use super::parameters::FilePath;
use crate::http::extract::{Json, Query, Sandbox};
use crate::http::large_reply::LargeReply;
use crate::http::timestamp::rfc3339;
use crate::service::caller::Caller;
use crate::service::failure::Result;
use crate::service::search::SearchRequest;

/// The path that stands for the workspace.
pub(super) const WORKSPACE: &str = ".";

#[derive(Serialize, JsonSchema)]
pub(super) struct FileInfo {
    /// In a listing, it is relative to the folder.
    path: String,
    /// `file`, `directory`, `symlink` or `other`.
    #[schemars(with = "String")]
    kind: FileKind,
    size: u64,
    /// The permission bits in octal, such as `755`.
    mode: String,
    #[schemars(extend("format" = "date-time"))]
    modified: String,
}

impl From<cagekit::FileInfo> for FileInfo {
    fn from(info: cagekit::FileInfo) -> Self {
        let cagekit::FileInfo { path, kind, size, mode, modified, .. } = info;
        Self { path, kind, size, mode: format!("{mode:03o}"), modified: rfc3339(modified) }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    /// The default is the workspace.
    path: Option<String>,
    recursive: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Listing {
    entries: Vec<FileInfo>,
    /// Whether some entries are missing.
    truncated: bool,
}

pub(super) async fn list_files(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Query(query): Query<ListQuery>,
) -> Result<LargeReply<Listing>> {
    let list = async {
        let path = query.path.as_deref().unwrap_or(WORKSPACE);
        let listing = entry.handle.as_sandbox().list(path, query.recursive == Some(true)).await?;
        let truncated = listing.truncated;
        Ok(Listing { entries: listing.into_iter().map(Into::into).collect(), truncated })
    };
    LargeReply::build(&caller.tenant, list).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StatQuery {
    /// The default is the workspace.
    path: Option<String>,
    /// Whether to describe a symlink's target. The default is true.
    follow_links: Option<bool>,
}

pub(super) async fn stat_file(
    Sandbox(entry): Sandbox,
    Query(query): Query<StatQuery>,
) -> Result<Reply<FileInfo>> {
    let path = query.path.as_deref().unwrap_or(WORKSPACE);
    Ok(Reply(entry.handle.as_sandbox().stat(path, query.follow_links != Some(false)).await?.into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RemoveQuery {
    /// Whether to remove a folder with everything in it.
    recursive: Option<bool>,
}

pub(super) async fn remove_file(
    Sandbox(entry): Sandbox,
    FilePath(path): FilePath,
    Query(query): Query<RemoveQuery>,
) -> Result<NoContent> {
    entry.handle.as_sandbox().remove(&path, query.recursive == Some(true)).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rename {
    path: String,
    new_path: String,
}

pub(super) async fn rename_file(
    Sandbox(entry): Sandbox,
    Json(request): Json<Rename>,
) -> Result<NoContent> {
    entry.handle.files().rename(&request.path, &request.new_path).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewFolder {
    path: String,
}

pub(super) async fn make_dir(
    Sandbox(entry): Sandbox,
    Json(request): Json<NewFolder>,
) -> Result<NoContent> {
    entry.handle.files().make_dir(&request.path).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EditRequest {
    path: String,
    /// The text to replace. Without `replace_all` it must occur exactly once.
    old: String,
    new: String,
    #[serde(default)]
    replace_all: bool,
    /// A WHATWG label, such as `shift_jis`.
    encoding: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Edited {
    replacements: usize,
}

pub(super) async fn edit_file(
    Sandbox(entry): Sandbox,
    Json(request): Json<EditRequest>,
) -> Result<Reply<Edited>> {
    let mut edit = Edit::new(&request.old, &request.new);
    edit.all = request.replace_all;
    edit.encoding = request.encoding.as_deref();
    Ok(Reply(Edited { replacements: entry.handle.files().edit_with(&request.path, edit).await? }))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Matches {
    matches: Vec<Match>,
    /// Whether there may be more.
    truncated: bool,
}

#[derive(Serialize, JsonSchema)]
struct Match {
    path: String,
    /// It counts from 1, and is 0 in a search by name.
    line: u64,
    text: String,
}

pub(super) async fn search_files(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(request): Json<SearchRequest>,
) -> Result<LargeReply<Matches>> {
    let search = async {
        let found = request.run(&entry).await?;
        let convert = |cagekit::Match { path, line, text, .. }| Match { path, line, text };
        let matches = found.matches.into_iter().map(convert).collect();
        Ok(Matches { matches, truncated: found.truncated })
    };
    LargeReply::build(&caller.tenant, search).await
}
