//! The calls of `filesystem.Filesystem` that watch a folder.

use std::time::{Duration, Instant};

use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{self, StreamRequest, UnaryResult, empty_response, end_frame, message_frame};
use super::filesystem::describe_file;
use super::paths;
use super::target::{TargetAndUser, TargetSandbox};
use super::users::{ActingUser, OwnerNames};
use crate::http::extract::Json;
use crate::service::caller::Caller;
use crate::service::entry::SandboxEntry;
use crate::service::failure::Result;
use crate::service::streams::produced_by;
use crate::service::watches::{ChangeKind, FolderWatch};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After a listing, a stream rests for this many times as long as that took.
const REST_FACTOR: u32 = 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WatchRequest {
    path: String,
    recursive: bool,
    include_entry: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WatcherRequest {
    watcher_id: String,
}

async fn start(
    caller: &Caller,
    entry: &SandboxEntry,
    user: &ActingUser,
    request: WatchRequest,
) -> Result<FolderWatch> {
    let folder = paths::absolute(&entry.handle, user, &request.path);
    let mut watch =
        FolderWatch::start(&caller.tenant, &entry.handle, folder, request.recursive).await?;
    watch.describes_files = request.include_entry;
    Ok(watch)
}

async fn new_events(
    caller: &Caller,
    entry: &SandboxEntry,
    watch: &mut FolderWatch,
) -> Result<Vec<Value>> {
    let changes = watch.changes(&caller.tenant).await?;
    let mut names = None;
    if watch.describes_files && !changes.is_empty() {
        names = Some(OwnerNames::read(&entry.handle).await?);
    }

    let mut events = Vec::new();
    for change in changes {
        let event_type = match change.kind {
            ChangeKind::Created => "EVENT_TYPE_CREATE",
            ChangeKind::Written => "EVENT_TYPE_WRITE",
            ChangeKind::Removed => "EVENT_TYPE_REMOVE",
            ChangeKind::ModeChanged => "EVENT_TYPE_CHMOD",
        };
        let mut event = json!({ "name": change.file.path, "type": event_type });
        if let Some(names) = &names
            && !matches!(change.kind, ChangeKind::Removed)
        {
            let path = paths::join(&watch.folder, &change.file.path);
            event["entry"] = describe_file(&path, &change.file, names);
        }
        events.push(event);
    }
    Ok(events)
}

pub(super) async fn stream(
    caller: Caller,
    TargetAndUser(entry, user): TargetAndUser,
    StreamRequest(request): StreamRequest<WatchRequest>,
) -> Result<Response> {
    let mut watch = start(&caller, &entry, &user, request).await?;
    let messages = produced_by(async move |messages| {
        let _busy = entry.handle.keep_busy();
        let mut last_sent = Instant::now();
        loop {
            let began = Instant::now();
            for event in new_events(&caller, &entry, &mut watch).await? {
                let _ = messages.send(json!({ "filesystem": event })).await;
            }
            if last_sent.elapsed() > connect::KEEP_ALIVE_INTERVAL {
                let _ = messages.send(json!({ "keepalive": {} })).await;
                last_sent = Instant::now();
            }
            tokio::time::sleep(MIN_POLL_INTERVAL.max(began.elapsed() * REST_FACTOR)).await;
        }
    });

    let frames = stream::iter([Ok(json!({ "start": {} }))]).chain(messages).map(|message| {
        message.map_or_else(|failure| end_frame(Some(&failure)), |message| message_frame(&message))
    });
    Ok(connect::stream_response(frames))
}

pub(super) async fn create(
    caller: Caller,
    TargetAndUser(entry, user): TargetAndUser,
    Json(request): Json<WatchRequest>,
) -> UnaryResult {
    let id = entry.watches.add(start(&caller, &entry, &user, request).await?)?;
    Ok(axum::Json(json!({ "watcherId": id })))
}

pub(super) async fn take_events(
    caller: Caller,
    TargetSandbox(entry): TargetSandbox,
    Json(request): Json<WatcherRequest>,
) -> UnaryResult {
    let _busy = entry.handle.keep_busy();
    let watch = entry.watches.find(&request.watcher_id)?;
    let events = new_events(&caller, &entry, &mut *watch.lock().await).await?;
    Ok(axum::Json(Value::from_iter([("events", events)])))
}

pub(super) async fn remove(
    TargetSandbox(entry): TargetSandbox,
    Json(request): Json<WatcherRequest>,
) -> UnaryResult {
    entry.watches.remove(&request.watcher_id)?;
    Ok(empty_response())
}
