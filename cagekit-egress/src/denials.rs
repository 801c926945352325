//! Reports denials to running commands and to the audit log, with limits on how many.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use cagekit_core::Denial;
use serde_json::json;

use crate::{Observer, lock};

/// The most distinct denials in a command's result, and the most hosts in a summary.
const MAX_LISTED: usize = 32;

/// The most denials that get an audit record each in one [`PERIOD`]. The rest are only counted.
const MAX_RECORDS_PER_PERIOD: u64 = 50;
const PERIOD: Duration = Duration::from_secs(60);

type DenialList = Mutex<Vec<Denial>>;

/// Collects the denials that happen while it exists. Get one from
/// [`Gateway::watch_denials`](crate::Gateway::watch_denials).
///
/// The gateway cannot tell which command made a connection, so every watch sees every denial.
#[derive(Debug)]
pub struct DenialWatch(Arc<DenialList>);

impl DenialWatch {
    /// Removes and returns the distinct denials collected so far, up to 32.
    pub fn take(&self) -> Vec<Denial> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// The end of a [`DenialWatch`] that denials are put into.
#[doc(hidden)]
#[derive(Debug)]
pub struct DenialFeed(Weak<DenialList>);

impl DenialFeed {
    /// Makes a watch with its feed.
    pub fn with_watch() -> (Self, DenialWatch) {
        let list = Arc::default();
        (Self(Arc::downgrade(&list)), DenialWatch(list))
    }

    /// Whether the watch still exists.
    pub fn is_watched(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Passes a denial to the watch.
    pub fn add(&self, denial: &Denial) {
        if let Some(list) = self.0.upgrade() {
            add_if_new(&mut lock(&list), denial);
        }
    }
}

/// Passes each denial to the live watches, and to the observer at a limited rate.
#[derive(Default)]
pub(crate) struct DenialRecorder {
    feeds: Vec<DenialFeed>,
    period_start: Option<Instant>,
    count_in_period: u64,
    /// The hosts of the denials that were only counted, for the next summary.
    unrecorded_hosts: Vec<String>,
}

fn add_if_new<T: PartialEq + Clone>(list: &mut Vec<T>, item: &T) {
    if list.len() < MAX_LISTED && !list.contains(item) {
        list.push(item.clone());
    }
}

impl DenialRecorder {
    pub(crate) fn watch(&mut self) -> DenialWatch {
        let (feed, watch) = DenialFeed::with_watch();
        self.feeds.retain(DenialFeed::is_watched);
        self.feeds.push(feed);
        watch
    }

    pub(crate) fn add(&mut self, denial: &Denial, observer: &dyn Observer) {
        for feed in &self.feeds {
            feed.add(denial);
        }

        if self.period_start.is_none_or(|start| start.elapsed() > PERIOD) {
            self.summarise(observer);
            self.period_start = Some(Instant::now());
        }
        self.count_in_period += 1;
        if self.count_in_period > MAX_RECORDS_PER_PERIOD {
            add_if_new(&mut self.unrecorded_hosts, &denial.host);
        } else {
            observer.denied(json!({ "host": denial.host, "port": denial.port }), &denial.reason);
        }
    }

    /// Writes one record for all the denials that were only counted, and resets the count.
    pub(crate) fn summarise(&mut self, observer: &dyn Observer) {
        let count =
            std::mem::take(&mut self.count_in_period).saturating_sub(MAX_RECORDS_PER_PERIOD);
        if count > 0 {
            let hosts = std::mem::take(&mut self.unrecorded_hosts);
            let reason = format!("{count} more denials, too many to record one by one");
            observer.denied(json!({ "count": count, "hosts": hosts }), &reason);
        }
    }
}
