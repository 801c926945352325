//! Prometheus metrics.
//!
//! No label's value is taken from a client's text, so a client cannot add time series without
//! limit.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::failure::{Failure, Result};

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<4>, Counter>,
    request_seconds: Family<Labels<1>, Histogram>,
    sandboxes: Family<Labels<1>, Gauge>,
    sandboxes_started: Family<Labels<1>, Counter>,
    connections: Family<Labels<1>, Gauge>,
    memory_reserved: Family<Labels<1>, Gauge>,
}

/// The time series that have one tenant's label.
pub(crate) struct TenantMetrics {
    pub(crate) sandboxes: Gauge,
    pub(crate) sandboxes_started: Counter,
    pub(crate) connections: Gauge,
    pub(crate) memory_reserved: Gauge,
}

fn latency_histogram() -> Histogram {
    const FIRST_BUCKET_SECONDS: f64 = 0.0005;
    const GROWTH_FACTOR: f64 = 4.0;
    const BUCKETS: u16 = 10;
    Histogram::new(exponential_buckets(FIRST_BUCKET_SECONDS, GROWTH_FACTOR, BUCKETS))
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("cagekit"),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(latency_histogram),
            sandboxes: Family::default(),
            sandboxes_started: Family::default(),
            connections: Family::default(),
            memory_reserved: Family::default(),
        };

        let registry = &mut metrics.registry;
        registry.register("requests", "Requests that have ended", metrics.requests.clone());
        registry.register(
            "request_seconds",
            "Time until the answer began",
            metrics.request_seconds.clone(),
        );
        registry.register("sandboxes", "Sandboxes that are running", metrics.sandboxes.clone());
        registry.register(
            "sandboxes_started",
            "Sandboxes that were started",
            metrics.sandboxes_started.clone(),
        );
        registry.register("connections", "Connections that are open", metrics.connections.clone());
        registry.register(
            "memory_reserved_bytes",
            "The sum of `memory` over the sandboxes that are running",
            metrics.memory_reserved.clone(),
        );
        metrics
    }

    pub(crate) fn for_tenant(&self, tenant: &str) -> TenantMetrics {
        let labels = [("tenant", tenant.to_owned())];
        TenantMetrics {
            sandboxes: self.sandboxes.get_or_create_owned(&labels),
            sandboxes_started: self.sandboxes_started.get_or_create_owned(&labels),
            connections: self.connections.get_or_create_owned(&labels),
            memory_reserved: self.memory_reserved.get_or_create_owned(&labels),
        }
    }

    pub(crate) fn count_request(
        &self,
        tenant: &str,
        method: &str,
        route: &str,
        status: u16,
        seconds: f64,
    ) {
        let labels = [
            ("tenant", tenant.to_owned()),
            ("method", method.to_owned()),
            ("route", route.to_owned()),
            ("status", status.to_string()),
        ];
        self.requests.get_or_create(&labels).inc();
        self.request_seconds.get_or_create(&[("route", route.to_owned())]).observe(seconds);
    }

    /// Encodes every metric in the OpenMetrics text format.
    pub(crate) fn encode(&self) -> Result<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .map_err(Failure::internal)?;
        Ok(text)
    }
}
