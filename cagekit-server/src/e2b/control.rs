//! Creating, connecting to and killing sandboxes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
use cagekit::Narrowing;
use cagekit::policy::Size;
use cagekit_core::text::quoted;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::listing::{identity, profile_of};
use super::unsupported;
use crate::http::extract::{Json, Sandbox};
use crate::middleware::Caller;
use crate::service::app::App;
use crate::service::failure::Result;
use crate::service::tenant::{Entry, Order};

const USUAL_TIMEOUT: u32 = 300;
const EVERYWHERE: [&str; 2] = ["0.0.0.0/0", "::/0"];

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
    /// Every sandbox is.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct Timeout {
    timeout: Option<u32>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// An option that is not understood may be one that protects, so it is refused unless it is off.
fn refuse_options(options: &Map<String, Value>) -> Result<()> {
    let is_off = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(|member| member == false),
        other => other.is_null() || other == false,
    };
    let asked = options.iter().find(|(_, value)| !is_off(value));
    asked.map_or(Ok(()), |(name, _)| Err(unsupported(format!("E2B's option {}", quoted(name)))))
}

fn seconds(timeout: Option<u32>) -> Duration {
    Duration::from_secs(timeout.unwrap_or(USUAL_TIMEOUT).into())
}

impl NewSandbox {
    fn narrowing(self) -> Result<Narrowing> {
        let Network { allow_out, mut deny_out, rest } = self.network.unwrap_or_default();
        refuse_options(&self.rest).and(refuse_options(&rest))?;
        // E2B makes an allowlist by denying everything, and letting what is allowed win.
        let denies_all = deny_out.iter().any(|rule| rule == EVERYWHERE[0])
            || self.allow_internet_access == Some(false);
        deny_out.retain(|rule| !(denies_all && EVERYWHERE.contains(&rule.as_str())));

        let mut asked = Narrowing::default();
        asked.network = allow_out.or(denies_all.then(Vec::new));
        asked.deny_network = deny_out;
        asked.cpus = self.cpu_count;
        asked.memory = self.memory_mib.map(|mib| Size::from_bytes(u64::from(mib) << 20));
        asked.env = self.env_vars.unwrap_or_default();
        asked.labels = self.metadata.unwrap_or_default();
        Ok(asked)
    }
}

pub(super) async fn create(
    State(app): State<Arc<App>>,
    caller: Caller,
    Json(new): Json<NewSandbox>,
) -> Result<(StatusCode, axum::Json<Value>)> {
    let (tenant, timeout) = (&caller.tenant, seconds(new.timeout));
    let profile = profile_of(tenant, new.template.as_deref()).to_owned();
    let entry =
        tenant.start(Order { profile, narrowing: new.narrowing()?, ..Order::default() }).await?;
    if let Err(error) = entry.handle.close_after(timeout).await {
        tenant.remove(entry).await;
        return Err(error.into());
    }
    Ok((StatusCode::CREATED, access(&app, &caller, &entry)))
}

/// Its timeout can only put the end off.
pub(super) async fn connect(
    State(app): State<Arc<App>>,
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(Timeout { timeout, rest }): Json<Timeout>,
) -> Result<axum::Json<Value>> {
    refuse_options(&rest)?;
    let (sandbox, timeout) = (&entry.handle, seconds(timeout));
    let _in_use = sandbox.keep_busy();
    if sandbox.closes_at().is_some_and(|end| end < SystemTime::now() + timeout) {
        sandbox.close_after(timeout).await?;
    }
    Ok(access(&app, &caller, &entry))
}

pub(super) async fn set_timeout(
    Sandbox(entry): Sandbox,
    Json(asked): Json<Timeout>,
) -> Result<NoContent> {
    refuse_options(&asked.rest)?;
    let _in_use = entry.handle.keep_busy();
    entry.handle.close_after(seconds(asked.timeout)).await?;
    Ok(NoContent)
}

pub(super) async fn kill(caller: Caller, Sandbox(entry): Sandbox) -> NoContent {
    caller.tenant.remove(entry).await;
    NoContent
}

fn access(app: &App, caller: &Caller, entry: &Entry) -> axum::Json<Value> {
    let mut access = identity(entry);
    access["envdAccessToken"] = app.sandbox_token(&caller.tenant, entry.handle.id()).into();
    axum::Json(access)
}
