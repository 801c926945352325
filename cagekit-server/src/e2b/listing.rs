//! Describes and lists sandboxes.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::response::{AppendHeaders, IntoResponse};
use cagekit::policy::ResolvedPolicy;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::extract::{Query, Sandbox};
use crate::http::large_reply::LargeReply;
use crate::http::timestamp::rfc3339;
use crate::service::caller::Caller;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, Result};
use crate::service::profiles;
use crate::service::tenant::Tenant;
use crate::service::timeout::OnTimeout;

/// The version of envd, E2B's daemon, that the server reports. The SDKs choose their calls by it.
/// This is the first version with every option for watching a folder.
const ENVD_VERSION: &str = "0.6.4";

/// The templates that the SDK and the code interpreter's SDK ask for by default.
pub(super) const DEFAULT_TEMPLATES: [&str; 2] = ["base", "code-interpreter-v1"];
pub(super) const MAX_PAGE_SIZE: usize = 100;

/// Maps a template to the profile of the same name. One of E2B's default templates maps to the default
/// profile, unless the server has a profile of that name.
pub(super) fn profile_for_template<'a>(tenant: &Tenant, template: Option<&'a str>) -> &'a str {
    let name = template.unwrap_or(DEFAULT_TEMPLATES[0]);
    let is_default =
        DEFAULT_TEMPLATES.contains(&name) && tenant.shared.profiles.get(name).is_none();
    if is_default { profiles::DEFAULT } else { name }
}

/// Returns the fields that every description of a sandbox has.
pub(super) fn summary(entry: &SandboxEntry) -> Value {
    json!({
        "sandboxID": entry.handle.id(),
        "templateID": entry.profile,
        "alias": entry.profile,
        "clientID": "cagekit",
        "envdVersion": ENVD_VERSION,
    })
}

pub(super) fn cpu_count(policy: &ResolvedPolicy) -> usize {
    match policy.cpus {
        Some(cpus) => cpus.ceil() as usize,
        None => std::thread::available_parallelism().map_or(1, usize::from),
    }
}

fn state(entry: &SandboxEntry) -> &'static str {
    if entry.handle.is_paused() { "paused" } else { "running" }
}

fn details(entry: &SandboxEntry) -> Value {
    let policy = entry.handle.policy();
    // A sandbox with no fixed end, or a paused one, reports when it would close if it stayed idle.
    let idle_timeout = policy.idle_timeout.map_or(Duration::ZERO, |timeout| timeout.duration());
    let idle_end = SystemTime::now() + idle_timeout;
    let mut end_at = entry.timeout.ends_at().unwrap_or(idle_end);
    if entry.handle.is_paused() {
        end_at = end_at.min(idle_end);
    }

    let mut details = summary(entry);
    details["startedAt"] = json!(rfc3339(entry.created));
    details["endAt"] = json!(rfc3339(end_at));
    details["cpuCount"] = json!(cpu_count(policy));
    details["memoryMB"] = json!(policy.memory.bytes() >> 20);
    details["diskSizeMB"] = json!(policy.disk.bytes() >> 20);
    details["metadata"] = json!(entry.labels());
    details["state"] = json!(state(entry));
    let action = entry.timeout.action();
    details["lifecycle"] = json!({
        "onTimeout": if action == OnTimeout::Close { "kill" } else { "pause" },
        "autoResume": action == OnTimeout::PauseUntilUsed,
    });
    details["pausedRetentionSeconds"] = Value::Null;
    details["expiresAt"] = Value::Null;
    details
}

pub(super) async fn describe(Sandbox(entry): Sandbox) -> axum::Json<Value> {
    axum::Json(details(&entry))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListQuery {
    /// The labels that a sandbox must have. See [`parse_metadata`].
    metadata: Option<String>,
    /// The states to list, separated by commas.
    state: Option<String>,
    template: Option<String>,
    started_after: Option<String>,
    order: Option<SortOrder>,
    /// The [`page_token`] of the last sandbox on the previous page.
    next_token: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum SortOrder {
    Asc,
    Desc,
}

pub(super) async fn list(
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<impl IntoResponse> {
    let tenant = &caller.tenant;
    let required_labels = parse_metadata(query.metadata.as_deref().unwrap_or_default());
    let started_after = query.started_after.as_deref().map(parse_time).transpose()?;
    let profile = query.template.as_deref().map(|name| profile_for_template(tenant, Some(name)));
    let is_in_wanted_state = |entry: &SandboxEntry| {
        query.state.as_ref().is_none_or(|states| states.split(',').any(|name| name == state(entry)))
    };
    let is_ascending = query.order == Some(SortOrder::Asc);
    let is_after_previous_page = |entry: &SandboxEntry| match query.next_token {
        None => true,
        Some(last) if is_ascending => page_token(entry) > last,
        Some(last) => page_token(entry) < last,
    };

    let mut entries = tenant.list_sandboxes();
    if !is_ascending {
        entries.reverse();
    }
    entries.retain(|entry| {
        let labels = &entry.handle.policy().labels;
        required_labels.iter().all(|(name, value)| labels.get(name) == Some(value))
            && is_in_wanted_state(entry)
            && profile.is_none_or(|profile| profile == entry.profile)
            && started_after.is_none_or(|time| entry.created >= time)
            && is_after_previous_page(entry)
    });

    let page_size = query.limit.unwrap_or(MAX_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
    let (page, remaining) = entries.split_at(page_size.min(entries.len()));
    let next_page_header = match page.last() {
        Some(last) if !remaining.is_empty() => Some(("x-next-token", page_token(last))),
        _ => None,
    };

    let describe_page = async { Ok(page.iter().map(|entry| details(entry)).collect::<Vec<_>>()) };
    let reply = LargeReply::build(tenant, describe_page).await?;
    Ok((AppendHeaders(next_page_header), reply))
}

/// Returns a sandbox's position for paging: its start time, in nanoseconds since the Unix epoch.
fn page_token(entry: &SandboxEntry) -> u64 {
    entry.created.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as u64)
}

/// Parses the `metadata` filter. The filter is a query string of its own, in which each name and
/// value has been percent-encoded once more.
fn parse_metadata(filter: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    form_urlencoded::parse(filter.as_bytes())
        .map(|(name, value)| (decode(&name), decode(&value)))
        .collect()
}

/// Parses an RFC 3339 time, in any time zone.
fn parse_time(text: &str) -> Result<SystemTime> {
    parse_time_with_offset(text).or_else(|| humantime::parse_rfc3339(text).ok()).ok_or_else(|| {
        Failure::invalid("`startedAfter` is not a time", "write it as RFC 3339 does")
    })
}

/// Parses a time that ends in an offset such as `+05:30`. humantime itself reads only UTC.
fn parse_time_with_offset(text: &str) -> Option<SystemTime> {
    let zone_start = text.len().checked_sub("+00:00".len())?;
    let (local_time, zone) = text.split_at_checked(zone_start)?;
    let local_time = humantime::parse_rfc3339_weak(local_time).ok()?;

    let (hours, minutes) = zone.get(1..)?.split_once(':')?;
    let offset = humantime::parse_duration(&format!("{hours}h {minutes}m")).ok()?;
    match zone.chars().next()? {
        '+' => local_time.checked_sub(offset),
        '-' => local_time.checked_add(offset),
        _ => None,
    }
}
