//! Creates and forks sandboxes, connects to them, sets their timeouts, and pauses and kills them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::NoContent;
use cagekit::policy::Size;
use cagekit::{Narrowing, SnapshotScope};
use cagekit_core::text::quoted;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::listing::{profile_for_template, summary};
use super::{unsupported, users};
use crate::http::extract::{Json, Sandbox};
use crate::http::status::status_code;
use crate::service::caller::Caller;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, Result};
use crate::service::signing::Access;
use crate::service::tenant::{SandboxRequest, Tenant};
use crate::service::timeout::OnTimeout;

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
const MAX_FORKS: u32 = 100;
const ALL_IPV4: &str = "0.0.0.0/0";
const ALL_IPV6: &str = "::/0";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    cpu_count: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    auto_pause: Option<bool>,
    /// Whether a pause at the timeout keeps the processes.
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    /// Accepted and ignored, because access to every sandbox needs a token anyway.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    #[serde(flatten)]
    unknown_options: Map<String, Value>,
}

#[derive(Deserialize)]
struct AutoResume {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    /// Whether the name from `get_host` is enough to reach a port. It is by default.
    allow_public_traffic: Option<bool>,
    allow_out: Option<Vec<String>>,
    deny_out: Vec<String>,
    #[serde(flatten)]
    unknown_options: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct TimeoutRequest {
    timeout: Option<u32>,
    #[serde(flatten)]
    unknown_options: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct ForkRequest {
    count: Option<u32>,
    #[serde(flatten)]
    rest: TimeoutRequest,
}

#[derive(Deserialize)]
pub(super) struct PauseRequest {
    /// Whether the processes are kept. Without them, E2B keeps only the files.
    memory: Option<bool>,
    /// Accepted and ignored, because every pause needs the guest to answer.
    #[serde(rename = "requireHealthyGuest")]
    _require_healthy_guest: Option<bool>,
    #[serde(flatten)]
    unknown_options: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct ConnectRequest {
    /// Whether a paused sandbox goes on with its processes. Without them, E2B boots it anew.
    memory: Option<bool>,
    #[serde(flatten)]
    rest: TimeoutRequest,
}

/// Refuses any unknown option that is turned on. Ignoring one is not safe, because the client may
/// be relying on it for protection.
pub(super) fn refuse_unknown_options(options: &Map<String, Value>) -> Result<()> {
    for (name, value) in options {
        let is_off = match value {
            Value::Array(items) => items.is_empty(),
            Value::Object(members) => members.values().all(|member| member == false),
            other => other.is_null() || other == false,
        };
        if !is_off {
            return Err(unsupported(format!("E2B's option {}", quoted(name))));
        }
    }
    Ok(())
}

fn timeout_or_default(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
}

impl NewSandbox {
    fn on_timeout(&self) -> Result<OnTimeout> {
        if self.auto_pause != Some(true) {
            return Ok(OnTimeout::Close);
        }
        if self.auto_pause_memory == Some(false) {
            return Err(unsupported("pausing a sandbox without its processes"));
        }
        let resumes = self.auto_resume.as_ref().is_some_and(|resume| resume.enabled);
        Ok(if resumes { OnTimeout::PauseUntilUsed } else { OnTimeout::Pause })
    }

    fn into_narrowing(self) -> Result<Narrowing> {
        let Network { mut allow_out, mut deny_out, unknown_options, .. } =
            self.network.unwrap_or_default();
        refuse_unknown_options(&self.unknown_options)?;
        refuse_unknown_options(&unknown_options)?;

        // In E2B an allowlist is a rule that denies everything, plus allow rules that win over it.
        // In cagekit a deny rule wins, so drop the catch-all and rely on the allowlist alone.
        let denies_all = deny_out.iter().any(|rule| rule == ALL_IPV4)
            || self.allow_internet_access == Some(false);
        if denies_all {
            deny_out.retain(|rule| rule != ALL_IPV4 && rule != ALL_IPV6);
            allow_out = Some(allow_out.unwrap_or_default());
        }

        let mut narrowing = Narrowing::default();
        narrowing.network = allow_out;
        narrowing.deny_network = deny_out;
        narrowing.cpus = self.cpu_count;
        narrowing.memory = self.memory_mib.map(|mib| Size::from_bytes(u64::from(mib) << 20));
        narrowing.env = self.env_vars.unwrap_or_default();
        narrowing.labels = self.metadata.unwrap_or_default();
        Ok(narrowing)
    }
}

pub(super) async fn create(
    caller: Caller,
    Json(new_sandbox): Json<NewSandbox>,
) -> Result<(StatusCode, axum::Json<Value>)> {
    let tenant = &caller.tenant;
    let timeout = timeout_or_default(new_sandbox.timeout);
    let on_timeout = new_sandbox.on_timeout()?;
    let network = new_sandbox.network.as_ref();
    let is_public = network.and_then(|network| network.allow_public_traffic) != Some(false);

    let mut request = request_for_template(tenant, new_sandbox.template.as_deref()).await?;
    request.narrowing = new_sandbox.into_narrowing()?;
    let entry = tenant.start_sandbox(request).await?;
    entry.has_tokens_in_host_names.store(is_public, Ordering::Relaxed);

    let prepare = async {
        users::add_to_root_sandbox(&entry.handle).await?;
        Ok(entry.timeout.start(on_timeout, timeout).await?)
    };
    remove_on_failure(tenant, &entry, prepare.await).await?;
    Ok((StatusCode::CREATED, axum::Json(summary_with_tokens(tenant, &entry))))
}

/// A template is a profile, or else one of the tenant's snapshots.
async fn request_for_template(tenant: &Tenant, template: Option<&str>) -> Result<SandboxRequest> {
    let name = profile_for_template(tenant, template);
    let mut request = SandboxRequest {
        profile: name.to_owned(),
        workspace_user: Some(users::DEFAULT_USER),
        ..SandboxRequest::default()
    };
    if tenant.profile(name).is_err()
        && let Some(template) = tenant.find_template(name).await?
    {
        request.profile = template.profile;
        request.snapshot = Some(template.snapshot.id);
    }
    Ok(request)
}

/// Removes a new sandbox whose client will not learn of it.
async fn remove_on_failure(
    tenant: &Tenant,
    entry: &Arc<SandboxEntry>,
    result: Result<()>,
) -> Result<()> {
    if result.is_err() {
        tenant.remove_sandbox(Arc::clone(entry)).await;
    }
    result
}

/// Starts copies of a sandbox's files. Each succeeds or fails by itself.
pub(super) async fn fork(
    caller: Caller,
    Sandbox(parent): Sandbox,
    Json(ForkRequest { count, rest: request }): Json<ForkRequest>,
) -> Result<(StatusCode, axum::Json<Vec<Value>>)> {
    refuse_unknown_options(&request.unknown_options)?;
    let count = count.unwrap_or(1);
    if !(1..=MAX_FORKS).contains(&count) {
        return Err(Failure::invalid(format!("`count` is {count}"), "give 1 to 100"));
    }

    let tenant = &caller.tenant;
    let mut results = Vec::new();
    for _ in 0..count {
        results.push(match fork_once(tenant, &parent, timeout_or_default(request.timeout)).await {
            Ok(fork) => json!({ "sandbox": summary_with_tokens(tenant, &fork) }),
            Err(failure) => {
                let code = status_code(&failure).as_u16();
                json!({ "error": { "code": code, "message": failure.message } })
            }
        });
    }
    Ok((StatusCode::CREATED, axum::Json(results)))
}

async fn fork_once(
    tenant: &Arc<Tenant>,
    parent: &Arc<SandboxEntry>,
    timeout: Duration,
) -> Result<Arc<SandboxEntry>> {
    let fork = tenant.fork_sandbox(Arc::clone(parent), SnapshotScope::All).await?;
    let is_public = parent.has_tokens_in_host_names.load(Ordering::Relaxed);
    fork.has_tokens_in_host_names.store(is_public, Ordering::Relaxed);
    let started = fork.timeout.start(parent.timeout.action(), timeout).await;
    remove_on_failure(tenant, &fork, started.map_err(Failure::from)).await?;
    Ok(fork)
}

/// Returns the tokens for a sandbox, and resumes it if it is paused. The request's timeout can extend
/// a running sandbox's life, but never shorten it.
pub(super) async fn connect(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(ConnectRequest { memory, rest: request }): Json<ConnectRequest>,
) -> Result<axum::Json<Value>> {
    refuse_unknown_options(&request.unknown_options)?;
    if memory == Some(false) && entry.handle.is_paused() {
        return Err(unsupported("resuming a sandbox without its processes"));
    }
    entry.timeout.resume_or_extend(timeout_or_default(request.timeout)).await?;
    Ok(axum::Json(summary_with_tokens(&caller.tenant, &entry)))
}

pub(super) async fn set_timeout(
    Sandbox(entry): Sandbox,
    Json(request): Json<TimeoutRequest>,
) -> Result<NoContent> {
    refuse_unknown_options(&request.unknown_options)?;
    entry.timeout.set(timeout_or_default(request.timeout)).await?;
    Ok(NoContent)
}

/// Pauses a sandbox. The SDKs take a 409 to mean that it was paused already.
pub(super) async fn pause(
    Sandbox(entry): Sandbox,
    Json(request): Json<PauseRequest>,
) -> Result<NoContent> {
    refuse_unknown_options(&request.unknown_options)?;
    if request.memory == Some(false) {
        return Err(unsupported("pausing a sandbox without its processes"));
    }
    entry.timeout.pause().await?;
    Ok(NoContent)
}

pub(super) async fn kill(caller: Caller, Sandbox(entry): Sandbox) -> NoContent {
    caller.tenant.remove_sandbox(entry).await;
    NoContent
}

/// Describes a sandbox, with the tokens that the SDK then sends with its calls into that sandbox.
fn summary_with_tokens(tenant: &Tenant, entry: &SandboxEntry) -> Value {
    let id = entry.handle.id();
    // The SDKs make a port's host name from this domain, and E2B's users send no token to that host.
    let mut domain = tenant.shared.port_origin().authority();
    if entry.has_tokens_in_host_names.load(Ordering::Relaxed) {
        domain = format!("{}.{domain}", tenant.sign(id, Access::AllPortsByName));
    }

    let mut body = summary(entry);
    body["envdAccessToken"] = tenant.sign(id, Access::CommandsAndFiles).into();
    body["trafficAccessToken"] = tenant.sign(id, Access::AllPorts).into();
    body["domain"] = domain.into();
    body
}
