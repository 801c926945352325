//! Describing and listing sandboxes.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::response::{AppendHeaders, IntoResponse};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::extract::{Query, Sandbox};
use crate::http::large_reply::bulky;
use crate::middleware::Caller;
use crate::rest::timestamp;
use crate::service::failure::{Failure, Result};
use crate::service::profiles;
use crate::service::tenant::{Entry, Tenant};

/// The SDKs choose their calls by the guest's version. This is the last without file metadata.
const GUEST_VERSION: &str = "0.5.7";

const USUAL_TEMPLATE: &str = "base";
const PAGE: usize = 100;

pub(super) fn profile_of<'a>(tenant: &Tenant, template: Option<&'a str>) -> &'a str {
    match template.unwrap_or(USUAL_TEMPLATE) {
        USUAL_TEMPLATE if !tenant.profiles.has(USUAL_TEMPLATE) => profiles::DEFAULT,
        named => named,
    }
}

pub(super) fn identity(entry: &Entry) -> Value {
    json!({
        "sandboxID": entry.handle.id(), "templateID": entry.profile, "alias": entry.profile,
        "clientID": "cagekit", "envdVersion": GUEST_VERSION,
    })
}

fn details(entry: &Entry) -> Value {
    let policy = entry.handle.policy();
    let if_left_idle =
        SystemTime::now() + policy.idle_timeout.map_or_else(Default::default, |it| it.duration());
    let all_cpus = || std::thread::available_parallelism().map_or(1, usize::from);
    let mut details = identity(entry);
    for (name, value) in [
        ("startedAt", json!(timestamp(entry.created))),
        ("endAt", json!(timestamp(entry.handle.closes_at().unwrap_or(if_left_idle)))),
        ("cpuCount", json!(policy.cpus.map_or_else(all_cpus, |cpus| cpus.ceil() as usize))),
        ("memoryMB", json!(policy.memory.bytes() >> 20)),
        ("diskSizeMB", json!(policy.disk.bytes() >> 20)),
        ("metadata", json!(entry.labels())),
        ("state", json!("running")),
        ("pausedRetentionSeconds", Value::Null),
        ("expiresAt", Value::Null),
    ] {
        details[name] = value;
    }
    details
}

pub(super) async fn describe(Sandbox(entry): Sandbox) -> axum::Json<Value> {
    axum::Json(details(&entry))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Choice {
    /// A query of its own, whose names and values were each encoded before.
    metadata: Option<String>,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<String>,
    order: Option<Order>,
    /// When the last sandbox of the page before was started, in nanoseconds.
    next_token: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

pub(super) async fn list(
    caller: Caller,
    Query(choice): Query<Choice>,
) -> Result<impl IntoResponse> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let wanted = form_urlencoded::parse(choice.metadata.as_deref().unwrap_or_default().as_bytes());
    let wanted = Vec::from_iter(wanted.map(|(name, value)| (decoded(&name), decoded(&value))));
    let since = choice.started_after.as_deref().map(parse_time).transpose()?;
    let profile = choice.template.as_deref().map(|name| profile_of(&caller.tenant, Some(name)));
    let is_ascending = choice.order == Some(Order::Asc);
    let place = |entry: &Entry| {
        entry.created.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as u64)
    };

    let mut chosen = caller.tenant.list();
    if !is_ascending {
        chosen.reverse();
    }
    chosen.retain(|entry| {
        let labels = &entry.handle.policy().labels;
        wanted.iter().all(|(name, value)| labels.get(name) == Some(value))
            && choice.state.as_ref().is_none_or(|all| all.split(',').any(|it| it == "running"))
            && profile.is_none_or(|profile| profile == entry.profile)
            && since.is_none_or(|since| entry.created >= since)
            && choice.next_token.is_none_or(|last| match is_ascending {
                true => place(entry) > last,
                false => place(entry) < last,
            })
    });
    let (page, rest) =
        chosen.split_at(choice.limit.unwrap_or(PAGE).clamp(1, PAGE).min(chosen.len()));
    let next = page.last().filter(|_| !rest.is_empty()).map(|last| ("x-next-token", place(last)));
    let page = async { Ok(Vec::from_iter(page.iter().map(|entry| details(entry)))) };
    Ok((AppendHeaders(next), bulky(&caller.tenant, page).await?))
}

/// RFC 3339, in any time zone.
fn parse_time(text: &str) -> Result<SystemTime> {
    let in_a_zone = || {
        let (local, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
        let (local, (hours, minutes)) =
            (humantime::parse_rfc3339_weak(local).ok()?, zone.get(1..)?.split_once(':')?);
        let offset = humantime::parse_duration(&format!("{hours}h {minutes}m")).ok()?;
        match zone.chars().next()? {
            '+' => local.checked_sub(offset),
            '-' => local.checked_add(offset),
            _ => None,
        }
    };
    let time = in_a_zone().or_else(|| humantime::parse_rfc3339(text).ok());
    time.ok_or_else(|| {
        Failure::invalid("`startedAfter` is not a time", "write it as RFC 3339 does")
    })
}
