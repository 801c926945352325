//! Tells running commands and the audit log of refusals, within bounds.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use cagekit_core::Denial;
use serde_json::json;

use crate::{Observer, lock};

/// How many different denials a result lists, and a summary names.
const MOST_LISTED: usize = 32;

/// Past this many in a period, denials are only counted.
const RECORDS_PER_PERIOD: u64 = 50;
const PERIOD: Duration = Duration::from_secs(60);

type List = Mutex<Vec<Denial>>;

/// Collects the denials from now on. The gateway cannot tell which command a connection is from.
#[derive(Debug)]
pub struct DenialWatch(Arc<List>);

impl DenialWatch {
    /// The different ones so far, up to 32.
    pub fn take(&self) -> Vec<Denial> {
        std::mem::take(&mut lock(&self.0))
    }
}

#[derive(Default)]
pub(crate) struct Denials {
    watches: Vec<Weak<List>>,
    period_began: Option<Instant>,
    in_period: u64,
    unrecorded_hosts: Vec<String>,
}

fn add_if_new<T: PartialEq + Clone>(list: &mut Vec<T>, item: &T) {
    if list.len() < MOST_LISTED && !list.contains(item) {
        list.push(item.clone());
    }
}

impl Denials {
    pub(crate) fn watch(&mut self) -> DenialWatch {
        let list = Arc::default();
        self.watches.retain(|watch| watch.strong_count() > 0);
        self.watches.push(Arc::downgrade(&list));
        DenialWatch(list)
    }

    pub(crate) fn add(&mut self, denial: &Denial, observer: &dyn Observer) {
        for list in self.watches.iter().filter_map(Weak::upgrade) {
            add_if_new(&mut lock(&list), denial);
        }
        if self.period_began.is_none_or(|began| began.elapsed() > PERIOD) {
            self.summarise(observer);
            self.period_began = Some(Instant::now());
        }
        self.in_period += 1;
        if self.in_period > RECORDS_PER_PERIOD {
            return add_if_new(&mut self.unrecorded_hosts, &denial.host);
        }
        observer.denied(json!({ "host": denial.host, "port": denial.port }), &denial.reason);
    }

    /// Records what was only counted.
    pub(crate) fn summarise(&mut self, observer: &dyn Observer) {
        let count = std::mem::take(&mut self.in_period).saturating_sub(RECORDS_PER_PERIOD);
        if count > 0 {
            let hosts = std::mem::take(&mut self.unrecorded_hosts);
            let reason = format!("{count} more denials, too many to record one by one");
            observer.denied(json!({ "count": count, "hosts": hosts }), &reason);
        }
    }
}
