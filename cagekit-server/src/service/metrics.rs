//! Prometheus metrics. No label's value comes from a request, so their number is bounded.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::service::failure::{Failure, Result};

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<4>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
    sandboxes: Family<Labels<1>, Gauge>,
    started: Family<Labels<1>, Counter>,
    connections: Family<Labels<1>, Gauge>,
}

/// One tenant's.
pub(crate) struct Counts {
    pub(crate) sandboxes: Gauge,
    pub(crate) started: Counter,
    pub(crate) connections: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let from_half_a_millisecond: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.0005, 4.0, 10));
        let mut all = Self {
            registry: Registry::with_prefix("cagekit"),
            requests: Family::default(),
            seconds: Family::new_with_constructor(from_half_a_millisecond),
            sandboxes: Family::default(),
            started: Family::default(),
            connections: Family::default(),
        };
        let registry = &mut all.registry;
        registry.register("requests", "Requests that have ended", all.requests.clone());
        registry.register("request_seconds", "Time until the answer began", all.seconds.clone());
        registry.register("sandboxes", "Sandboxes that are running", all.sandboxes.clone());
        registry.register("sandboxes_started", "Sandboxes that were started", all.started.clone());
        registry.register("connections", "Connections that are open", all.connections.clone());
        all
    }

    pub(crate) fn counts(&self, tenant: &str) -> Counts {
        let labels = [("tenant", tenant.to_owned())];
        Counts {
            sandboxes: self.sandboxes.get_or_create_owned(&labels),
            started: self.started.get_or_create_owned(&labels),
            connections: self.connections.get_or_create_owned(&labels),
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
        self.seconds.get_or_create(&[("route", route.to_owned())]).observe(seconds);
    }

    pub(crate) fn text(&self) -> Result<String> {
        let mut text = String::new();
        let encoded = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        encoded.map(|()| text).map_err(Failure::internal)
    }
}
