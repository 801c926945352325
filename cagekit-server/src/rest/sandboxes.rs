//! Starts, forks, lists, describes and closes sandboxes.

use std::collections::BTreeMap;

use axum::response::NoContent;
use cagekit::policy::Span;
use cagekit::{Enforcement, Narrowing};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Reply;
use super::parameters::Port;
use super::snapshots::ScopeChoice;
use crate::http::body;
use crate::http::extract::{Json, Query, Sandbox};
use crate::http::large_reply::LargeReply;
use crate::http::timestamp::rfc3339;
use crate::service::caller::Caller;
use crate::service::entry::SandboxEntry;
use crate::service::failure::Result;
use crate::service::ports::PortAddress;
use crate::service::profiles;
use crate::service::tenant::SandboxRequest;

/// The policy keys that `SandboxInfo::limits` shows.
const LIMIT_KEYS: [&str; 8] = [
    "memory",
    "cpus",
    "processes",
    "disk",
    "call_timeout",
    "max_output",
    "lifetime",
    "idle_timeout",
];

/// A request for a sandbox: a profile, and keys that narrow it or add files, variables and labels.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct NewSandbox {
    /// One of the server's profiles. The default is `default`.
    profile: Option<String>,
    /// The id of a snapshot whose files the workspace starts with.
    snapshot: Option<String>,
    /// Whether to use your persistent workspace.
    #[serde(default)]
    persistent: bool,
    #[serde(flatten)]
    #[schemars(with = "Narrowing")]
    narrowing: Map<String, Value>,
}

/// A running sandbox.
#[derive(Serialize, JsonSchema)]
pub(super) struct SandboxInfo {
    id: String,
    profile: String,
    backend: String,
    /// The workspace's path inside the sandbox.
    workdir: String,
    persistent: bool,
    paused: bool,
    /// The user that commands run as: `agent` or `root`.
    user: &'static str,
    #[schemars(extend("format" = "date-time"))]
    created: String,
    /// When the sandbox will close, unless its idle timeout closes it sooner.
    #[schemars(extend("format" = "date-time"))]
    closes: Option<String>,
    labels: BTreeMap<String, String>,
    /// The tools that the sandbox offers, or null if it offers all of them.
    tools: Option<Vec<String>>,
    /// The network presets and rules that the sandbox is allowed.
    network: Vec<String>,
    /// `memory`, `cpus`, `processes`, `disk`, `call_timeout`, `max_output`, `lifetime` and
    /// `idle_timeout`, in the same form as in a policy file.
    limits: Map<String, Value>,
    /// The `level` and the `detail` of each protection.
    #[schemars(with = "BTreeMap<String, BTreeMap<String, String>>")]
    enforcement: Enforcement,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Sandboxes {
    sandboxes: Vec<SandboxInfo>,
}

impl SandboxInfo {
    fn new(entry: &SandboxEntry) -> Self {
        let SandboxEntry { handle, profile, created, .. } = entry;
        let policy = handle.policy();
        let policy_json = serde_json::json!(policy);
        let limits = LIMIT_KEYS.iter().map(|&key| (key.to_owned(), policy_json[key].clone()));
        Self {
            id: policy.id.clone(),
            profile: profile.clone(),
            backend: handle.backend().to_owned(),
            workdir: handle.workdir().to_owned(),
            persistent: policy.workspace.is_some(),
            paused: handle.is_paused(),
            user: policy.user.name(),
            created: rfc3339(*created),
            closes: handle.closes_at().map(rfc3339),
            labels: entry.labels(),
            tools: policy.tools.clone(),
            network: policy.network.clone().unwrap_or_default(),
            limits: limits.collect(),
            enforcement: handle.enforcement().clone(),
        }
    }
}

pub(super) async fn create_sandbox(
    caller: Caller,
    Json(new_sandbox): Json<NewSandbox>,
) -> Result<Reply<SandboxInfo, 201>> {
    let request = SandboxRequest {
        profile: new_sandbox.profile.unwrap_or_else(|| profiles::DEFAULT.to_owned()),
        narrowing: body::from_json_object(new_sandbox.narrowing)?,
        snapshot: new_sandbox.snapshot,
        persistent: new_sandbox.persistent,
        workspace_user: None,
    };
    let entry = caller.tenant.start_sandbox(request).await?;
    Ok(Reply(SandboxInfo::new(&entry)))
}

pub(super) async fn list_sandboxes(caller: Caller) -> Result<LargeReply<Sandboxes>> {
    let list = async {
        let entries = caller.tenant.list_sandboxes();
        let sandboxes = entries.iter().map(|entry| SandboxInfo::new(entry)).collect();
        Ok(Sandboxes { sandboxes })
    };
    LargeReply::build(&caller.tenant, list).await
}

pub(super) async fn get_sandbox(Sandbox(entry): Sandbox) -> Result<Reply<SandboxInfo>> {
    Ok(Reply(SandboxInfo::new(&entry)))
}

pub(super) async fn delete_sandbox(caller: Caller, Sandbox(entry): Sandbox) -> Result<NoContent> {
    caller.tenant.remove_sandbox(entry).await;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CloseAfter {
    /// It replaces any earlier delay, and is at most a year.
    delay: Span,
}

pub(super) async fn close_after(
    Sandbox(entry): Sandbox,
    Json(CloseAfter { delay }): Json<CloseAfter>,
) -> Result<NoContent> {
    entry.handle.close_after(delay).await?;
    Ok(NoContent)
}

pub(super) async fn open_port(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Port(port): Port,
) -> Result<Reply<PortAddress>> {
    Ok(Reply(caller.open_port(&entry, port).await?))
}

pub(super) async fn fork(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Query(in_query): Query<ScopeChoice>,
    Json(in_body): Json<ScopeChoice>,
) -> Result<Reply<SandboxInfo, 201>> {
    let forked = caller.tenant.fork_sandbox(entry, in_query.or(in_body)).await?;
    Ok(Reply(SandboxInfo::new(&forked)))
}
