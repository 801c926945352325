//! The health check and the metrics.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use cagekit::Error;
use schemars::JsonSchema;
use serde::Serialize;

use super::Reply;
use super::openapi::{Api, Describe};
use crate::service::app::App;
use crate::service::caller::Caller;
use crate::service::failure::Result;

const OPEN_METRICS_CONTENT_TYPE: &str =
    "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`.
    status: &'static str,
}

pub(super) async fn health() -> Result<Reply<Health>> {
    Ok(Reply(Health { status: "ok" }))
}

/// A response in the OpenMetrics text format.
pub(super) struct MetricsText(String);

pub(super) async fn metrics(State(app): State<Arc<App>>, caller: Caller) -> Result<MetricsText> {
    if !caller.tenant.may_read_metrics {
        let cause = "the metrics tell of every tenant";
        return Err(Error::policy_denied(cause, "use a token that has `metrics`").into());
    }

    // The gauge of connections is updated only here, from the permits that are in use.
    for tenant in &app.tenants {
        let available = tenant.connection_permits.available_permits() as i64;
        tenant.metrics.connections.set(i64::from(tenant.limits.max_connections) - available);
    }
    app.shared.metrics.encode().map(MetricsText)
}

impl IntoResponse for MetricsText {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, OPEN_METRICS_CONTENT_TYPE)], self.0).into_response()
    }
}

impl Describe for MetricsText {
    fn describe(api: &mut Api) {
        api.add_response::<String>("200", "The metrics", OPEN_METRICS_CONTENT_TYPE);
    }
}
