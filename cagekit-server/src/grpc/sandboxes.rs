//! Starts, describes, follows and closes sandboxes.

use std::sync::Arc;
use std::time::Duration;

use cagekit::policy::{Size, Span};
use cagekit::{Error, Narrowing, Protection, SandboxHandle};
use cagekit_core::text::{quoted, suggest};
use cagekit_http::Peer;
use cagekit_proto::{convert, v1};
use tonic::{Request, Streaming};

use super::replies::{Replies, from_task};
use super::requests::{count_names, first};
use super::snapshots::scope_from_proto;
use crate::service::caller::Caller;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, FailureKind, Result};
use crate::service::profiles;
use crate::service::tenant::SandboxRequest;

/// How often a watch looks for changes that its own client did not make.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub(super) async fn create(caller: &Caller, request: v1::CreateRequest) -> Result<v1::Sandbox> {
    let request = SandboxRequest {
        profile: request.profile.unwrap_or_else(|| profiles::DEFAULT.to_owned()),
        narrowing: narrowing_from_proto(caller, request.narrowing.unwrap_or_default())?,
        snapshot: request.snapshot,
        persistent: request.persistent,
        workspace_user: None,
    };
    with_details(&*caller.tenant.start_sandbox(request).await?)
}

fn narrowing_from_proto(caller: &Caller, message: v1::Narrowing) -> Result<Narrowing> {
    let network = message.network.map(|list| list.names);
    let tools = message.tools.map(|list| list.names);
    let lists = [&message.deny_network, &message.deny_commands, &message.deny_syscalls];
    let in_lists: usize = lists.into_iter().chain(&network).chain(&tools).map(Vec::len).sum();
    count_names(caller, in_lists + message.files.len() + message.env.len() + message.labels.len())?;

    let span = |duration| convert::duration_from_proto(duration).map(|time| time.map(Span::from));
    let mut narrowing = Narrowing::default();
    narrowing.memory = message.memory_bytes.map(Size::from_bytes);
    narrowing.cpus = message.cpus;
    narrowing.processes = message.processes;
    narrowing.disk = message.disk_bytes.map(Size::from_bytes);
    narrowing.call_timeout = span(message.call_timeout)?;
    narrowing.max_output = message.max_output_bytes.map(Size::from_bytes);
    narrowing.lifetime = span(message.lifetime)?;
    narrowing.idle_timeout = span(message.idle_timeout)?;
    narrowing.network = network;
    narrowing.tools = tools;
    narrowing.deny_network = message.deny_network;
    narrowing.deny_commands = message.deny_commands;
    narrowing.deny_syscalls = message.deny_syscalls;
    narrowing.require =
        message.require.iter().map(|name| protection(name)).collect::<Result<_>>()?;
    narrowing.files = message.files.into_iter().map(|(path, bytes)| (path, bytes.into())).collect();
    narrowing.env = message.env;
    narrowing.labels = message.labels;
    Ok(narrowing)
}

fn protection(name: &str) -> Result<Protection> {
    let all = Protection::ALL.iter().copied();
    all.clone().find(|protection| protection.name() == name).ok_or_else(|| {
        let cure = suggest(name, all.map(|protection| protection.name()));
        Failure::invalid(format!("there is no protection {}", quoted(name)), &cure)
    })
}

pub(super) async fn get(caller: &Caller, request: v1::SandboxId) -> Result<v1::Sandbox> {
    with_details(&*caller.sandbox(&request.sandbox)?)
}

pub(super) async fn list(caller: &Caller, (): ()) -> Result<v1::SandboxList> {
    let sandboxes = caller.tenant.list_sandboxes().iter().map(|entry| summary(entry)).collect();
    Ok(v1::SandboxList { sandboxes })
}

pub(super) async fn fork(caller: &Caller, request: v1::ScopeRequest) -> Result<v1::Sandbox> {
    let parent = caller.sandbox(&request.sandbox)?;
    with_details(&*caller.tenant.fork_sandbox(parent, scope_from_proto(request.scope)?).await?)
}

fn summary(entry: &SandboxEntry) -> v1::Sandbox {
    v1::Sandbox {
        id: entry.handle.id().to_owned(),
        profile: entry.profile.clone(),
        backend: entry.handle.backend().to_owned(),
        created: Some(entry.created.into()),
        labels: entry.labels(),
        persistent: entry.handle.policy().workspace.is_some(),
        state: Some(state(&entry.handle)),
        details: None,
    }
}

fn with_details(entry: &SandboxEntry) -> Result<v1::Sandbox> {
    let sandbox = &entry.handle;
    let details = v1::SandboxDetails {
        workdir: sandbox.workdir().to_owned(),
        enforcement: convert::enforcement_to_proto(sandbox.enforcement()),
        tools: sandbox.tool_definitions().into_iter().map(Into::into).collect(),
        image_config: Some(sandbox.image_config().into()),
        policy_json: sandbox.policy().description().to_string(),
        max_download_bytes: sandbox.as_sandbox().download_options(".")?.most_bytes,
    };
    Ok(v1::Sandbox { details: Some(details), ..summary(entry) })
}

fn state(sandbox: &SandboxHandle) -> v1::State {
    v1::State { paused: sandbox.is_paused(), closes: sandbox.closes_at().map(Into::into) }
}

pub(super) async fn watch(
    caller: &Caller,
    request: Request<Streaming<v1::WatchRequest>>,
) -> Result<Replies<v1::WatchEvent>> {
    let peer = request.extensions().get::<Arc<Peer>>().cloned();
    let peer = peer.ok_or_else(|| Failure::internal("a call has no connection"))?;
    let mut requests = request.into_inner();
    let mut wanted = first(&mut requests).await?;
    let sandbox = caller.sandbox(&wanted.sandbox)?.handle.clone();

    Ok(from_task(async move |events| {
        let denials = sandbox.watch_denials();
        let mut busy = None;
        let mut reported = None;
        let mut has_more_requests = true;
        while !sandbox.is_closed() {
            if busy.is_some() != wanted.keep_busy {
                busy = wanted.keep_busy.then(|| sandbox.keep_busy());
            }
            let state = Some(state(&sandbox));
            let denials: Vec<_> = denials.take().into_iter().map(Into::into).collect();
            if state != reported || !denials.is_empty() {
                reported = state;
                let _ =
                    events.send(v1::WatchEvent { revision: wanted.revision, state, denials }).await;
            }

            tokio::select! {
                request = requests.message(), if has_more_requests => match request? {
                    Some(request) => {
                        wanted = request;
                        reported = None;
                    }
                    None => has_more_requests = false,
                },
                () = tokio::time::sleep(WATCH_INTERVAL) => {}
                // A watch never ends by itself, so it would hold up the shutdown.
                () = peer.server_stops() => {
                    let message = "the server is stopping; connect again once it is back";
                    return Err(Failure::new(FailureKind::Unavailable, "Stopping", message));
                }
            }
        }
        Err(sandbox.as_sandbox().end_reason().unwrap_or(Error::SandboxClosed).into())
    }))
}

pub(super) async fn pause(caller: &Caller, request: v1::SandboxId) -> Result<()> {
    Ok(caller.sandbox(&request.sandbox)?.handle.pause().await?)
}

pub(super) async fn resume(caller: &Caller, request: v1::SandboxId) -> Result<()> {
    Ok(caller.sandbox(&request.sandbox)?.handle.resume().await?)
}

pub(super) async fn get_usage(caller: &Caller, request: v1::SandboxId) -> Result<v1::Usage> {
    Ok(caller.sandbox(&request.sandbox)?.handle.usage().await?.into())
}

pub(super) async fn close_after(caller: &Caller, request: v1::CloseAfterRequest) -> Result<()> {
    let delay = convert::required(convert::duration_from_proto(request.delay)?, "delay")?;
    Ok(caller.sandbox(&request.sandbox)?.handle.close_after(delay).await?)
}

pub(super) async fn close(caller: &Caller, request: v1::SandboxId) -> Result<()> {
    caller.tenant.remove_sandbox(caller.sandbox(&request.sandbox)?).await;
    Ok(())
}

pub(super) async fn read_log(caller: &Caller, request: v1::ReadLogRequest) -> Result<v1::LogPage> {
    let _permit = caller.tenant.large_reply_permits.acquire().await;
    let limit = request.limit.map(|limit| limit as usize);
    let page = caller.tenant.read_log(&request.sandbox, request.after, limit).await?;
    let records = page.records.iter().map(|record| record.as_json().to_owned()).collect();
    Ok(v1::LogPage { records, next: page.next })
}
