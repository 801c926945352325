//! Starting, describing and closing sandboxes.

use std::collections::BTreeMap;

use axum::response::NoContent;
use cagekit::{Enforcement, Narrowing};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Reply, timestamp};
use crate::http::body;
use crate::http::extract::{Json, Sandbox};
use crate::http::large_reply::{Bulky, bulky};
use crate::middleware::Caller;
use crate::service::failure::Result;
use crate::service::profiles;
use crate::service::tenant::{Entry, Order};

/// A profile, and what to take from it or add to it.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct NewSandbox {
    /// One of the server's profiles. The default is `default`.
    profile: Option<String>,
    /// The id of a snapshot whose files the workspace starts with.
    snapshot: Option<String>,
    /// Uses the token's persistent workspace.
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
    /// The workspace's path inside.
    workdir: String,
    persistent: bool,
    #[schemars(extend("format" = "date-time"))]
    created: String,
    /// When it closes, unless it is idle for too long before then.
    #[schemars(extend("format" = "date-time"))]
    closes: Option<String>,
    labels: BTreeMap<String, String>,
    /// The tools that it offers, if not all.
    tools: Option<Vec<String>>,
    /// The presets and rules that it may reach.
    network: Vec<String>,
    /// `memory`, `cpus`, `processes`, `disk`, `call_timeout`, `max_output`, `lifetime` and
    /// `idle_timeout`, as a policy writes them.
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
    fn of(entry: &Entry) -> Self {
        const LIMITS: [&str; 8] = [
            "memory",
            "cpus",
            "processes",
            "disk",
            "call_timeout",
            "max_output",
            "lifetime",
            "idle_timeout",
        ];
        let Entry { handle, profile, created, .. } = entry;
        let (policy, written) = (handle.policy(), serde_json::json!(handle.policy()));
        Self {
            id: policy.id.clone(),
            profile: profile.clone(),
            backend: handle.backend().to_owned(),
            workdir: handle.workdir().to_owned(),
            persistent: policy.workspace.is_some(),
            created: timestamp(*created),
            closes: handle.closes_at().map(timestamp),
            labels: entry.labels(),
            tools: policy.tools.clone(),
            network: policy.network.clone().unwrap_or_default(),
            limits: LIMITS.iter().map(|&key| (key.to_owned(), written[key].clone())).collect(),
            enforcement: handle.enforcement().clone(),
        }
    }
}

pub(super) async fn create_sandbox(
    caller: Caller,
    Json(new): Json<NewSandbox>,
) -> Result<Reply<SandboxInfo, 201>> {
    let order = Order {
        profile: new.profile.unwrap_or_else(|| profiles::DEFAULT.to_owned()),
        narrowing: body::from_members(new.narrowing)?,
        snapshot: new.snapshot,
        persistent: new.persistent,
    };
    Ok(Reply(SandboxInfo::of(&*caller.tenant.start(order).await?)))
}

pub(super) async fn list_sandboxes(Caller { tenant, .. }: Caller) -> Result<Bulky<Sandboxes>> {
    let all = || tenant.list().iter().map(|entry| SandboxInfo::of(entry)).collect();
    bulky(&tenant, async { Ok(Sandboxes { sandboxes: all() }) }).await
}

pub(super) async fn get_sandbox(Sandbox(entry): Sandbox) -> Result<Reply<SandboxInfo>> {
    Ok(Reply(SandboxInfo::of(&entry)))
}

pub(super) async fn delete_sandbox(caller: Caller, Sandbox(entry): Sandbox) -> Result<NoContent> {
    caller.tenant.remove(entry).await;
    Ok(NoContent)
}

pub(super) async fn fork(
    caller: Caller,
    Sandbox(entry): Sandbox,
) -> Result<Reply<SandboxInfo, 201>> {
    Ok(Reply(SandboxInfo::of(&*caller.tenant.fork(entry).await?)))
}
