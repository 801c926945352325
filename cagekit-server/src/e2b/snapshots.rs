//! Takes, lists and deletes snapshots, which at E2B are templates for new sandboxes.

use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, NoContent};
use cagekit_core::text::quoted;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::control::refuse_unknown_options;
use super::listing::{DEFAULT_TEMPLATES, MAX_PAGE_SIZE};
use crate::http::extract::{Json, OnlyParameter, Query, Sandbox};
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};
use crate::service::tenant::Template;

fn describe(template: &Template) -> Value {
    json!({ "snapshotID": template.snapshot.id, "names": template.name.as_slice() })
}

#[derive(Deserialize)]
pub(super) struct NewSnapshot {
    name: Option<String>,
    #[serde(flatten)]
    unknown_options: Map<String, Value>,
}

pub(super) async fn create(
    caller: Caller,
    Sandbox(entry): Sandbox,
    Json(request): Json<NewSnapshot>,
) -> Result<(StatusCode, axum::Json<Value>)> {
    refuse_unknown_options(&request.unknown_options)?;
    if let Some(name) = request.name.as_deref().filter(|name| DEFAULT_TEMPLATES.contains(name)) {
        let cause = format!("{} is the name of a default template", quoted(name));
        return Err(Failure::invalid(cause, "choose another"));
    }
    let template = caller.tenant.make_template(entry, request.name).await?;
    Ok((StatusCode::CREATED, axum::Json(describe(&template))))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListQuery {
    #[serde(rename = "sandboxID")]
    sandbox_id: Option<String>,
    name: Option<String>,
    /// How many snapshots the earlier pages had.
    next_token: Option<usize>,
    limit: Option<usize>,
}

pub(super) async fn list(
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<impl IntoResponse> {
    let mut templates = caller.tenant.list_templates().await?;
    templates.retain(|template| {
        query.sandbox_id.as_ref().is_none_or(|id| *id == template.snapshot.sandbox)
            && query.name.as_ref().is_none_or(|name| template.is(name))
    });

    let start = query.next_token.unwrap_or(0);
    let page_size = query.limit.unwrap_or(MAX_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
    let page: Vec<Value> = templates.iter().skip(start).take(page_size).map(describe).collect();
    let end = start.saturating_add(page_size);
    let next_page_header = (end < templates.len()).then_some(("x-next-token", end));
    Ok((AppendHeaders(next_page_header), axum::Json(page)))
}

pub(super) async fn delete(
    caller: Caller,
    OnlyParameter(name): OnlyParameter,
) -> Result<NoContent> {
    let Some(template) = caller.tenant.find_template(&name).await? else {
        return Err(Failure::not_found(format!(
            "there is no snapshot {}; list them",
            quoted(&name)
        )));
    };
    caller.tenant.delete_snapshot(&template.snapshot.id).await?;
    Ok(NoContent)
}
