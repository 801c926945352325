//! How the server is.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use cagekit::Error;
use schemars::JsonSchema;
use serde::Serialize;

use super::Reply;
use super::openapi::{Api, Describe};
use crate::middleware::Caller;
use crate::service::app::App;
use crate::service::failure::Result;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`.
    status: &'static str,
}

pub(super) async fn health() -> Result<Reply<Health>> {
    Ok(Reply(Health { status: "ok" }))
}

pub(super) struct Exposition(String);

pub(super) async fn metrics(State(app): State<Arc<App>>, caller: Caller) -> Result<Exposition> {
    if !caller.tenant.reads_metrics {
        let cause = "the metrics tell of every tenant";
        return Err(Error::policy_denied(cause, "use a token that has `metrics`").into());
    }
    for tenant in &app.tenants {
        let unused = tenant.connections.available_permits() as i64;
        tenant.counts.connections.set(i64::from(tenant.limits.connections) - unused);
    }
    app.metrics.text().map(Exposition)
}

impl IntoResponse for Exposition {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, OPEN_METRICS)], self.0).into_response()
    }
}

impl Describe for Exposition {
    fn describe(api: &mut Api) {
        api.answers::<String>("200", "The metrics", OPEN_METRICS);
    }
}
