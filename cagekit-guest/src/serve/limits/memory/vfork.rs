//! Keeps a child of `vfork` from counting its parent's memory a second time.
//!
//! Until it runs its program, such a child has the parent's very pages, and `/proc` shows all of them
//! for both. Python starts its subprocesses so. Only `kcmp` could tell for sure, and containers refuse
//! that. So a young process of its parent's size does not count yet.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::serve::process_table::Usage;

/// Long enough for a child to reach its program on a busy host.
const YOUTH: Duration = Duration::from_millis(500);

/// The parent's other threads may take or free this fraction between the two looks.
const TOLERANCE: u64 = 16;

#[derive(Default)]
pub(super) struct Newborns {
    first_seen: HashMap<Pid, Instant>,
}

impl Newborns {
    /// Sets the size of each such process to nothing.
    pub(super) fn discount(&mut self, census: &mut [Usage]) {
        let now = Instant::now();
        let sizes: HashMap<Pid, u64> =
            census.iter().map(|it| (it.pid, it.resident_bytes)).collect();
        self.first_seen.retain(|pid, _| sizes.contains_key(pid));
        for usage in census {
            let is_young = now - *self.first_seen.entry(usage.pid).or_insert(now) < YOUTH;
            let parents_size = usage.parent.and_then(|parent| sizes.get(&parent));
            let is_like_parent = parents_size
                .is_some_and(|size| size.abs_diff(usage.resident_bytes) <= size / TOLERANCE);
            if is_young && is_like_parent {
                usage.resident_bytes = 0;
                usage.page_table_bytes = 0;
            }
        }
    }
}
